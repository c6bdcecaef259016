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

type settings struct {
	rule   string
	routes []server.Route
}

func onCharges(r server.Route) settings {
	r.Pattern = "POST /v1/charges"
	return settings{"api-key", []server.Route{r}}
}

var plain = settings{rule: "api-key"}

var changes = map[string]struct {
	before, after settings
	payment       func(key string) payment
}{
	"tenant rule":   {plain, settings{rule: "auth:/v1/me"}, charge},
	"who-am-I call": {settings{rule: "auth:/v1/me"}, settings{rule: "auth:/v1/account"}, charge},
	"credential's header": {plain, settings{rule: "api-key:X-Api-Key"},
		func(key string) payment { return charge(key).with("X-Api-Key", "secret") }},
	"new route": {plain, onCharges(server.Route{MaxExecution: time.Hour}),
		func(key string) payment { return charge(key).to("/v1/charges.json") }},
	"scope header": {plain, onCharges(server.Route{ScopeHeaders: []string{"Stripe-Account"}}),
		func(key string) payment { return charge(key).with("Stripe-Account", "acct_1") }},
	"key source": {plain, onCharges(server.Route{KeyField: "/ref"}),
		func(key string) payment { return charge(key).with("Idempotency-Key", "other-"+key) }},
	"key in the query": {plain, onCharges(server.Route{KeyQuery: "requestId"}),
		func(key string) payment { return charge(key).to("/v1/charges?requestId=other-" + key) }},
	"several fields": {onCharges(server.Route{KeyField: "/ref"}), onCharges(server.Route{KeyFields: []string{"/ref", "/currency"}}), charge},
	"ignored field":  {plain, onCharges(server.Route{IgnoreFields: []string{"ref"}}), charge},
	"no fingerprint": {plain, onCharges(server.Route{NoFingerprint: true}), charge},
	"host": {plain, settings{"api-key", []server.Route{{Pattern: "POST shop.test/v1/charges"}}},
		func(key string) payment { return charge(key).to("http://shop.test/v1/charges") }},
}

var shortWindow = storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.HotWindow = time.Second })

func (f *fleet) awaitEvicted() {
	tool := f.Open()
	testenv.Await(f, func() bool {
		status, err := tool.Status(f.Context())
		return err == nil && status.Hot == 0
	})
}

func TestARetryReplaysAcrossAChangeAndItsRollback(t *testing.T) {
	t.Parallel()
	for name, c := range changes {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, shortWindow)
			before := f.start(c.before.rule, c.before.routes...)
			after := f.start(c.after.rule, c.after.routes...)
			require.Equal(t, "charge 1", before.pay(c.payment("a")))
			require.Equal(t, "charge 2", after.pay(c.payment("b")))
			check := func() {
				// A new instance has nothing in its cache.
				for _, i := range []*instance{before, after, f.start(c.before.rule, c.before.routes...)} {
					assert.Equal(t, "charge 1", i.pay(c.payment("a")))
					assert.Equal(t, "charge 2", i.pay(c.payment("b")))
					assert.Equal(t, "PAYLOAD_MISMATCH", i.pay(c.payment("a").of(`{"amount":51,"currency":"EUR","ref":"a"}`)))
				}
			}
			check()
			f.awaitEvicted()
			check()
			assert.EqualValues(t, 2, f.runs.Load())
		})
	}
}

func TestInstancesThatDifferRunADoubleClickOnce(t *testing.T) {
	t.Parallel()
	for name, c := range changes {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			before := f.start(c.before.rule, c.before.routes...)
			// With one runner, the two claims may also share a batch.
			beside := f.mount(before.runner, f.rules(c.after.rule).Main(), c.after.routes...)
			instances := []*instance{before, beside, f.start(c.after.rule, c.after.routes...)}
			const keys = 30
			var all sync.WaitGroup
			var answers [keys][3]string
			for key := range keys {
				for n, i := range instances {
					all.Go(func() { answers[key][n] = i.pay(c.payment(fmt.Sprint("k", key))) })
				}
			}
			all.Wait()
			assert.EqualValues(t, keys, f.runs.Load())
			for _, got := range answers {
				assert.Equal(t, [3]string{got[0], got[0], got[0]}, got)
			}
		})
	}
}

func TestAnEditThatChangesNoIDAddsNoScoping(t *testing.T) {
	f := newFleet(t)
	refunds := server.Route{Pattern: "POST /v1/refunds", ScopeHeaders: []string{"a", "B"}}
	f.start("api-key", server.Route{Pattern: "POST /v1/charges"}, refunds).pay(charge("a"))
	refunds.ScopeHeaders, refunds.Mode = []string{"b", "A"}, server.Optional
	f.start("API-Key:authorization", refunds, server.Route{Pattern: "post  /v1/charges", MaxExecution: time.Hour}).pay(charge("b"))
	assert.Len(t, f.scopings(), 1)
}

func TestAKeyThatOnlyEarlierSettingsFindIsReplayed(t *testing.T) {
	f := newFleet(t)
	require.Equal(t, "charge 1", f.start("api-key").pay(charge("a")))
	required := f.start("api-key", server.Route{Pattern: "POST /v1/charges", KeyHeader: "Request-Id"})
	optional := f.start("api-key", server.Route{Pattern: "POST /v1/charges", KeyHeader: "Request-Id", Mode: server.Optional})
	assert.Equal(t, "charge 1", required.pay(charge("a")))
	assert.Equal(t, "charge 1", optional.pay(charge("a")))
	assert.Equal(t, "MISSING_IDEMPOTENCY_KEY", required.pay(charge("new")))
	assert.Equal(t, "charge 2", optional.pay(charge("new")))
}

func TestTwoHostsKeepTheirEventsApart(t *testing.T) {
	f := newFleet(t)
	i := f.start("single", server.Route{Pattern: "POST a.shop.test/hook"}, server.Route{Pattern: "POST b.shop.test/hook"})
	assert.Equal(t, "charge 1", i.pay(charge("evt_1").to("http://a.shop.test/hook")))
	assert.Equal(t, "charge 2", i.pay(charge("evt_1").to("http://b.shop.test/hook")))
	assert.Equal(t, "charge 1", i.pay(charge("evt_1").to("http://A.shop.test:8443/hook")))
}

func TestARecordOfAReplacedWeakRuleBlocksAndIsNotShown(t *testing.T) {
	t.Parallel()
	for _, weak := range []string{"single", "header:X-Shop"} {
		t.Run(weak, func(t *testing.T) {
			f, p := newFleet(t), charge("a").with("X-Shop", "acme") // The name is the one that auth gives too.
			before := f.start(weak)
			require.Equal(t, "charge 1", before.pay(p))
			after := f.start("auth:/v1/me")
			assert.Equal(t, "CREDENTIAL_CHANGED", after.pay(p))
			assert.Equal(t, "charge 1", before.pay(p))

			fresh := p.with("Idempotency-Key", "b")
			assert.Equal(t, "charge 2", after.pay(fresh))
			assert.Equal(t, "charge 2", before.pay(fresh), "its own rule vouches for the caller")
			assert.Equal(t, "CREDENTIAL_CHANGED", f.start("header:X-Shop").pay(p.with("Idempotency-Key", "b").with("Authorization", "")),
				"a caller that only claims the name gets no replay of what auth protected")
		})
	}
}

func TestARerunKeepsTheIDOfItsDeadLetter(t *testing.T) {
	f, p := newFleet(t), charge("a").with("Stripe-Account", "acct_1")
	route := server.Route{Pattern: "POST /v1/charges", Reconciler: server.Rerun, RerunWindow: time.Hour}
	f.status.Store(http.StatusInternalServerError)
	before := f.start("api-key", route)
	before.pay(p)
	f.status.Store(0)
	route.ScopeHeaders = []string{"Stripe-Account"}
	assert.Equal(t, "charge 2", f.start("api-key", route).pay(p))
	assert.Equal(t, "charge 2", before.pay(p))
	assert.Equal(t, []store.ID{f.ids[0], f.ids[0]}, f.ids)
}

func TestARuleThatCannotBeReachedRefusesOnlyNewKeys(t *testing.T) {
	f := newFleet(t)
	f.start("auth:/v1/me").pay(charge("a"))
	after := f.start("api-key")
	require.Equal(t, "charge 2", after.pay(charge("b")))
	f.apiDown.Store(true)
	assert.Equal(t, "charge 2", after.pay(charge("b")))
	refusal := after.serve(charge("a"))
	assert.Equal(t, http.StatusServiceUnavailable, refusal.Code)
	assert.Contains(t, refusal.Body.String(), "tenant rule auth /id")
	f.apiDown.Store(false)
	assert.Equal(t, "charge 1", after.pay(charge("a")))
	assert.Equal(t, "charge 3", after.pay(charge("c").with("Authorization", "Bearer unknown-to-the-api")), "a rejection gives no id")
}

func TestAMistypedRuleStopsNoOtherInstance(t *testing.T) {
	f := newFleet(t)
	sound := f.start("api-key")
	assert.Equal(t, http.StatusNotFound, f.start("auth:/v1/em").serve(charge("a")).Code)
	assert.Equal(t, "charge 1", sound.pay(charge("a")))
	assert.Len(t, f.scopings(), 1)
}

func TestEachRuleIsAskedOnce(t *testing.T) {
	f := newFleet(t)
	f.start("auth:/v1/me").pay(charge("a"))
	f.start("auth:/v1/me", server.Route{Pattern: "POST /v1/refunds"}).pay(charge("b"))
	f.asked.Store(0)
	f.start("auth:/v1/me", server.Route{Pattern: "POST /v1/payouts"}).pay(charge("c"))
	assert.EqualValues(t, 1, f.asked.Load())
}

func inCode(*http.Request) (string, error) { return "acme", nil }

func TestCodeCannotBeEvaluatedElsewhere(t *testing.T) {
	f := newFleet(t)
	require.Equal(t, "charge 1", f.mount(f.Start(), inCode).pay(charge("a")))
	assert.Equal(t, "charge 1", f.mount(f.Start(), inCode, server.Route{Pattern: "POST /v1/charges", ScopeHeaders: []string{"Host"}}).pay(charge("a")))
	gateway := f.start("api-key")
	assert.Equal(t, "TENANT_UNAVAILABLE", gateway.pay(charge("a")))
	assert.ErrorContains(t, gateway.runner.Ready(), "a function in a Go program")

	require.NoError(t, f.Open().DropScoping(t.Context(), f.scopings()[0].Name))
}

func TestOneProgramMayMixCodeAndRules(t *testing.T) {
	f := newFleet(t)
	runner := f.Start()
	hooks, api := f.mount(runner, inCode), f.mount(runner, f.rules("api-key").Main())
	for n, i := range []*instance{hooks, api, hooks, api} {
		assert.Equal(t, fmt.Sprint("charge ", n+1), i.pay(charge(fmt.Sprint(n))))
	}
	assert.NoError(t, runner.Ready())
}

func TestDropping(t *testing.T) {
	f := newFleet(t)
	before := f.start("auth:/v1/me")
	f.status.Store(http.StatusInternalServerError)
	before.pay(charge("a"))
	f.status.Store(0)
	tool, name := f.Open(), f.scopings()[0].Name
	require.ErrorIs(t, tool.DropScoping(t.Context(), "none such"), store.ErrNotFound)
	require.ErrorIs(t, tool.DropScoping(t.Context(), name), store.ErrScopingInUse)
	after := f.start("api-key")
	assert.Equal(t, "OUTCOME_UNKNOWN", after.pay(charge("a")))

	_, err := tool.Resolve(t.Context(), f.ids[0], store.Resolution{Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "no charge"}, Force: true})
	require.NoError(t, err)
	require.NoError(t, tool.DropScoping(t.Context(), name))
	assert.Equal(t, "charge 2", after.pay(charge("b")))
	f.asked.Store(0)
	assert.Equal(t, "charge 3", after.pay(charge("c")))
	assert.Zero(t, f.asked.Load())

	assert.Equal(t, "charge 4", before.pay(charge("d")), "an instance that still has it adds it again")
	assert.Equal(t, "charge 4", after.pay(charge("d")))
}

func TestScopingsOutliveEtcd(t *testing.T) {
	f := newFleet(t, shortWindow)
	before := f.start("api-key")
	before.pay(charge("a"))
	f.awaitEvicted()
	f.Crash(before.runner)

	f.Env = storetest.NewEnv(t, storetest.WithArchive(f.Archive()))
	_, err := store.Reopen(t.Context(), f.Client(), f.Archive(), store.Config{}, store.ReopenOptions{})
	require.NoError(t, err)
	assert.Equal(t, "charge 1", f.start("auth:/v1/me").pay(charge("a")))
}
