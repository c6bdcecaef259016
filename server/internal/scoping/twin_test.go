package scoping_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func rotated(p payment) payment { return p.with("Authorization", newKey) }

func TestARotatedCredentialDoesNotRunARandomKeyAgain(t *testing.T) {
	f := newFleet(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.HotWindow, c.Retention = time.Second, 2*time.Second }))
	i, p := f.start("api-key"), charge(uuid)
	require.Equal(t, "charge 1", i.pay(p))
	check := func(stage string) {
		refusal := i.serve(rotated(p))
		assert.Equal(t, http.StatusConflict, refusal.Code, stage)
		assert.Contains(t, refusal.Body.String(), "CREDENTIAL_CHANGED", stage)
		assert.NotContains(t, fmt.Sprint(refusal.Header(), refusal.Body), f.ids[0].String(), stage)
		assert.Contains(t, i.pay(rotated(p).to("/v1/"+stage)), "charge", "%s: another endpoint is another request", stage)
		assert.Contains(t, i.pay(p.with("Authorization", "Bearer "+stage).of(`"`+stage+`"`)), "charge", "%s: so is another body", stage)
	}
	check("hot")
	f.awaitEvicted()
	check("archived")
	testenv.Await(t, func() bool {
		r, err := i.runner.Store().Get(t.Context(), f.ids[0])
		return err == nil && r.Key == ""
	})
	check("receipt")
}

func TestAGuessableKeyIsKeptApart(t *testing.T) {
	i := newFleet(t).start("api-key")
	assert.Equal(t, "charge 1", i.pay(charge("order-1042")))
	assert.Equal(t, "charge 2", i.pay(rotated(charge("order-1042"))))
}

func TestTwinsAtOnceRunOnce(t *testing.T) {
	f := newFleet(t)
	instances := []*instance{f.start("api-key"), f.start("api-key")}
	const keys = 20
	var all sync.WaitGroup
	for key := range keys {
		for n := range 4 {
			all.Go(func() {
				p := charge(fmt.Sprint(key, uuid)).with("Authorization", fmt.Sprint("Bearer ", n))
				assert.Regexp(t, `^(charge \d+|CREDENTIAL_CHANGED)$`, instances[n%2].pay(p))
			})
		}
	}
	all.Wait()
	assert.EqualValues(t, keys, f.runs.Load())
}

func TestARevokedCredentialsRefusalLeavesTheKeyToTheNewOne(t *testing.T) {
	f := newFleet(t)
	i := f.start("api-key")
	f.status.Store(http.StatusUnauthorized)
	i.pay(charge(uuid))
	f.status.Store(0)
	assert.Equal(t, "charge 2", i.pay(rotated(charge(uuid))))
}

func TestTwinsAreFoundAcrossAChangeOfSettings(t *testing.T) {
	f, p := newFleet(t), charge(uuid).with("Stripe-Account", "acct_1")
	f.start("api-key").pay(p)
	assert.Equal(t, "CREDENTIAL_CHANGED", f.start("api-key", server.Route{Pattern: "POST /v1/charges", ScopeHeaders: []string{"Stripe-Account"}}).pay(rotated(p)))

	verified := f.start("auth:/v1/me")
	assert.Equal(t, "CREDENTIAL_CHANGED", verified.pay(rotated(p)))
	fresh := charge("second " + uuid)
	assert.Equal(t, "charge 2", verified.pay(fresh))
	assert.Equal(t, "charge 2", verified.pay(rotated(fresh)), "this rule survives a rotation")
	assert.Equal(t, "charge 3", verified.pay(fresh.with("Authorization", "Bearer other.key")), "and tells customers apart")
}

func TestOneKeyOnTooManyEndpointsIsRefusedAndStillReplays(t *testing.T) {
	i := newFleet(t).start("api-key")
	order := func(n int) payment { return charge(uuid).to(fmt.Sprint("/v1/orders/", n)) }
	for n := range 256 {
		require.Equal(t, fmt.Sprint("charge ", n+1), i.pay(order(n)))
	}
	assert.Equal(t, "OVERLOADED", i.pay(order(256)))
	assert.Equal(t, "charge 256", i.pay(order(255)))
}

func TestTwinsAreFoundAcrossAChangeOfFingerprint(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"ignored field", "no fingerprint"} {
		t.Run(name, func(t *testing.T) {
			f, c := newFleet(t, shortWindow), changes[name]
			before, after := f.start(c.before.rule, c.before.routes...), f.start(c.after.rule, c.after.routes...)
			first, second := charge("a"+uuid), charge("b"+uuid)
			require.Equal(t, "charge 1", before.pay(first))
			require.Equal(t, "charge 2", after.pay(second))
			check := func() {
				assert.Equal(t, "CREDENTIAL_CHANGED", after.pay(rotated(first)))
				assert.Equal(t, "CREDENTIAL_CHANGED", before.pay(rotated(second)))
			}
			check()
			f.awaitEvicted()
			check()
		})
	}
}
