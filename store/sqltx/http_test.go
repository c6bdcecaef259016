package sqltx

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

func fromGateway(a store.Attempt) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/pay", nil)
	r.Header.Set(protocol.HeaderID, a.ID.String())
	r.Header.Set(protocol.HeaderFence, strconv.FormatInt(a.Fence, 10))
	r.Header.Set(protocol.HeaderFingerprint, a.Fingerprint.String())
	r.Header.Set(protocol.HeaderFencedBy, a.FencedBy)
	return r
}

func (b *bank) serve(r *http.Request, work Work[exec]) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	b.Serve(w, r, work)
	return w
}

type problem struct {
	Code           string
	OriginalStatus int `json:"original_status"`
	Error          struct{ Code string }
}

func requireProblem(t *testing.T, w *httptest.ResponseRecorder, status int, code, effect string) (p problem) {
	t.Helper()
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &p))
	require.Equal(t, status, w.Code)
	require.Equal(t, []string{code, code, effect}, []string{p.Code, p.Error.Code, w.Header().Get(protocol.HeaderEffect)})
	return p
}

func TestServeSendsWhatTheRowHolds(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQLite, Config{})
	for n, response := range []store.Response{
		paid,
		{},
		{Body: []byte("<html>sniffed")},
		{Status: 204, Body: []byte("never sent")},
		{Status: 402, Header: map[string][]string{"x-a": {"1", "\xff"}, "X-A": {"2"}, "set-cookie": {"s=1"}}},
		{Status: 404, Header: map[string][]string{"idempotency-effect": {"final"}}},
	} {
		a := attempt(5)
		a.ID[0] = byte(n)
		w := b.serve(fromGateway(a), answer(response))
		require.Equal(t, []string{"final"}, w.Header()[protocol.HeaderEffect])
		require.Equal(t, response.Header["set-cookie"], w.Header()["Set-Cookie"])
		w.Header().Del(protocol.HeaderEffect)
		w.Header().Del("Set-Cookie")
		stored := b.reconcile(a).Response
		require.Equal(t, stored.Status, w.Code)
		require.Equal(t, http.Header(stored.Header), w.Header())
		require.Equal(t, string(stored.Body), w.Body.String())
		b.requirePayments(n + 1)
	}
}

func TestServeStoresNoOuterHeader(t *testing.T) {
	t.Parallel()
	b, w := newBank(t, viaSQLite, Config{}), httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Encoding", "gzip")
	b.Serve(w, fromGateway(attempt(5)), answer(store.Response{Body: []byte("{}")}))
	require.Equal(t, map[string][]string{"Content-Type": {"application/json"}}, b.reconcile(attempt(5)).Response.Header)
}

func TestServeRollsBackAnswersThatAskForARetry(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQLite, Config{})
	for _, status := range []int{401, 403, 404, 408, 425, 429, 500, 503} {
		w := b.serve(fromGateway(attempt(5)), answer(store.Response{Status: status, Body: []byte("later")}))
		require.Equal(t, status, w.Code)
		require.Equal(t, []string{"later", "none"}, []string{w.Body.String(), w.Header().Get(protocol.HeaderEffect)})
	}
	requireProblem(t, b.serve(fromGateway(attempt(5)), answer(store.Response{Status: 100})), 500, "ROLLED_BACK", "none")
	w := b.serve(fromGateway(attempt(5)), func(context.Context, exec) (store.Response, error) { return paid, errors.New("secret") })
	requireProblem(t, w, 500, "ROLLED_BACK", "none")
	require.NotContains(t, w.Body.String(), "secret")
	b.requirePayments(0)
}

func TestServeNeverCallsARefusalFinal(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQLite, Config{})
	b.reconcile(attempt(5))
	w := b.serve(fromGateway(attempt(5)), pay)
	requireProblem(t, w, 503, "OUTCOME_UNKNOWN", "unknown")
	require.NotEmpty(t, w.Header().Get("Retry-After"))

	large := store.Response{Status: 201, Body: make([]byte, store.MaxResponseBody+1)}
	b.commit = func(commit func() error) error { return errors.Join(commit(), errors.New("reply lost")) }
	requireProblem(t, b.serve(fromGateway(attempt(6)), answer(large)), 503, "OUTCOME_UNKNOWN", "unknown")

	p := requireProblem(t, b.serve(fromGateway(attempt(7)), pay), 410, "RESPONSE_NOT_KEPT", "none")
	require.Equal(t, 201, p.OriginalStatus)
	other := attempt(7)
	other.Fingerprint[0]++
	requireProblem(t, b.serve(fromGateway(other), pay), 422, "PAYLOAD_MISMATCH", "none")
	b.requirePayments(1)
}

func TestServeNeedsAnAttempt(t *testing.T) {
	t.Parallel()
	b, bare := newBank(t, viaSQLite, Config{}), httptest.NewRequest(http.MethodPost, "/pay", nil)
	requireProblem(t, b.serve(bare, pay), 400, "MISSING_IDEMPOTENCY_KEY", "unknown")

	b.config.AllowUnprotected = true
	for _, bad := range [][2]string{{protocol.HeaderID, ""}, {protocol.HeaderID, "abc"}, {protocol.HeaderFence, ""}, {protocol.HeaderFence, "0"}, {protocol.HeaderFingerprint, "xyz"}} {
		r := fromGateway(attempt(5))
		r.Header.Set(bad[0], bad[1])
		requireProblem(t, b.serve(r, pay), 400, "INVALID_IDEMPOTENCY_KEY", "none")
	}
	b.requirePayments(0)

	noFingerprint := fromGateway(attempt(5))
	noFingerprint.Header.Del(protocol.HeaderFingerprint)
	for _, r := range []*http.Request{bare, bare, noFingerprint, noFingerprint} {
		require.Equal(t, paid.Body, b.serve(r, pay).Body.Bytes())
	}
	b.requirePayments(3)
	requirePaid(t, b.reconcile(attempt(5)))
}

func TestUnprotectedCommitInDoubtInvitesNoRetry(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQLite, Config{AllowUnprotected: true})
	b.commit = func(commit func() error) error { return errors.Join(commit(), errors.New("reply lost")) }
	w := b.serve(httptest.NewRequest(http.MethodPost, "/pay", nil), pay)
	requireProblem(t, w, 502, "UPSTREAM_FAILED", "unknown")
	require.False(t, protocol.AsksForRetry(w.Header()))
	b.requirePayments(1)
}

// The handler may have called a provider before Serve, unless the route says otherwise.
func TestServeFreesAKeyOnlyForARouteThatNamesIt(t *testing.T) {
	t.Parallel()
	fail := func(context.Context, exec) (store.Response, error) { return paid, store.ErrInvalid }
	paths := map[string]struct {
		prepare func(*bank, store.Attempt)
		work    Work[exec]
		status  int
	}{
		"error":        {work: fail, status: 500},
		"429":          {work: answer(store.Response{Status: 429}), status: 429},
		"503":          {work: answer(store.Response{Status: 503}), status: 503},
		"stated none":  {work: answer(store.Response{Status: 400, Header: http.Header{protocol.HeaderEffect: {"none"}}}), status: 400},
		"wrong status": {work: answer(store.Response{Status: 100}), status: 500},
		"no table":     {func(b *bank, _ store.Attempt) { b.sql("DROP TABLE idem_effects") }, pay, 500},
		"mismatch": {func(b *bank, a store.Attempt) {
			b.sql(writeSQL, a.ID.String(), store.Fingerprint{8}.String(), 1, 201, "{}", nil)
		}, pay, 422},
		"blanked": {func(b *bank, a store.Attempt) { b.sql(writeSQL, a.ID.String(), nil, 1, 201, nil, nil) }, pay, 410},
	}
	fromMiddleware := func(a store.Attempt) *http.Request {
		return httptest.NewRequestWithContext(record.WithAttempt(t.Context(), a), http.MethodPost, "/pay", nil)
	}
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			b := newBank(t, viaSQLite, Config{})
			named, unnamed, rerun := attempt(5), attempt(5), attempt(5)
			unnamed.FencedBy, rerun.Rerun = "", true
			if path.prepare != nil {
				path.prepare(b, named)
			}
			for _, r := range []*http.Request{fromGateway(named), fromMiddleware(named)} {
				w := b.serve(r, path.work)
				require.Equal(t, path.status, w.Code)
				require.Equal(t, []string{"none"}, w.Header()[protocol.HeaderEffect])
			}
			for _, r := range []*http.Request{fromGateway(unnamed), fromMiddleware(unnamed), fromMiddleware(rerun)} {
				requireProblem(t, b.serve(r, path.work), 503, "OUTCOME_UNKNOWN", "unknown")
			}
			b.requirePayments(0)
		})
	}

	b, a, decline := newBank(t, viaSQLite, Config{}), attempt(5), answer(store.Response{Status: 409})
	a.FencedBy, a.Rerun = "", true
	requireProblem(t, b.serve(fromMiddleware(a), decline), 503, "OUTCOME_UNKNOWN", "unknown")
	b.requirePayments(0)
	w := b.serve(fromGateway(a), decline)
	require.Equal(t, 409, w.Code)
	require.Empty(t, w.Header()[protocol.HeaderEffect], "only the gateway knows whether this is a rerun")
}

func TestServeRefusesARouteOfAnotherDatabase(t *testing.T) {
	t.Parallel()
	b, a := newBank(t, viaSQLite, Config{Name: "orders"}), attempt(5)
	requireProblem(t, b.serve(fromGateway(a), pay), 503, "OUTCOME_UNKNOWN", "unknown")
	b.requirePayments(0)
	a.FencedBy = "orders"
	require.Equal(t, paid.Status, b.serve(fromGateway(a), pay).Code)
	b.requirePayments(1)
}
