package server

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/idem/idem/server/client"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

// answering makes the handler scripted give a status, and headers such as "Retry-After: 1".
func answering(status int, header ...string) edit {
	return withHeader("Script", append([]string{strconv.Itoa(status)}, header...)...)
}

// scripted charges, unless the request says what to answer.
func scripted(w http.ResponseWriter, r *http.Request) {
	script := r.Header["Script"]
	if script == nil {
		charge(w, r)
		return
	}
	for _, line := range script[1:] {
		name, value, _ := strings.Cut(line, ": ")
		w.Header()[name] = []string{value}
	}
	status, _ := strconv.Atoi(script[0])
	w.WriteHeader(status)
	if r.Header.Get("Huge") != "" {
		_, _ = w.Write(make([]byte, maxHeldResponse+1))
	}
}

var rerunRoute = Route{Pattern: chargesPath, Reconciler: Rerun, RerunWindow: time.Hour}

func TestOnlyIdemSpeaksForTheKey(t *testing.T) {
	t.Parallel()
	limiter := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", "1")
			next.ServeHTTP(w, r)
		})
	}
	s := serve(t, storetest.New(t), Config{}, scripted, limiter)
	for status, want := range map[int][]string{201: nil, 302: nil, 402: nil, 404: {"FREE"}, 408: {"IN_DOUBT"}, 500: nil} {
		key := strconv.Itoa(status)
		first := s.post(key, answering(status, "idempotency-state: FREE", "Idempotent-Replayed: true", "X-Idempotent-Replay: true", "Location: /login"))
		assert.Equal(t, status, first.status)
		assert.Equal(t, want, first.header[HeaderState], key)
		assert.NotContains(t, first.header, HeaderReplayed)
		assert.NotContains(t, first.header, protocol.HeaderReplayedAlias)
		if want == nil && status < 500 {
			s.post(key).requireReplayOf(t, first)
		}
	}
	assert.Equal(t, "FREE", s.post("streamed", answering(404), withHeader("Huge", "1")).header.Get(HeaderState))
}

func TestClientTakesOnlyAStoredSuccessForAPayment(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{DoubtStatuses: []int{202}}, scripted)
	for key, c := range map[string]struct {
		answer edit
		want   client.Outcome
	}{
		"stored":  {answering(200), client.Succeeded},
		"freed":   {answering(200, "Idempotency-Effect: none"), client.Unknown},
		"unknown": {answering(201, "Idempotency-Effect: unknown"), client.Unknown},
		"listed":  {answering(202), client.Unknown},
	} {
		response, err := s.Client().Do(s.request(key, c.answer))
		require.NoError(t, err)
		assert.Equal(t, c.want, client.OutcomeOf(response), key)
		response.Body.Close()
	}
}

func TestTopLevelStatuses(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{
		FreeStatuses: []int{409}, DoubtStatuses: []int{422}, FinalStatuses: []int{404},
		Routes: []Route{{Pattern: "/own", FinalStatuses: []int{409}}},
	}, scripted)
	for path, states := range map[string]map[int]string{
		"/other": {409: "FREE", 422: "IN_DOUBT", 404: ""},
		"/own":   {409: "", 422: "IN_DOUBT", 404: ""},
	} {
		for status, want := range states {
			assert.Equal(t, want, s.post(strconv.Itoa(status), answering(status), withTarget("POST "+path)).header.Get(HeaderState), "%s %d", path, status)
		}
	}
}

func TestRerunsRefusalIsNotStreamed(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Routes: []Route{rerunRoute}}, scripted)
	s.post("k", answering(500))
	s.post("k", answering(409), withHeader("Huge", "1")).requireProblem(t, 503, protocol.OutcomeUnknown)
	s.requireRuns(2)
}

func TestStricterDeployKeepsNoRetryFromItsRecord(t *testing.T) {
	t.Parallel()
	m, metered := newMeter()
	env := storetest.NewEnv(t)
	before := serve(t, env.Start(), Config{}, scripted)
	paid := before.post("paid")
	before.post("doubted", answering(500))

	route := rerunRoute
	route.Validate = func(*http.Request, []byte) error { return errors.New("currency is missing") }
	after := serve(t, env.Start(metered), Config{Routes: []Route{route}}, charge)
	after.post("paid").requireReplayOf(t, paid)
	after.post("paid", withBody(`{}`)).requireProblem(t, 422, protocol.PayloadMismatch)
	after.post("doubted").requireProblem(t, 503, protocol.OutcomeUnknown)
	after.post("new").requireProblem(t, 422, protocol.InvalidPayload)
	after.requireFree("new")
	after.requireRuns(0)
	assert.Equal(t, map[string]int{"replayed": 1, "mismatch": 1, "in_doubt": 1, "invalid_payload": 1}, m.values(t, "idem_requests_total"))

	smaller := serve(t, before.runner, Config{MaxBody: 4}, charge)
	assert.Contains(t, smaller.post("paid").requireProblem(t, 413, protocol.TooLarge).Detail, "has run or may have")
	assert.Contains(t, smaller.post("new").requireProblem(t, 413, protocol.TooLarge).Detail, "smaller")

	env.StopEtcd()
	after.post("new").requireProblem(t, 503, protocol.StoreUnavailable)
}

func TestValidationThatTurnsTheCallerAwayGuardsReplays(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Routes: []Route{{Pattern: chargesPath, Validate: func(r *http.Request, _ []byte) error {
		if status, err := strconv.Atoi(r.Header.Get("Refuse")); err == nil {
			return &Refusal{Status: status}
		}
		return nil
	}}}}, charge)
	paid := s.post("k")
	for status, want := range map[string]int{"401": 401, "403": 403, "302": 302, "429": 429, "503": 503, "0": 403} {
		refused := s.post("k", withHeader("Refuse", status))
		assert.Equal(t, want, refused.status)
		assert.Empty(t, refused.body)
	}
	for _, decline := range []string{"400", "402", "422"} {
		s.post("k", withHeader("Refuse", decline)).requireReplayOf(t, paid)
	}
}

func TestProtocolsThatHideTheirOutcome(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Routes: []Route{
		{Pattern: "/field", KeyField: "/id"}, {Pattern: "/optional", Mode: Optional}, {Pattern: "/observe", Mode: Observe}, {Pattern: "/off", Mode: Off},
	}}, charge)
	for _, media := range []string{"application/grpc", "Application/gRPC+proto", "application/grpc-web+json; charset=utf-8", "application/grpc-web-text", "application/connect+json"} {
		as := withHeader("Content-Type", media)
		s.post("k", as).requireProblem(t, 415, protocol.UnsupportedProtocol)
		s.post("", as).requireProblem(t, 415, protocol.UnsupportedProtocol)
		s.post("", as, withTarget("POST /field")).requireProblem(t, 415, protocol.UnsupportedProtocol)
		s.post("k", as, withTarget("POST /optional")).requireProblem(t, 415, protocol.UnsupportedProtocol)
		for path, key := range map[string]string{"/optional": "", "/observe": "k", "/off": "k"} {
			assert.Equal(t, http.StatusCreated, s.post(key, as, withTarget("POST "+path)).status, path)
		}
	}
	s.requireFree("k")
	assert.Equal(t, http.StatusCreated, s.post("k", withHeader("Content-Type", "application/proto")).status, "Connect's unary calls")
}

func TestGRPCClientIsRefusedBeforeTheClaim(t *testing.T) {
	t.Parallel()
	runner, rpc := storetest.New(t), grpc.NewServer()
	healthpb.RegisterHealthServer(rpc, health.NewServer())
	protect, err := Middleware(runner, headerTenant, Config{Routes: []Route{{Pattern: healthpb.Health_List_FullMethodName, Mode: Off}}})
	require.NoError(t, err)
	srv := httptest.NewUnstartedServer(protect(rpc))
	srv.Config.Protocols = new(http.Protocols)
	srv.Config.Protocols.SetUnencryptedHTTP2(true)
	srv.Start()
	defer srv.Close()
	conn, err := grpc.NewClient(srv.Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()

	checker, ctx := healthpb.NewHealthClient(conn), metadata.AppendToOutgoingContext(t.Context(), HeaderKey, "k", "Tenant", "acme")
	_, err = checker.Check(ctx, &healthpb.HealthCheckRequest{})
	require.ErrorContains(t, err, "415")
	_, err = checker.List(ctx, &healthpb.HealthListRequest{})
	require.NoError(t, err, "a route that is off passes it")
	records, err := runner.Store().Find(t.Context(), "k")
	require.NoError(t, err)
	assert.Empty(t, records)
}

func TestFencingReconcilerIsNamedToTheHandler(t *testing.T) {
	t.Parallel()
	pending := func(context.Context, store.Record) (store.Verdict, error) { return store.Verdict{}, nil }
	runner := storetest.New(t, storetest.WithReconcilers(
		store.Reconciler{Name: "provider", Ask: pending}, store.Reconciler{Name: "ledger", Ask: pending, Fences: true}))
	s := serve(t, runner, Config{Reconciler: "provider", Routes: []Route{{Pattern: "POST /v1/{kind}", Reconciler: "ledger"}}}, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, strings.Join(r.Header[HeaderFencedBy], ","), http.StatusInternalServerError)
	})
	forged := withHeader(HeaderFencedBy, "forged")
	assert.Equal(t, "ledger\n", s.post("k", forged).body)
	assert.Equal(t, "POST /v1/{kind}", s.record("k").Route)
	assert.Equal(t, "\n", s.post("k", forged, withTarget("POST /other")).body)
	assert.Equal(t, "\n", s.post("", forged, withTarget("GET /")).body)
}
