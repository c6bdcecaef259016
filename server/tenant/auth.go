package tenant

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/singleflight"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/peer"
	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store/protocol"
)

const (
	tenantHeader = "X-Tenant-Id"
	// maxRefusal bounds the body that is passed on to a refused caller.
	maxRefusal = 64 << 10
	// askAgainPause spaces the questions to an upstream that is away.
	askAgainPause = 250 * time.Millisecond
)

type upstream struct {
	Upstream
	client *http.Client
}

// authService is asked about every request. A cache would let a revoked credential
// go on getting replays.
type authService struct {
	url     string
	client  *http.Client
	proxies peer.Trusted
	// field is nil if the tenant is in a header of the answer.
	field *answerField
	// keepsHost and wait are set if the service is the upstream.
	keepsHost bool
	wait      time.Duration
	flights   singleflight.Group
}

func newAuthService(url, field string, proxies peer.Trusted, client *http.Client, api upstream) (a *authService, err error) {
	a = &authService{url: url, client: client, proxies: proxies}
	if strings.HasPrefix(url, "/") {
		if _, ok := parseHTTPURL(api.URL); !ok {
			return nil, errors.New("an auth rule that is only a path needs an upstream: give it a whole URL")
		}
		a.url, a.client, a.keepsHost, a.wait = strings.TrimSuffix(api.URL, "/")+url, api.client, !api.RewriteHost, api.Wait
	}
	if field != "" {
		a.field, err = newAnswerField(field)
	}
	return a, err
}

// ask lets concurrent requests share a call if their questions are the same in every header.
func (a *authService) ask(r *http.Request) (string, error) {
	question, err := a.question(r)
	if err != nil {
		return "", err
	}
	var same strings.Builder
	_ = question.Header.Write(&same) // It is written to memory.
	select {
	case <-r.Context().Done():
		return "", r.Context().Err()
	case answer := <-a.flights.DoChan(question.Host+"\n"+same.String(), func() (any, error) { return a.insist(question) }):
		name, _ := answer.Val.(string)
		return name, answer.Err
	}
}

// errAway marks the failures that a restart of the service gives.
var errAway = errors.New("asking the auth service")

// insist waits out a restart of the upstream. The question is a GET, and safe to repeat.
func (a *authService) insist(question *http.Request) (string, error) {
	if a.wait <= 0 {
		return a.call(question)
	}
	return backoff.Retry(question.Context(), func() (string, error) {
		name, err := a.call(question)
		if !errors.Is(err, errAway) {
			return name, backoff.Permanent(err)
		}
		return "", err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(askAgainPause)), backoff.WithMaxElapsedTime(a.wait))
}

func (a *authService) call(question *http.Request) (string, error) {
	resp, err := a.client.Do(question)
	if err != nil {
		// The wrapper quotes the URL, which may hold a credential.
		return "", fmt.Errorf("%w: %w", errAway, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 && a.field != nil {
		return a.field.read(resp.Body)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxRefusal))

	switch resp.StatusCode / 100 {
	case 2:
		if len(resp.Header[tenantHeader]) != 1 {
			return "", unknown("the auth service did not name one tenant in X-Tenant-ID")
		}
		return resp.Header.Get(tenantHeader), nil
	case 3, 4:
		if err != nil {
			body = nil // A part of it would only mislead.
		}
		resp.Header.Del(tenantHeader)
		return "", &server.Refusal{Status: resp.StatusCode, Header: resp.Header, Body: body}
	}
	if outage.Suggests(resp.StatusCode) {
		return "", fmt.Errorf("%w: it answered %d", errAway, resp.StatusCode)
	}
	return "", fmt.Errorf("the auth service answered %d", resp.StatusCode)
}

// question describes r to the service, by its headers alone. It outlives r, since other
// requests may come to share it.
func (a *authService) question(r *http.Request) (*http.Request, error) {
	question, err := http.NewRequestWithContext(context.WithoutCancel(r.Context()), http.MethodGet, a.url, nil)
	if err != nil {
		return nil, err
	}
	question.Header = protocol.EndToEnd(r.Header)
	maps.DeleteFunc(question.Header, func(name string, _ []string) bool {
		switch name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")); name {
		// A service that echoed the caller's own would let anyone be anyone.
		case tenantHeader:
		// These are about a body that isn't sent, or would change the answer's form.
		case "Accept-Encoding", "Expect", "Range", "Content-Length", "Content-Type", "Content-Encoding":
		// An API would take these for an order to change what the question only reads.
		case "X-Http-Method-Override", "X-Http-Method", "X-Method-Override":
		case protocol.HeaderKey, "X-Idempotency-Key", "Traceparent", "Tracestate":
			return a.field != nil
		default:
			return strings.HasPrefix(name, "If-")
		}
		return true
	})
	a.proxies.Forward(r, question)
	if a.keepsHost {
		question.Host = r.Host
	}
	question.Header.Set("X-Forwarded-Method", r.Method)
	question.Header.Set("X-Forwarded-Uri", r.URL.RequestURI())
	if a.field != nil {
		question.Header.Set("Accept", "application/json")
	}
	return question, nil
}
