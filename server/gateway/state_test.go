package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store/storetest"
)

func TestASuccessorKnowsThatItsUpstreamIsAway(t *testing.T) {
	t.Parallel()
	var payments atomic.Int32
	away := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			payments.Add(1)
		}
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(away.Close)
	runner, cfg := storetest.New(t), gateway.Config{Upstream: away.URL, Server: noWait, State: &gateway.State{}}
	newFront(t, runner, cfg).pay("first")
	assert.Equal(t, "UPSTREAM_UNREACHABLE", newFront(t, runner, cfg).pay("second").code())
	assert.EqualValues(t, 1, payments.Load())

	cfg.Upstream = newUpstream(t, charge).URL
	assert.Equal(t, http.StatusCreated, newFront(t, runner, cfg).pay("second").status)
}

// Front ends side by side may leave a rule to the one that has it. Those that succeed each other
// get the same requests, so either would run the other's payment again.
func TestNoGatewayLeavesARuleToItsPredecessorOrSuccessor(t *testing.T) {
	t.Parallel()
	auth := newUpstream(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Tenant-ID", "acme") })
	rules, err := tenant.New("auth:"+auth.URL+"?secret=unstored", tenant.Config{})
	require.NoError(t, err)
	u, runner := newUpstream(t, charge), storetest.New(t)
	cfg := gateway.Config{Upstream: u.URL, State: &gateway.State{}}

	before := newFront(t, runner, cfg)
	require.Equal(t, http.StatusCreated, frontWith(t, runner, rules.Main(), cfg).pay("k").status)
	assert.Equal(t, "TENANT_UNAVAILABLE", before.pay("k").code())
	assert.NoError(t, runner.Ready(), "one that was replaced no longer counts")
	assert.Equal(t, "TENANT_UNAVAILABLE", newFront(t, runner, cfg).pay("k").code())
	assert.EqualValues(t, 1, u.runs.Load())
}
