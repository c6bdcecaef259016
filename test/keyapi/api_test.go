package keyapi

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/server/api"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

var idOfK = store.NewID("acme", endpoint, "k")

func TestClaimOutlivesItsInstanceAndEveryCallRepeats(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	leaving := env.Start()
	a, b := serve(t, leaving, api.Config{}), serve(t, env.Start(), api.Config{})
	won := a.claim("t1", nil)
	require.Equal(t, http.StatusCreated, won.HTTP, won.Raw)
	assert.Equal(t, idOfK.String(), won.ID)
	require.NoError(t, leaving.Shutdown(t.Context()))

	assert.Equal(t, won, b.claim("t1", nil))
	assert.Equal(t, "REQUEST_IN_FLIGHT", b.claim("t2", nil).Code)
	assert.Equal(t, "PAYLOAD_MISMATCH", b.claim("t1", object{"payload": 500}).Code)
	assert.Equal(t, "CLAIM_LOST", b.heartbeat(won.ID, "t2").Code)
	assert.Equal(t, "CLAIM_LOST", b.finish(won.ID, "t2", noEffect).Code)
	assert.Equal(t, http.StatusOK, b.heartbeat(won.ID, "t1").HTTP)
	assert.Equal(t, "PROCESSING", b.get(won.ID).State)

	done := b.finish(won.ID, "t1", executed)
	assert.Equal(t, "COMPLETED", done.State, done.Raw)
	assert.Equal(t, done, b.finish(won.ID, "t1", executed))
	assert.Equal(t, done, b.finish(won.ID, "t1", noEffect), "a finished record never changes")
	assert.Equal(t, "CLAIM_LOST", b.finish(won.ID, "t2", executed).Code)
	for _, got := range []reply{b.claim("t1", nil), b.claim("t3", nil), b.get(won.ID)} {
		assert.Equal(t, http.StatusOK, got.HTTP)
		assert.Equal(t, "COMPLETED", got.State)
		assert.Equal(t, 201, got.Status)
		assert.Equal(t, "ch_1", got.Body)
		assert.Equal(t, map[string][]string{"Location": {"/ch_1"}}, got.Headers)
	}
}

func TestVerdicts(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	first := c.claim("t1", nil)
	freed := c.finish(first.ID, "t1", noEffect)
	assert.Equal(t, "FREE", freed.State)
	assert.Equal(t, freed, c.finish(first.ID, "t1", noEffect))
	assert.Equal(t, "NOT_FOUND", c.get(first.ID).Code)

	second := c.claim("t2", nil)
	assert.Greater(t, second.Fence, first.Fence)
	c.finish(first.ID, "t1", noEffect)
	assert.Equal(t, "PROCESSING", c.get(first.ID).State, "a stale repeat leaves the next attempt alone")

	assert.Equal(t, "IN_DOUBT", c.finish(second.ID, "t2", pending.with(object{"status": 500, "body": "stack trace"})).State)
	assert.Equal(t, "OUTCOME_UNKNOWN", c.claim("t3", nil).Code)
	assert.NotContains(t, c.get(second.ID).Raw, "stack trace")

	assert.Equal(t, "FAILED", c.finish(second.ID, "t2", object{"outcome": "executed", "status": 402, "body_base64": "AP8="}).State)
	assert.Equal(t, "AP8=", c.claim("t3", nil).BodyBase64)

	large := c.claim("t4", object{"key": "large"})
	assert.Equal(t, "COMPLETED", c.finish(large.ID, "t4", executed.with(object{"body": strings.Repeat("x", store.MaxResponseBody+1)})).State)
	retry := c.claim("t5", object{"key": "large"})
	assert.Equal(t, "RESPONSE_NOT_KEPT", retry.Code)
	assert.Equal(t, 201, retry.OriginalStatus)
}

func TestTokenThatTwoRunsWouldShareIsRefused(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	c := serve(t, runner, api.Config{})
	const key = "Order-17"
	id := store.NewID("acme", endpoint, key).String()
	for token, cause := range map[string]string{
		key: "the key", "order-17": "the key", " Order-17\n": "the key", `"ORDER_17"`: "the key",
		id: "the record's id", strings.ToUpper(id): "the record's id",
		endpoint: "the endpoint", "acme": "the tenant", "acme-token": "the bearer token",
		"undefined": "a placeholder", " ": "a placeholder", "00000000-0000-0000-0000-000000000000": "a placeholder",
	} {
		got := c.claim(token, object{"key": key})
		assert.Equal(t, "INVALID_PAYLOAD", got.Code, token)
		assert.Contains(t, got.Raw, "The token is "+cause, token)
	}
	assert.Equal(t, http.StatusCreated, c.claim(key+"/"+rand.Text(), object{"key": key}).HTTP, "the refusals claimed nothing")

	// An older instance may have granted such a claim.
	_, err := runner.Claim(t.Context(), store.Request{Tenant: "acme", Endpoint: endpoint, Key: "k"}, "k", time.Minute)
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, c.heartbeat(idOfK.String(), "k").HTTP)
	assert.Equal(t, "COMPLETED", c.finish(idOfK.String(), "k", executed).State)
}

func TestExecutedStandsWhateverItsStatus(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	for _, status := range []int{403, 429, 500} {
		key := object{"key": fmt.Sprint(status)}
		assert.Equal(t, "FAILED", c.finish(c.claim("t1", key).ID, "t1", executed.with(object{"status": status})).State)
		assert.Equal(t, status, c.claim("t2", key).Status)
	}
}

func TestOverdueFinishGivesItsSlotBack(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	c := serve(t, env.Start(storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.MaxOpen, c.MaxOpenPerTenant = 1, 1 })), api.Config{})
	for i, verdict := range []object{executed, noEffect, pending} {
		key := fmt.Sprint("k", i)
		won := c.claim("t1", object{"key": key, "ttl_seconds": 3600, "max_execution_seconds": 1})
		require.Equal(t, http.StatusCreated, won.HTTP, won.Raw)
		env.Await(store.NewID("acme", endpoint, key), store.InDoubt)
		require.Equal(t, http.StatusOK, c.finish(won.ID, "t1", verdict).HTTP)
	}
	require.Equal(t, http.StatusCreated, c.claim("t1", nil).HTTP)
	assert.Equal(t, "OVERLOADED", c.claim("t1", object{"key": "second"}).Code, "there is only one slot")
}

func TestHeartbeatsSlideTheTTL(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	c := serve(t, env.Start(), api.Config{})
	won := c.claim("t1", object{"ttl_seconds": 3})
	// A later claim with the same TTL and no heartbeats serves as the clock.
	silent := c.claim("t2", object{"ttl_seconds": 3, "key": "silent"})
	testenv.Await(t, func() bool {
		return c.heartbeat(won.ID, "t1").HTTP == http.StatusOK && c.get(silent.ID).State == "IN_DOUBT"
	})

	assert.Equal(t, "PROCESSING", c.get(won.ID).State)

	assert.Equal(t, "CLAIM_LOST", c.heartbeat(silent.ID, "t2").Code)
	assert.Equal(t, "OUTCOME_UNKNOWN", c.claim("t2", object{"key": "silent"}).Code)
	assert.Equal(t, "COMPLETED", c.finish(silent.ID, "t2", executed).State, "a late result is still taken")
}

func TestLapsedClaimGoesToTheReconciler(t *testing.T) {
	t.Parallel()
	found := store.Reconciler{Name: "psp", Ask: func(context.Context, store.Record) (store.Verdict, error) {
		return store.Verdict{Outcome: store.Executed, Response: store.Response{Body: []byte("ch_9")}}, nil
	}}
	fencing := store.Reconciler{Name: "ledger", Ask: found.Ask, Fences: true}
	env := storetest.NewEnv(t, storetest.WithReconcilers(found, fencing))
	runner := env.Start()
	c := serve(t, runner, api.Config{Reconciler: "psp"})
	c.claim("t1", object{"max_execution_seconds": 1})
	env.Await(idOfK, store.Completed)
	assert.Equal(t, "ch_9", c.claim("t2", nil).Body)

	tokens, err := api.ParseTokens(tokenFile)
	require.NoError(t, err)
	for _, cfg := range []api.Config{{}, {Tokens: tokens, Reconciler: "ledger"}, {Tokens: tokens, Reconciler: "absent"}} {
		_, err := api.New(runner, cfg)
		assert.ErrorIs(t, err, store.ErrInvalid)
	}
}

func TestAnotherTenantsKeyLooksUnused(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	acme := serve(t, runner, api.Config{})
	globex, id := acme.as("globex-token"), idOfK.String()
	// Globex even knows the attempt's token.
	probe := func() []reply {
		return []reply{
			globex.get(id), globex.heartbeat(id, "t1"),
			globex.finish(id, "t1", noEffect), globex.finish(id, "t1", pending), globex.finish(id, "t1", executed),
		}
	}
	unused := probe()
	assert.Equal(t, "NOT_FOUND", unused[0].Code)
	for _, got := range unused[1:] {
		assert.Equal(t, "CLAIM_LOST", got.Code)
	}

	acme.claim("t1", nil)
	assert.Equal(t, unused, probe(), "running")
	assert.Equal(t, http.StatusCreated, globex.claim("t1", object{"payload": nil}).HTTP)
	acme.finish(id, "t1", pending)
	assert.Equal(t, unused, probe(), "in doubt")
	_, err := runner.Store().Resolve(t.Context(), idOfK, store.Resolution{Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "not at the bank"}, By: "test", Force: true})
	require.NoError(t, err)
	assert.Equal(t, unused, probe(), "freed")
	assert.Equal(t, "COMPLETED", acme.finish(id, "t1", executed).State, "its own late success is taken")
	assert.Equal(t, unused, probe(), "finished")
}

func TestWhoMayNameATenant(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	acme := serve(t, runner, api.Config{})
	root := acme.as("root-token")
	for _, got := range []reply{
		acme.as("").claim("t", nil), acme.as("acme-toke").get(idOfK.String()), acme.claim("t", object{"tenant": "globex"}),
		acme.claim("t", object{"tenant": "*"}), root.claim("t", nil), root.claim("t", object{"tenant": "*"}), root.claim("t", object{"tenant": "@single"}),
	} {
		assert.Equal(t, "UNKNOWN_TENANT", got.Code)
	}

	won := root.claim("t1", object{"tenant": "acme"})
	assert.Equal(t, won, acme.claim("t1", object{"tenant": "acme"}))
	assert.Equal(t, "CLAIM_LOST", root.finish(won.ID, "t1", executed.with(object{"tenant": "globex"})).Code)
	assert.Equal(t, "COMPLETED", root.finish(won.ID, "t1", executed).State)
	assert.Equal(t, "acme", root.get(won.ID).Tenant)

	routed, err := runner.Claim(t.Context(), store.Request{Tenant: "@single", Key: "k"}, "t", time.Minute)
	require.NoError(t, err)
	assert.Equal(t, "NOT_FOUND", root.get(routed.ID.String()).Code)
}

func TestStoreOutageIsNeverNotFound(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	c := serve(t, env.Start(), api.Config{})
	id := c.claim("t1", nil).ID
	env.StopEtcd()
	var group errgroup.Group
	for i, call := range []func() reply{
		func() reply { return c.claim("t2", object{"key": "new"}) },
		func() reply { return c.heartbeat(id, "t1") },
		func() reply { return c.finish(id, "t1", executed) },
		func() reply { return c.get(id) },
	} {
		group.Go(func() error {
			if got := call(); got.Code != "STORE_UNAVAILABLE" || strings.Contains(got.Raw, "started nothing") != (i == 0) {
				return fmt.Errorf("got %s", got.Raw)
			}
			return nil
		})
	}
	assert.NoError(t, group.Wait())
	env.StartEtcd()
}
