package contract

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

// Protect puts an HTTP front end before a handler.
type Protect func(*testing.T, *store.Runner, server.TenantFunc, server.Config, http.Handler) http.Handler

// Statuses spells the endings in HTTP.
var Statuses = map[Ending]int{
	Paid: http.StatusCreated, Declined: http.StatusPaymentRequired, TurnedAway: http.StatusTooManyRequests, Errored: http.StatusInternalServerError,
}

// AnswerOf reads a response that was written by Statuses. Another status has no ending.
func AnswerOf(status int, body string) Answer {
	for ending, spelled := range Statuses {
		if spelled == status {
			return Answer{ending, body}
		}
	}
	return Answer{Receipt: body}
}

// RunHTTP is Run, and the behaviours that only HTTP has.
func RunHTTP(t *testing.T, protect Protect) {
	Run(t, FrontEnd{Start: func(t *testing.T, setup Setup) Caller {
		config := server.Config{Wait: &setup.Wait, MaxExecution: setup.MaxExecution}
		return site{t, protect, setup.Runner}.serve(config, func(w http.ResponseWriter, _ *http.Request) {
			answer := setup.Work()
			w.WriteHeader(Statuses[answer.Ending])
			fmt.Fprint(w, answer.Receipt)
		}).call
	}})
	for _, b := range httpBehaviours {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			b.check(site{t, protect, storetest.New(t)})
		})
	}
}

// site is a store, on which HTTP front ends can be started.
type site struct {
	*testing.T
	protect Protect
	runner  *store.Runner
}

// port is a running front end, with a client that neither resends nor follows redirects.
type port struct {
	t      *testing.T
	url    string
	client *http.Client
}

func (s site) serve(config server.Config, handler http.HandlerFunc) port {
	tenant := func(r *http.Request) (string, error) { return r.Header.Get("Tenant"), nil }
	srv := httptest.NewServer(s.protect(s.T, s.runner, tenant, config, handler))
	s.Cleanup(srv.Close)
	return port{s.T, srv.URL, &http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

type response struct {
	Reply
	status int
	header http.Header
}

func (p port) send(ctx context.Context, c Call, header http.Header) (response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url+"/"+c.Operation, strings.NewReader(fmt.Sprintf(`{"amount":%d}`, c.Amount)))
	if err != nil {
		return response{}, err
	}
	req.Header = http.Header{"Tenant": {c.Tenant}, protocol.HeaderKey: {c.Key}, "Content-Type": {"application/json"}}
	maps.Copy(req.Header, header)
	resp, err := p.client.Do(req)
	if err != nil {
		return response{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	got := response{status: resp.StatusCode, header: resp.Header}
	if err == nil && resp.Header.Get("Content-Type") == "application/problem+json" {
		err = json.Unmarshal(body, &got.Reply)
	} else {
		got.Answer, got.Replayed = AnswerOf(resp.StatusCode, string(body)), resp.Header.Get(protocol.HeaderReplayed) == "true"
	}
	return got, err
}

func (p port) call(ctx context.Context, c Call) (Reply, error) {
	got, err := p.send(ctx, c, nil)
	return got.Reply, err
}

// pay sends the payment with a key, and with header lines such as "Tenant: globex".
func (p port) pay(key string, lines ...string) response {
	p.t.Helper()
	c := payment
	c.Key = key
	got, err := p.send(p.t.Context(), c, headerOf(lines))
	require.NoError(p.t, err)
	return got
}

func headerOf(lines []string) http.Header {
	header := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		header[name] = append(header[name], value)
	}
	return header
}
