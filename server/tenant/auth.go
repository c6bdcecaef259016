package tenant

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/peer"
	"github.com/idem/idem/store/protocol"
)

const (
	tenantHeader = "X-Tenant-Id"
	// maxRefusal bounds the body that is passed on to a refused caller.
	maxRefusal = 64 << 10
)

// authService is asked about every request. A cache would let a revoked credential
// go on getting replays.
type authService struct {
	url     string
	client  *http.Client
	proxies peer.Trusted
}

func (a authService) ask(r *http.Request) (string, error) {
	question, err := a.question(r)
	if err != nil {
		return "", err
	}
	resp, err := a.client.Do(question)
	if err != nil {
		// The wrapper quotes the URL, which may hold a credential.
		return "", fmt.Errorf("asking the auth service: %w", errors.Unwrap(err))
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxRefusal))

	switch resp.StatusCode / 100 {
	case 2:
		if len(resp.Header[tenantHeader]) != 1 {
			return "", unknown("the auth service did not name one tenant in X-Tenant-ID")
		}
		return resp.Header.Get(tenantHeader), nil
	case 3, 4:
		if err != nil {
			body = nil // a part of it would only mislead
		}
		resp.Header.Del(tenantHeader)
		return "", &server.Refusal{Status: resp.StatusCode, Header: resp.Header, Body: body}
	default:
		return "", fmt.Errorf("the auth service answered %d", resp.StatusCode)
	}
}

// question describes r to the service, by its headers alone.
func (a authService) question(r *http.Request) (*http.Request, error) {
	question, err := http.NewRequestWithContext(r.Context(), http.MethodGet, a.url, nil)
	if err != nil {
		return nil, err
	}
	question.Header = protocol.EndToEnd(r.Header)
	maps.DeleteFunc(question.Header, func(name string, _ []string) bool {
		// A service that echoed the caller's own X-Tenant-ID would let anyone be anyone.
		// The rest are about a body that isn't sent, or would change the answer's form.
		switch name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")); name {
		case tenantHeader, "Accept-Encoding", "Expect", "Range", "Content-Length", "Content-Type", "Content-Encoding":
			return true
		}
		return strings.HasPrefix(name, "If-")
	})
	a.proxies.Forward(r, question)
	question.Header.Set("X-Forwarded-Method", r.Method)
	question.Header.Set("X-Forwarded-Uri", r.URL.RequestURI())
	return question, nil
}
