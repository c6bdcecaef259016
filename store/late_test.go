package store_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
)

func listenFor(d time.Duration) setting {
	return func(_ *store.Config, c *store.RunnerConfig) { c.ListenTime = d }
}

// beginOverdue returns work that is still running after its caller has been answered.
func (n *node) beginOverdue(req store.Request) *running {
	n.rig.Helper()
	run := n.begin(req)
	require.ErrorIs(n.rig, receive(n.rig, run.answer).err, store.ErrInDoubt)
	n.awaitState(req.Key, store.InDoubt)
	return run
}

func TestNoEffectIsNotBelievedWhileTheOwnerListens(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	const maxExecution = 2 * time.Second
	askedLate := make(chan struct{}, 100)
	n := g.start(listenFor(time.Hour), bank(false, func(r store.Record) (store.Verdict, error) {
		if r.Key == "slow" && time.Since(r.DoubtedAt) > 2*maxExecution {
			askedLate <- struct{}{}
		}
		return noEffect, nil
	}))
	slow := n.beginOverdue(reconciled("slow", maxExecution))
	assert.WithinDuration(t, time.Now().Add(time.Hour), slow.ListenUntil, patience)
	_, err := n.Store().Resolve(t.Context(), idOf("slow"), store.Resolution{Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "not there"}})
	require.ErrorIs(t, err, store.ErrTooEarly, "nor is an operator believed")

	// An attempt that has ended is not waited for.
	broken := n.beginOverdue(reconciled("broken", maxExecution))
	broken.verdict <- store.Verdict{}
	n.awaitFree("broken")

	// The second question shows that the first one's answer has been dealt with.
	receive(t, askedLate)
	receive(t, askedLate)
	require.Equal(t, store.InDoubt, n.record("slow").State)
	slow.verdict <- executed("late")
	n.awaitState("slow", store.Completed)
	assert.Equal(t, "late", n.pay("slow"))
}

func TestListeningIsBounded(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(listenFor(3*time.Second), bank(false, func(store.Record) (store.Verdict, error) { return noEffect, nil }))
	run := n.begin(reconciled("hung", 2*time.Second))
	n.awaitFree("hung")
	assert.True(t, time.Now().After(run.ListenUntil))
}

func TestLateErrorIsKeptForOperators(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	req := request("k")
	req.MaxExecution = 2 * time.Second
	n.beginOverdue(req).verdict <- store.Verdict{Reason: "answered 402", Response: store.Response{Status: 402}}
	g.await("the attempt's end", func() bool { return n.record("k").Listen == 0 })
	letter := n.record("k")
	assert.Equal(t, 402, letter.Status)
	assert.Equal(t, "the work outlasted its max execution, and answered 402", letter.Cause)
}

func TestShutdownLosesNothingToWorkThatIsOnlyListenedFor(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	req := request("k")
	req.MaxExecution = 2 * time.Second
	n.beginOverdue(req)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	require.NoError(t, n.Shutdown(ctx))
}

func TestLateAnswerOfARerunAttemptIsKept(t *testing.T) {
	t.Parallel()
	declined := store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 409}}
	for name, c := range map[string]struct {
		rerun store.Verdict
		want  store.LogKind
		state store.State
	}{
		"the rerun agreed":       {executed("first"), store.LogLate, store.Completed},
		"the rerun was declined": {declined, store.LogConflict, store.Failed},
		"the rerun is in doubt":  {store.Verdict{}, store.LogLate, store.Completed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			n := g.start()
			req := request("k")
			req.MaxExecution, req.RerunWindow = 2*time.Second, time.Hour
			first := n.beginOverdue(req)
			req.MaxExecution = time.Minute
			second := n.begin(req)
			assert.Equal(t, []bool{false, true}, []bool{first.Rerun, second.Rerun})
			require.NoError(t, second.end(c.rerun).err)

			first.verdict <- executed("first")
			n.awaitMetric("idem_open_attempts", 0)
			entries, err := n.Store().Log(t.Context(), idOf("k"))
			require.NoError(t, err)
			require.Len(t, entries, 2)
			assert.Equal(t, c.want, entries[1].Kind)
			assert.Equal(t, "first", string(entries[1].Attempt.Response.Body))
			assert.Equal(t, c.state, n.record("k").State)
		})
	}
}

func TestLateRerunAgreesWithTheFirstAttempt(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	req := request("k")
	req.MaxExecution, req.RerunWindow = 2*time.Second, time.Hour
	first, second := n.beginOverdue(req), n.beginOverdue(req)
	first.verdict <- executed("once")
	n.awaitState("k", store.Completed)
	second.verdict <- executed("once")
	n.awaitMetric("idem_open_attempts", 0)
	assert.Equal(t, []store.LogKind{store.LogRerun, store.LogLate, store.LogLate}, n.logKinds("k"))
}

func TestLateRemoteFinishGivesItsSlotBack(t *testing.T) {
	t.Parallel()
	for name, verdict := range map[string]store.Verdict{"in doubt": {}, "freed": noEffect, "finished": executed("found")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			n := g.start(func(_ *store.Config, c *store.RunnerConfig) { c.MaxOpenPerTenant = 1 })
			req := request("k")
			req.MaxExecution = 3 * time.Second
			_, err := n.Claim(t.Context(), req, "t", time.Hour)
			require.NoError(t, err)
			n.awaitState("k", store.InDoubt)
			if verdict.Outcome != store.Unknown {
				require.NoError(t, n.resolve("k", verdict))
			}
			_, err = n.Finish(t.Context(), idOf("k"), "t", executed("late"))
			require.NoError(t, err)
			_, err = n.Claim(t.Context(), request("next"), "t", time.Hour)
			require.NoError(t, err)
		})
	}
}

func TestSuccessWithNoTraceStopsNoEffectOnItsRoute(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	var asked atomic.Int64
	ledger := reconcilers(store.Reconciler{
		Name: "bank", Fences: true,
		Finds: func(_ context.Context, a store.Attempt) (bool, error) { return a.Key == "booked", nil },
		Ask: func(_ context.Context, r store.Record) (store.Verdict, error) {
			if r.Key == "held" {
				asked.Add(1)
			}
			return noEffect, nil
		},
	})
	on := func(route, key string) store.Request {
		req := reconciled(key, time.Minute)
		req.Route = route
		return req
	}
	elected := g.start(ledger)
	g.await("the election", func() bool { return g.count("elections/reconcile/bank") == 1 })
	n := g.start(ledger)
	n.give(on("good", "booked"), executed("with a row"))
	n.give(on("good", "declined"), store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 400}})
	n.give(on("bad", "unbooked"), executed("with no row"))
	n.awaitLog("left no trace")
	status, err := elected.Store().Status(t.Context())
	require.NoError(t, err)
	require.Len(t, status.Distrusted, 1)
	assert.Equal(t, "bad", status.Distrusted[0].Route)

	n.give(on("bad", "held"), store.Verdict{})
	n.give(on("good", "freed"), store.Verdict{})
	n.awaitFree("freed")
	g.await("a second question", func() bool { return asked.Load() > 1 })
	require.Equal(t, store.InDoubt, n.record("held").State)

	require.NoError(t, n.Store().ChangeSettings(t.Context(), store.SettingsChange{Trust: new("bad")}))
	n.awaitFree("held")
}
