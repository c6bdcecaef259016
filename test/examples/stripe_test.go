package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/test/proc"
	"github.com/idem/idem/test/testenv"
)

const (
	stripeKey = "sk_test_alice"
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
	tenant := func(r *http.Request) (string, error) {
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

	handler, err := gateway.New(runner, tenant, gateway.Config{Upstream: upstream.URL, Server: server.Config{
		Wait:    new(time.Duration(0)),
		Routes:  []server.Route{{Pattern: "POST /v1/charges", NoFingerprint: true}}, // so that the records above match
		Breaker: server.Breaker{Failures: 1, Cooldown: time.Hour},
	}})
	require.NoError(t, err)
	front := httptest.NewServer(handler)
	t.Cleanup(front.Close)
	return front.URL
}

func TestStripeGoSeesErrors(t *testing.T) {
	t.Parallel()
	sc := stripe.NewClient(stripeKey, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: new(stripeGateway(t)), MaxNetworkRetries: new(int64(0)), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
	for _, c := range stripeCases {
		params := &stripe.ChargeCreateParams{Amount: new(int64(500)), Currency: new("usd")}
		params.Headers = http.Header{server.HeaderKey: {c.key}} // SetIdempotencyKey would check the length itself
		charge, err := sc.V1Charges.Create(t.Context(), params)
		if refusal, ok := errors.AsType[*stripe.Error](err); ok {
			assert.Equal(t, c.want, fmt.Sprint(refusal.HTTPStatusCode, " ", refusal.Code))
		} else if assert.NoError(t, err) {
			assert.Equal(t, c.want, charge.ID)
		}
	}
}

func TestStripePythonSeesErrors(t *testing.T) {
	t.Parallel()
	if exec.Command(debianPython, "-c", "import stripe").Run() != nil {
		testenv.Missing(t, "Python's stripe module is not installed (Debian package python3-stripe)")
	}
	args := []string{"testdata/stripe_errors.py", stripeGateway(t), stripeKey}
	var want strings.Builder
	for _, c := range stripeCases {
		args = append(args, c.key)
		fmt.Fprintln(&want, c.want)
	}
	result := proc.Command{Path: debianPython, Args: args, Dir: ".", Env: []string{"no_proxy=127.0.0.1"}}.Run(t)
	assert.Equal(t, want.String(), result.Stdout, result.Stderr)
}
