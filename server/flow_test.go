package server_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest"
)

type cart struct {
	Order  string `json:"order"`
	Amount int    `json:"amount"`
	Note   string `json:"note"`
}

type booking struct{ Order, Tenant, Auth string }

func (booking) HTTPStatus() int { return http.StatusCreated }

func (b booking) HTTPHeader() http.Header {
	return http.Header{"location": {"/orders/" + b.Order}, "Set-Cookie": {"a=b"}}
}

// till is a store, and the effects that the checkouts of all its instances have had.
type till struct {
	*testing.T
	*storetest.Env
	mu      sync.Mutex
	effects []string
}

func newTill(t *testing.T) *till {
	t.Parallel()
	return &till{T: t, Env: storetest.NewEnv(t)}
}

func (s *till) done() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string{}, s.effects...)
}

func (s *till) checkout(runner *store.Runner) *flow.Flow[cart, booking] {
	checkout, err := flow.New(runner, "checkout", func(f *flow.Run, c cart) (b booking, err error) {
		if c.Note == "fail early" {
			return b, errors.New("a secret")
		}
		for _, name := range []string{"authorise", "book"} {
			if b.Auth, err = flow.Step(f, name, func(context.Context, string) (string, error) {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.effects = append(s.effects, name)
				switch c.Note {
				case "decline":
					return "", &flow.Declined{Code: "card", Message: "no funds"}
				case "time out":
					return "", errors.New("a secret")
				}
				return "<auth>", nil
			}); err != nil {
				return b, err
			}
		}
		b.Order, b.Tenant = c.Order, f.Tenant()
		return b, nil
	})
	require.NoError(s, err)
	return checkout
}

func (s *till) protect(runner *store.Runner, config server.Config) func(http.Handler) http.Handler {
	protect, err := server.Middleware(runner, func(r *http.Request) (string, error) { return r.Header.Get("Tenant"), nil }, config)
	require.NoError(s, err)
	return protect
}

func (s *till) site(runner *store.Runner, config server.Config) http.Handler {
	checkout, mux := s.checkout(runner), http.NewServeMux()
	mux.Handle("/checkout", server.Flow(checkout))
	mux.Handle("POST /orders/{id}/checkout", server.FlowFrom(checkout, func(r *http.Request) (cart, error) {
		c, err := server.DecodeJSON[cart](r)
		if c.Order = r.PathValue("id"); r.Header.Get("Suspended") != "" {
			return c, &server.Refusal{Status: http.StatusForbidden}
		} else if r.Header.Get("Stricter") != "" {
			return c, errors.New("a currency is needed")
		}
		return c, err
	}))
	return s.protect(runner, config)(mux)
}

type flowReply struct {
	status int
	header http.Header
	body   string
}

// order sends a request, with more headers as pairs of name and value.
func order(h http.Handler, target, key, body string, more ...string) flowReply {
	method, path, _ := strings.Cut(target, " ")
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	r.Header = http.Header{"Tenant": {"acme"}, "Content-Type": {"application/json"}}
	if key != "" {
		r.Header.Set(server.HeaderKey, key)
	}
	for i := 0; i < len(more); i += 2 {
		r.Header.Set(more[i], more[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	got, _ := io.ReadAll(w.Body)
	return flowReply{w.Code, w.Header(), string(got)}
}

func (r flowReply) replayed() flowReply {
	r.header = r.header.Clone()
	r.header.Set(server.HeaderReplayed, "true")
	r.header.Set(protocol.HeaderReplayedAlias, "true")
	return r
}

func (r flowReply) assertCode(t *testing.T, code protocol.Code) {
	t.Helper()
	assert.Contains(t, r.body, `"code":"`+string(code)+`"`)
	assert.NotContains(t, r.body, "secret")
}

func TestResumedFlowGivesTheFirstCallersResponse(t *testing.T) {
	s := newTill(t)
	const target, body = "POST /orders/7/checkout", `{"amount":50}`
	doomed := s.Start()
	first := s.site(doomed, server.Config{})
	whole := order(first, target, "undisturbed", body)
	require.Equal(t, flowReply{
		http.StatusCreated, http.Header{"Content-Type": {"application/json"}, "Location": {"/orders/7"}},
		`{"Order":"7","Tenant":"acme","Auth":"\u003cauth\u003e"}`,
	}, whole)

	s.CrashAt(doomed, storetest.AfterStep, "authorise")
	order(first, target, "k", body).assertCode(t, protocol.OutcomeUnknown)
	second := s.site(s.Start(), server.Config{})
	s.Await(store.NewID("acme", target, "k"), store.Completed)
	assert.Equal(t, whole.replayed(), order(second, target, "k", `{"amount": 50.0}`))
	assert.Equal(t, []string{"authorise", "book", "authorise", "book"}, s.done())
}

func TestFlowHasTheMiddlewaresKeysAndErrors(t *testing.T) {
	s := newTill(t)
	h := s.site(s.Start(), server.Config{DefaultMode: server.Optional})
	const target, byPath = "POST /checkout", "POST /orders/7/checkout"
	for body, code := range map[string]protocol.Code{
		`{"amount":`: protocol.MalformedPayload, ``: protocol.MalformedPayload, `{"amount":"50"}`: protocol.InvalidPayload,
		`{"note":"` + strings.Repeat("x", record.MaxFlowInput) + `"}`: protocol.TooLarge, `{"note":"fail early"}`: protocol.RolledBack,
	} {
		order(h, target, "k", body).assertCode(t, code)
	}
	order(h, target, "", `{}`).assertCode(t, protocol.MissingKey)
	order(h, "GET /checkout", "k", `{}`).assertCode(t, protocol.MethodNotAllowed)
	order(h, target, "k", `{}`, "Tenant", "").assertCode(t, protocol.UnknownTenant)
	require.Empty(t, s.done())

	assert.Equal(t, http.StatusCreated, order(h, target, "k", `{}`).status, "none of those has used the key")
	order(h, target, "k", `{"amount":1}`).assertCode(t, protocol.PayloadMismatch)
	assert.Contains(t, order(h, target, "k", `{}`, "Tenant", "globex").body, "globex")

	paid := order(h, byPath, "k", `{}`)
	assert.Equal(t, paid.replayed(), order(h, byPath, "k", `{}`, "Stricter", "1"), "a stricter input function hides no payment")
	assert.Equal(t, http.StatusForbidden, order(h, byPath, "k", `{}`, "Suspended", "1").status)

	declined := order(h, target, "declined", `{"note":"decline"}`)
	assert.Equal(t, http.StatusPaymentRequired, declined.status)
	assert.JSONEq(t, `{"error":{"code":"card","message":"no funds"}}`, declined.body)
	assert.Equal(t, declined.replayed(), order(h, target, "declined", `{"note":"decline"}`))

	effects := len(s.done())
	order(h, target, "doubted", `{"note":"time out"}`).assertCode(t, protocol.OutcomeUnknown)
	order(h, target, "doubted", `{"note":"time out"}`).assertCode(t, protocol.OutcomeUnknown)
	assert.Len(t, s.done(), effects+1)
}

func TestFlowsDeadLettersOpenTheBreaker(t *testing.T) {
	s := newTill(t)
	h := s.site(s.Start(), server.Config{Breaker: server.Breaker{Failures: 1, Cooldown: 1 << 50}})
	order(h, "POST /checkout", "a", `{"note":"time out"}`).assertCode(t, protocol.OutcomeUnknown)
	order(h, "POST /checkout", "b", `{}`).assertCode(t, protocol.UpstreamUnreachable)
	assert.Len(t, s.done(), 1)
}

func TestFlowMeetsItsRecordUnderAnEarlierScoping(t *testing.T) {
	s := newTill(t)
	doomed := s.Start()
	s.CrashAt(doomed, storetest.AfterStep, "authorise")
	order(s.site(doomed, server.Config{}), "POST /checkout", "k", `{}`, "Account", "1").assertCode(t, protocol.OutcomeUnknown)
	h := s.site(s.Start(), server.Config{Routes: []server.Route{{Pattern: "POST /checkout", ScopeHeaders: []string{"Account"}}}})
	assert.Equal(t, http.StatusCreated, order(h, "POST /checkout", "k", `{}`, "Account", "1").status)
	assert.Equal(t, []string{"authorise", "book"}, s.done())
}

func TestMisplacedFlowRunsNothing(t *testing.T) {
	s := newTill(t)
	runner := s.Start()
	handler, protect := server.Flow(s.checkout(runner)), s.protect(runner, server.Config{})
	router := func(next http.Handler) http.Handler { return http.HandlerFunc(next.ServeHTTP) }
	for name, h := range map[string]http.Handler{
		"bare": handler, "behind a router": protect(router(handler)), "wrapped twice": protect(router(protect(handler))),
		"off":            s.protect(runner, server.Config{DefaultMode: server.Off})(handler),
		"observed":       s.protect(runner, server.Config{DefaultMode: server.Observe})(handler),
		"another runner": s.protect(s.Start(), server.Config{})(handler),
	} {
		t.Log(name)
		order(h, "POST /checkout", "k", `{}`).assertCode(t, protocol.RolledBack)
	}
	require.Empty(t, s.done())
	assert.Equal(t, http.StatusCreated, order(router(protect(handler)), "POST /checkout", "k", `{}`).status)
}
