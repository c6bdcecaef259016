package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const (
	stripeKey = "sk_test_alice"
	// rotatedKey has paid with an earlier credential.
	rotatedKey = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	// debianPython is the one that sees Debian's packages.
	debianPython = "/usr/bin/python3"
)

// stripeCases are sent in order. The key chooses the fault.
var stripeCases = []struct{ key, want string }{
	{"paid", "ch_1"},
	{"paid", "ch_1"},
	{strings.Repeat("k", 256), "400 INVALID_IDEMPOTENCY_KEY"},
	{"stranger", "401 UNKNOWN_TENANT"},
	{"running", "409 REQUEST_IN_FLIGHT"},
	{rotatedKey, "409 CREDENTIAL_CHANGED"},
	{"discarded", "410 RESPONSE_NOT_KEPT"},
	{"reused", "422 PAYLOAD_MISMATCH"},
	{"crash", "503 OUTCOME_UNKNOWN"},
	{"after the crash", "502 UPSTREAM_UNREACHABLE"},
}

// stripeGateway returns the URL of a gateway that is ready for stripeCases.
func stripeGateway(t *testing.T) string {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(server.HeaderKey) == "crash" {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, `{"id":"ch_1","object":"charge"}`)
	}))
	t.Cleanup(upstream.Close)

	runner := storetest.New(t)
	tenantOf := func(r *http.Request) (string, error) {
		if r.Header.Get(server.HeaderKey) == "stranger" {
			return "", server.ErrUnknownTenant
		}
		return "alice", nil
	}
	earlier := func(key string) store.Request {
		return store.Request{Tenant: "alice", Endpoint: "POST /v1/charges", Key: key, MaxExecution: time.Hour}
	}
	discard := func(context.Context) store.Verdict { return store.Verdict{Outcome: store.Executed, Discard: true} }
	other := earlier("reused")
	other.Fingerprint[0] = 1
	_, running := runner.Claim(t.Context(), earlier("running"), "token", time.Hour)
	_, discarded := runner.Do(t.Context(), earlier("discarded"), discard)
	_, reused := runner.Do(t.Context(), other, discard)
	require.NoError(t, errors.Join(running, discarded, reused))

	cfg := gateway.Config{Upstream: upstream.URL, Server: server.Config{
		Wait:    new(time.Duration(0)),
		Routes:  []server.Route{{Pattern: "POST /v1/charges", NoFingerprint: true}}, // so that the records above match
		Breaker: server.Breaker{Failures: 1, Cooldown: time.Hour},
	}}
	handler, err := gateway.New(runner, tenantOf, cfg)
	require.NoError(t, err)

	// Only the api-key rule has twins.
	rules, err := tenant.New("api-key", tenant.Config{})
	require.NoError(t, err)
	byAPIKey, err := gateway.New(runner, rules.Main(), cfg)
	require.NoError(t, err)
	first, paid := httptest.NewRequest(http.MethodPost, "/v1/charges", nil), httptest.NewRecorder()
	first.Header = http.Header{server.HeaderKey: {rotatedKey}, "Authorization": {"Bearer sk_test_earlier"}}
	byAPIKey.ServeHTTP(paid, first)
	require.Equal(t, http.StatusOK, paid.Code)

	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(server.HeaderKey) == rotatedKey {
			byAPIKey.ServeHTTP(w, r)
		} else {
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	return front.URL
}

// sdk charges once for each key, and returns for each the charge's id, or else the
// status and the code of the error that the SDK raised. With no retries it goes in order.
type sdk func(t *testing.T, url string, retries int, keys []string) []string

func stripeGo(t *testing.T, url string, retries int, keys []string) (got []string) {
	sc := stripe.NewClient(stripeKey, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &url, MaxNetworkRetries: new(int64(retries)), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
	for _, key := range keys {
		params := &stripe.ChargeCreateParams{Amount: new(int64(500)), Currency: new("usd")}
		params.Headers = http.Header{server.HeaderKey: {key}} // SetIdempotencyKey would check the length itself
		charge, err := sc.V1Charges.Create(t.Context(), params)
		if refusal, ok := errors.AsType[*stripe.Error](err); ok {
			got = append(got, fmt.Sprint(refusal.HTTPStatusCode, " ", refusal.Code))
		} else {
			require.NoError(t, err)
			got = append(got, charge.ID)
		}
	}
	return got
}

func stripePython(t *testing.T, url string, retries int, keys []string) []string {
	if exec.Command(debianPython, "-c", "import stripe").Run() != nil {
		testenv.Missing(t, "Python's stripe module is not installed (Debian package python3-stripe)")
	}
	args := append([]string{"testdata/stripe_errors.py", url, stripeKey, strconv.Itoa(retries)}, keys...)
	result := proc.Command{Path: debianPython, Args: args, Dir: ".", Env: []string{"no_proxy=127.0.0.1"}}.Run(t)
	require.Zero(t, result.Code, result.Stderr)
	return strings.Split(strings.TrimSpace(result.Stdout), "\n")
}

func seesTheGatewaysErrors(t *testing.T, charge sdk) {
	var keys, want []string
	for _, c := range stripeCases {
		keys, want = append(keys, c.key), append(want, c.want)
	}
	assert.Equal(t, want, charge(t, stripeGateway(t), 0, keys))
}

func TestStripeGoSeesErrors(t *testing.T) {
	t.Parallel()
	seesTheGatewaysErrors(t, stripeGo)
}

func TestStripePythonSeesErrors(t *testing.T) {
	t.Parallel()
	seesTheGatewaysErrors(t, stripePython)
}

// retriedCodes checks that an SDK raises an error for each of idem's codes, and returns
// those that it first retried.
func retriedCodes(t *testing.T, charge sdk) (retried []protocol.Code) {
	var mu sync.Mutex
	tries := map[protocol.Code]int{}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code := protocol.Code(r.Header.Get(server.HeaderKey))
		mu.Lock()
		defer mu.Unlock()
		tries[code]++
		protocol.NewProblem(code, "").Write(w)
	}))
	defer api.Close()

	var keys, want []string
	for _, code := range protocol.Codes() {
		keys, want = append(keys, string(code)), append(want, fmt.Sprint(protocol.NewProblem(code, "").Status(), " ", code))
	}
	assert.Equal(t, want, charge(t, api.URL, 1, keys))
	mu.Lock()
	defer mu.Unlock()
	return slices.DeleteFunc(protocol.Codes(), func(code protocol.Code) bool { return tries[code] == 1 })
}

func TestStripePythonRetriesTheRetryableCodes(t *testing.T) {
	t.Parallel()
	want := slices.DeleteFunc(protocol.Codes(), func(code protocol.Code) bool { return !code.Retryable() })
	assert.Equal(t, want, retriedCodes(t, stripePython))
}

// This SDK ignores Stripe-Should-Retry on every error that it can parse, and retries
// every error that it can't. So a retry here would show a body that it misread.
func TestStripeGoRetriesNoCode(t *testing.T) {
	t.Parallel()
	assert.Empty(t, retriedCodes(t, stripeGo))
}
