package server

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestModes(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	config := Config{Routes: []Route{
		{Pattern: "/optional", Mode: Optional}, {Pattern: "/off", Mode: "OFF"}, {Pattern: "/observe", Mode: Observe},
		{Pattern: "/required", Mode: Required}, {Pattern: "DELETE /strict", Mode: Required}, {Pattern: "PUT /inherits"},
	}}
	// The runs that two requests cause, without a key and with one.
	for target, want := range map[string][2]int{
		"POST /x": {0, 1}, "PATCH /x": {0, 1}, "post /y": {0, 1}, "PUT /x": {2, 1}, "DELETE /x": {2, 1},
		"GET /x": {2, 2}, "OPTIONS /x": {2, 2}, "GET /required": {2, 2},
		"POST /optional": {2, 1}, "POST /off": {2, 2}, "POST /observe": {2, 2},
		"PUT /required": {2, 1}, "DELETE /strict": {0, 1}, "PUT /inherits": {2, 1},
	} {
		t.Run(target, func(t *testing.T) {
			s := serve(t, runner, config, charge)
			for i, key := range []string{"", "k"} {
				s.post(key, withTarget(target))
				if second := s.post(key, withTarget(target)); want[i] == 0 {
					second.requireProblem(t, 400, protocol.MissingKey)
				}
				assert.EqualValues(t, want[i], s.runs.Swap(0), "key %q", key)
			}
		})
	}
}

func TestObserveForwardsAndCounts(t *testing.T) {
	t.Parallel()
	m, metered := newMeter()
	env := storetest.NewEnv(t)
	s := serve(t, env.Start(metered), Config{DefaultMode: Observe, MaxBody: 100}, func(w http.ResponseWriter, r *http.Request) {
		_, protected := AttemptFrom(r)
		assert.False(t, protected)
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		_, _ = w.Write(body)
	})
	large := strings.Repeat("large", 100)
	for _, c := range []struct {
		key, body string
		edit      edit
	}{
		{"k", "1", chunked}, {"k", "1.0", chunked}, {"k", "2", chunked}, {"", "1", chunked}, {`"`, "1", chunked},
		{"k", large, chunked}, {"k", large, withHeader("Unused")}, {"k", "1", withHeader("Tenant")},
	} {
		assert.Equal(t, c.body, s.post(c.key, withBody(c.body), c.edit).body)
	}
	assert.Equal(t, map[string]int{
		"observed_new": 1, "observed_duplicate": 1, "observed_payload_mismatch": 1, "observed_missing_idempotency_key": 1,
		"observed_invalid_idempotency_key": 1, "observed_request_too_large": 2, "observed_unknown_tenant": 1,
	}, m.values(t, "idem_requests_total"))
	s.requireFree("k")
}

func TestObservedKeysAreBounded(t *testing.T) {
	var keys recentKeys
	id := func(i int) store.ID { return store.NewID("", "", strconv.Itoa(i)) }
	for i := range 2*recentGeneration + 1 {
		keys.see(id(i), store.Fingerprint{})
	}
	assert.Equal(t, "duplicate", keys.see(id(recentGeneration), store.Fingerprint{}))
	assert.Equal(t, "new", keys.see(id(0), store.Fingerprint{}))
}

func TestKeySources(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Routes: []Route{
		{Pattern: "/paypal", KeyHeader: "paypal-request-id"},
		{Pattern: "/square", KeyField: "/idempotency_key"},
		{Pattern: "/maybe", KeyField: "id", Mode: Optional},
		{Pattern: "/google", KeyQuery: "requestId"},
		{Pattern: "/pair", KeyFields: []string{"/txn_id", "/payment_status"}},
	}}, func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := AttemptFrom(r)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s|%s", attempt.Key, body)
	})
	first := s.post("a b")
	s.post(`"a b"`).requireReplayOf(t, first)
	s.post("", withHeader("X-Idempotency-Key", "a b")).requireReplayOf(t, first)
	s.post("a b", withHeader("x-idempotency-key", `"a b"`)).requireReplayOf(t, first)
	assert.False(t, s.post("A B").replayed())
	s.post("a b", withHeader("X-Idempotency-Key", "c")).requireProblem(t, 400, protocol.InvalidKey)

	paypal, square, maybe := withTarget("POST /paypal"), withTarget("POST /square"), withTarget("POST /maybe")
	assert.Contains(t, s.post("k", paypal).requireProblem(t, 400, protocol.MissingKey).Detail, "paypal-request-id")
	assert.Equal(t, "p|"+chargeBody, s.post("", paypal, withHeader("PayPal-Request-Id", "p")).body)

	assert.Contains(t, s.post("k", square).requireProblem(t, 400, protocol.MissingKey).Detail, "/idempotency_key")
	first = s.post("", square, withBody(`{"idempotency_key":"s"}`))
	assert.Equal(t, `s|{"idempotency_key":"s"}`, first.body)
	s.post("", square, withBody(gzipped(` {"idempotency_key":"\u0073"}`, 1)), withHeader("Content-Encoding", "gzip")).requireReplayOf(t, first)

	assert.Equal(t, "|"+chargeBody, s.post("", maybe).body, "a body with no key passes whole")
	s.post("", maybe, withBody(`{'id':1}`)).requireProblem(t, 400, protocol.MalformedPayload)
	s.post("", maybe, withHeader("Content-Encoding", "br")).requireProblem(t, 400, protocol.MalformedPayload)

	assert.Contains(t, s.post("k", withTarget("POST /google?requestid=q")).requireProblem(t, 400, protocol.MissingKey).Detail, "query parameter requestId")
	first = s.post("", withTarget("POST /google?alt=json&requestId=q%2F1"))
	assert.Equal(t, "q/1|"+chargeBody, first.body)
	s.post("", withTarget("POST /google?requestId=q/1&alt=json")).requireReplayOf(t, first)
	s.post("", withTarget("POST /google?requestId=q/1&alt=media")).requireProblem(t, 422, protocol.PayloadMismatch)
	s.post("", withTarget("POST /google?requestId=q&requestId=r")).requireProblem(t, 400, protocol.InvalidKey)

	pair, form := withTarget("POST /pair"), withHeader("Content-Type", "application/x-www-form-urlencoded")
	assert.Contains(t, s.post("k", pair, form, withBody("txn_id=1")).requireProblem(t, 400, protocol.MissingKey).Detail, "The field /payment_status is missing")
	assert.Equal(t, `["1","Pending"]|txn_id=1&payment_status=Pending`, s.post("", pair, form, withBody("txn_id=1&payment_status=Pending")).body)
}

func TestHandlerGetsItsAttempt(t *testing.T) {
	t.Parallel()
	requests := make(chan *http.Request, 1)
	s := serve(t, storetest.New(t), Config{}, func(_ http.ResponseWriter, r *http.Request) { requests <- r })
	forged := func(r *http.Request) {
		for _, name := range []string{HeaderID, HeaderFence, HeaderFingerprint, "Idempotency_Id"} {
			r.Header[name] = []string{"forged"}
		}
		r.Header.Set("Connection", "close, idempotency-id")
	}
	s.post(`"k"`, forged)
	r, record := receive(t, requests), s.record("k")
	attempt, ok := AttemptFrom(r)
	require.True(t, ok)
	assert.Equal(t, store.Attempt{
		ID: record.ID, Tenant: "acme", Endpoint: "POST /v1/charges", Key: "k", Fingerprint: record.Fingerprint, Fence: record.Fence,
		ListenUntil: attempt.ListenUntil, Labeller: attempt.Labeller,
	}, attempt)
	assert.WithinDuration(t, record.Deadline().Add(store.DefaultListenTime), attempt.ListenUntil, time.Second)
	assert.Equal(t, record.ID.String(), r.Header.Get(HeaderID))
	assert.Equal(t, fmt.Sprint(record.Fence), r.Header.Get(HeaderFence))
	assert.Equal(t, record.Fingerprint.String(), r.Header.Get(HeaderFingerprint))
	assert.Equal(t, `"k"`, r.Header.Get(HeaderKey))
	assert.NotContains(t, fmt.Sprint(r.Header), "forged")
	assert.Equal(t, []string{"close"}, r.Header["Connection"])

	s.post("", forged, withTarget("GET /"))
	assert.NotContains(t, fmt.Sprint(receive(t, requests).Header), "forged")
}

func TestScope(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Routes: []Route{{Pattern: "/v1/", ScopeHeaders: []string{"stripe-account", "Host"}}}}, charge)
	scopes := []edit{
		withHeader("Tenant", "acme"), withHeader("Tenant", "globex"), withTarget("POST /v1/refunds"), withTarget("PATCH /v1/charges"),
		withHeader("Stripe-Account", "acct_1"), withHeader("Stripe-Account", "acct_2"), func(r *http.Request) { r.Host = "eu.example" },
	}
	var answers []reply
	for _, scope := range scopes {
		answers = append(answers, s.post("k", scope))
	}
	s.requireRuns(len(scopes))
	for i, scope := range scopes {
		s.post("k", scope).requireReplayOf(t, answers[i])
	}
	assert.Equal(t, 201, s.post("k", withHeader("Tenant", "initech"), withBody("500")).status, "a mismatch would tell of the others' key")
}

func TestTenantErrors(t *testing.T) {
	t.Parallel()
	errs := map[string]error{
		"none": nil, "bare": ErrUnknownTenant, "explained": fmt.Errorf("%w: the token has expired", ErrUnknownTenant),
		"down":    errors.New("dial auth.internal: refused"),
		"revoked": fmt.Errorf("auth: %w", &Refusal{403, http.Header{"Www-Authenticate": {"Bearer"}, "Content-Length": {"99"}}, []byte("revoked")}),
		"success": &Refusal{Status: 200},
	}
	tenant := func(r *http.Request) (string, error) {
		assert.Equal(t, http.MethodPost, r.Method, "an unprotected request is not asked about")
		if err, fails := errs[r.Header.Get("Auth")]; fails {
			return "", err
		}
		body, err := io.ReadAll(r.Body) // as a check of a webhook's signature does
		assert.Equal(t, chargeBody, string(body))
		return "acme", err
	}
	s := serve(t, storetest.New(t), Config{Routes: []Route{{Pattern: "/", Tenant: tenant}}}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
	})
	assert.Equal(t, chargeBody, s.post("k").body)
	as := func(auth string) reply { return s.post("k", withHeader("Auth", auth)) }
	as("none").requireProblem(t, 401, protocol.UnknownTenant)
	as("bare").requireProblem(t, 401, protocol.UnknownTenant)
	assert.Contains(t, as("explained").requireProblem(t, 401, protocol.UnknownTenant).Detail, "has expired")
	assert.NotContains(t, as("down").requireProblem(t, 503, protocol.TenantUnavailable).Detail, "auth.internal")
	revoked := as("revoked")
	assert.Equal(t, []string{"403", "Bearer", "revoked"}, []string{strconv.Itoa(revoked.status), revoked.header.Get("Www-Authenticate"), revoked.body})
	assert.Equal(t, 403, as("success").status)
	s.requireRuns(1)
	s.post("", withTarget("PUT /"))
}

func TestFingerprintSettings(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Routes: []Route{
		{Pattern: "/ignore", IgnoreFields: []string{"sent_at"}}, {Pattern: "/none", NoFingerprint: true},
	}}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	ignore, none, zipped := withTarget("POST /ignore"), withTarget("POST /none"), withHeader("Content-Encoding", "GZIP")

	first := s.post("k", ignore, withBody(`{"n":1,"sent_at":1}`))
	s.post("k", ignore, withBody(`{"n":1,"sent_at":2}`)).requireReplayOf(t, first)
	s.post("k", ignore, withBody(`{"n":2,"sent_at":1}`)).requireProblem(t, 422, protocol.PayloadMismatch)
	first = s.post("k", none)
	s.post("k", none, withBody("anything")).requireReplayOf(t, first)

	sent := gzipped(chargeBody, gzip.BestCompression)
	first = s.post("k", zipped, withBody(sent))
	assert.Equal(t, sent, first.body, "the handler gets the original bytes")
	s.post("k", zipped, withBody(gzipped(`{ "amount": 50 }`, gzip.NoCompression))).requireReplayOf(t, first)
	s.post("k").requireReplayOf(t, first)
	for _, other := range []string{gzipped(`{"amount":500}`, 1), sent[:len(sent)-1], sent + "tail", chargeBody} {
		s.post("k", zipped, withBody(other)).requireProblem(t, 422, protocol.PayloadMismatch)
	}
}

func TestValidation(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"charge.json": "\uFEFF" + `{"type":"object","required":["amount"],"properties":{"amount":{"$ref":"amount.json"},"email":{"format":"email"}}}`,
		"amount.json": `{"type":"integer","minimum":1,"maximum":9007199254740992}`,
		"wrong.json":  `{"type":"intger"}`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for _, name := range []string{"wrong.json", "missing.json"} {
		_, err := SchemaValidator(filepath.Join(dir, name))
		require.ErrorContains(t, err, name)
		assert.NotContains(t, err.Error(), "\n")
	}
	validate, err := SchemaValidator(filepath.Join(dir, "charge.json"))
	require.NoError(t, err)
	s := serve(t, storetest.New(t), Config{Routes: []Route{{Pattern: chargesPath, Validate: validate}}}, charge)

	for body, fault := range map[string]string{
		`{}`: "missing property 'amount'", `{"amount":0}`: "/amount", `{"amount":9007199254740993}`: "maximum", `{"amount":1,"email":"x"}`: "/email",
	} {
		detail := s.post("k", withBody(body)).requireProblem(t, 422, protocol.InvalidPayload).Detail
		assert.Contains(t, detail, fault)
		assert.NotContains(t, detail, dir)
	}
	for _, body := range []string{``, `{"amount":`, `{"amount":1}{}`, `{"amount":-1,"amount":1}`} {
		s.post("k", withBody(body)).requireProblem(t, 400, protocol.MalformedPayload)
	}
	for _, body := range []string{`1e1000`, strings.Repeat("1", maxSchemaNumber+1), "[" + strings.Repeat("0,", maxSchemaTokens) + "0]"} {
		s.post("k", withBody(body)).requireProblem(t, 413, protocol.TooLarge)
	}
	s.requireFree("k")
	assert.Equal(t, 201, s.post("k", withBody(gzipped("\uFEFF"+chargeBody, 1)), withHeader("Content-Encoding", "gzip")).status)
	s.requireRuns(1)
}

func TestReconcilers(t *testing.T) {
	t.Parallel()
	pending := func(context.Context, store.Record) (store.Verdict, error) { return store.Verdict{}, nil }
	runner := storetest.New(t, storetest.WithReconcilers(
		store.Reconciler{Name: "provider", Ask: pending}, store.Reconciler{Name: "ledger", Ask: pending, Fences: true}))
	_, err := Middleware(runner, headerTenant, Config{Reconciler: "ledger"})
	require.ErrorContains(t, err, "only a route")
	_, err = Middleware(runner, headerTenant, Config{Routes: []Route{{Pattern: "/a", Reconciler: "absent"}}})
	require.ErrorContains(t, err, `route "/a": Reconciler: the store has no reconciler named "absent"`)
	_, err = Middleware(runner, nil, Config{})
	require.ErrorContains(t, err, "tenant function")

	s := serve(t, runner, Config{Reconciler: "provider", Routes: []Route{
		{Pattern: "/inherits"}, {Pattern: "/own", Reconciler: "ledger"}, {Pattern: "/none", Reconciler: NoReconciler},
		{Pattern: "/rerun", Reconciler: Rerun, RerunWindow: time.Hour},
	}}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	for path, want := range map[string]string{"/other": "provider", "/inherits": "provider", "/own": "ledger", "/none": "", "/rerun": ""} {
		s.post("k", withTarget("POST "+path))
		record, err := runner.Store().Get(t.Context(), store.NewID("acme", "POST "+path, "k"))
		require.NoError(t, err)
		assert.Equal(t, want, record.Reconciler, path)
		before := s.runs.Load()
		s.post("k", withTarget("POST "+path)).requireProblem(t, 503, protocol.OutcomeUnknown)
		assert.Equal(t, path == "/rerun", s.runs.Load() > before, path)
	}
}

func TestTraceContinuesToTheHandler(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	s := serve(t, storetest.New(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) {
		c.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	})), Config{}, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("Traceparent")) })
	const traceID, callerSpan = "0102030405060708090a0b0c0d0e0f10", "1112131415161718"
	passedOn := s.post("secret-key", withHeader("Traceparent", "00-"+traceID+"-"+callerSpan+"-01")).body

	byName := map[string]sdktrace.ReadOnlySpan{}
	testenv.Await(t, func() bool {
		for _, span := range spans.Ended() {
			byName[span.Name()] = span
		}
		return byName["idem.request"] != nil
	})

	request, work := byName["idem.request"], byName["idem.work"]
	assert.Equal(t, trace.SpanKindServer, request.SpanKind())
	assert.Equal(t, callerSpan, request.Parent().SpanID().String())
	assert.Equal(t, request.SpanContext().SpanID(), work.Parent().SpanID())
	assert.Equal(t, "00-"+traceID+"-"+work.SpanContext().SpanID().String()+"-01", passedOn)
	assert.Contains(t, fmt.Sprint(request.Attributes()), chargeID("secret-key").String())
	assert.NotContains(t, fmt.Sprint(request.Attributes()), "secret-key")
}
