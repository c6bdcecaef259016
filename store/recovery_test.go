package store_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
)

func reconciled(key string, maxExecution time.Duration) store.Request {
	req := request(key)
	req.Reconciler, req.MaxExecution = "bank", maxExecution
	return req
}

func bank(fences bool, ask func(store.Record) (store.Verdict, error)) setting {
	return reconcilers(store.Reconciler{Name: "bank", Fences: fences, Ask: func(_ context.Context, r store.Record) (store.Verdict, error) { return ask(r) }})
}

func TestReconcilerIsAskedUntilItKnows(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	g.start() // leads recovery, and has no reconciler
	var asked atomic.Int32
	n := g.start(bank(false, func(r store.Record) (store.Verdict, error) {
		assert.Equal(t, "k", r.Key)
		switch asked.Add(1) {
		case 1:
			return noEffect, errors.New("the bank is down")
		case 2:
			panic("a bug")
		}
		return executed("found"), nil
	}))
	n.give(reconciled("k", time.Hour), store.Verdict{})
	n.awaitState("k", store.Completed)
	assert.Equal(t, "found", n.pay("k"))
	entries, err := n.Store().Log(t.Context(), idOf("k"))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, "reconciler bank", entries[0].By)
}

// The reconciling process's clock is an hour ahead, so by the wall clock the
// attempt is long over. Its first "no effect" is also slow to come back.
func TestNoEffectCountsOnlyIfAskedAfterTheMaxExecution(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	const maxExecution = 2 * time.Second
	questions, answers := make(chan struct{}), make(chan store.Verdict)
	ask := bank(false, func(store.Record) (store.Verdict, error) {
		questions <- struct{}{}
		return <-answers, nil
	})
	g.start(ask, clockOff(time.Hour))
	g.await("the election", func() bool { return g.count("elections/reconcile/bank") == 1 })
	n := g.start(ask)
	n.give(reconciled("k", maxExecution), store.Verdict{})

	receive(t, questions)
	time.Sleep(maxExecution) // the passing of this time is what is under test
	answers <- noEffect
	select {
	case <-questions:
	case <-time.After(10 * maxExecution):
	}
	require.Equal(t, store.InDoubt, n.record("k").State)
	answers <- noEffect
	n.awaitFree("k")
	assert.Equal(t, "k#1", n.pay("k"))
}

func TestFencingReconcilerIsBelievedAtOnce(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(bank(true, func(store.Record) (store.Verdict, error) { return noEffect, nil }))
	n.give(reconciled("k", time.Hour), store.Verdict{})
	n.awaitFree("k")
	assert.Equal(t, []store.LogKind{store.LogNoEffect}, n.logKinds("k"))
}

func TestReconcileRate(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	asked := make(chan time.Time, 100)
	before := time.Now()
	n := g.start(func(_ *store.Config, c *store.RunnerConfig) { c.ReconcileRate = 5 },
		bank(true, func(store.Record) (store.Verdict, error) { asked <- time.Now(); return noEffect, nil }))
	for i := range 6 {
		n.give(reconciled(fmt.Sprint(i), time.Hour), store.Verdict{})
	}
	for range 5 {
		receive(t, asked)
	}
	assert.GreaterOrEqual(t, receive(t, asked).Sub(before), time.Second)
}

func TestOperatorsNoEffectGoesThroughAFencingReconciler(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	pending := g.start(bank(true, func(store.Record) (store.Verdict, error) { return store.Verdict{}, nil }))
	pending.give(reconciled("k", time.Hour), store.Verdict{})
	resolve := func(v *store.Verdict) error {
		var cfg store.Config
		if v != nil {
			bank(true, func(store.Record) (store.Verdict, error) { return *v, nil })(&cfg, nil)
		}
		tool, err := store.Open(t.Context(), g.etcd, g.cold(), cfg)
		require.NoError(t, err)
		_, err = tool.Resolve(t.Context(), idOf("k"), store.Resolution{Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "looked"}, Force: true})
		return err
	}
	require.ErrorIs(t, resolve(nil), store.ErrNeedsReconciler)
	require.ErrorContains(t, resolve(new(executed("committed"))), "answers: executed")
	require.Equal(t, store.InDoubt, pending.record("k").State)
	require.NoError(t, resolve(&noEffect))
}

func TestResolve(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	resolve := func(res store.Resolution) error {
		_, err := n.Store().Resolve(t.Context(), idOf("k"), res)
		return err
	}
	free := store.Verdict{Outcome: store.NoEffect, Reason: "not at the bank"}
	require.ErrorIs(t, resolve(store.Resolution{Verdict: free}), store.ErrNotFound)
	run := n.begin(request("k"))
	require.ErrorIs(t, resolve(store.Resolution{Verdict: free, Force: true}), store.ErrNotInDoubt)
	run.end(store.Verdict{Reason: "status 502", Response: store.Response{Status: 502, Body: []byte("bad gateway")}})
	assert.Equal(t, "bad gateway", string(n.record("k").Response.Body))

	require.ErrorIs(t, resolve(store.Resolution{Verdict: noEffect, Force: true}), store.ErrInvalid)
	require.ErrorIs(t, resolve(store.Resolution{Verdict: store.Verdict{Reason: "no idea"}}), store.ErrInvalid)
	require.ErrorIs(t, resolve(store.Resolution{Verdict: free}), store.ErrTooEarly)
	require.ErrorIs(t, resolve(store.Resolution{Verdict: free, AskedAt: time.Now()}), store.ErrTooEarly)
	require.ErrorIs(t, resolve(store.Resolution{Verdict: free, Force: true, Fence: run.Fence + 1}), store.ErrNotInDoubt)
	require.NoError(t, resolve(store.Resolution{Verdict: free, Force: true, DryRun: true}))
	require.Equal(t, store.InDoubt, n.record("k").State)

	require.NoError(t, resolve(store.Resolution{Verdict: free, By: "on-call", Force: true, Fence: run.Fence}))
	entries, err := n.Store().FindLog(t.Context(), "k")
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, []any{"on-call", "not at the bank", run.Fence, "status 502"},
		[]any{entries[0].By, entries[0].Reason, entries[0].Attempt.Fence, entries[0].Attempt.Cause})
	assert.Equal(t, "k#1", n.pay("k"))
}

func TestOnlyAnOperatorClosesADeadLetter(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(retention(time.Second))
	n.give(request("k"), store.Verdict{})
	n.pay("later")
	g.await("the retention to pass", func() bool { return n.record("later").Key == "" })
	require.True(t, new(n.record("k")).IsDeadLetter())

	_, err := n.Store().Resolve(t.Context(), idOf("k"), store.Resolution{Close: true, Verdict: store.Verdict{Reason: "nobody can tell"}})
	require.NoError(t, err)
	g.await("only a receipt", func() bool { return errors.Is(n.record("k").ResponseErr, store.ErrResponseExpired) })
	assert.Zero(t, n.metric("idem_dead_letters"))
	_, err = n.try("k")
	require.ErrorIs(t, err, store.ErrInDoubt)
	require.ErrorIs(t, n.resolve("k", noEffect), store.ErrNotInDoubt)
	assert.Equal(t, []store.LogKind{store.LogClosed}, n.logKinds("k"))
}

func TestRerun(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, later, earlier := g.start(), g.start(clockOff(time.Hour)), g.start(clockOff(-time.Hour))
	req := request("k")
	req.RerunWindow = time.Hour
	first := n.give(req, store.Verdict{})
	window := n.record("k").RerunUntil

	other := req
	other.Fingerprint[0]++
	_, err := n.Do(t.Context(), other, g.charge)
	require.ErrorIs(t, err, store.ErrMismatch)

	// A rerun that did nothing says nothing about the first attempt.
	second, err := n.Do(t.Context(), req, func(context.Context) store.Verdict { return noEffect })
	require.ErrorIs(t, err, store.ErrInDoubt)
	assert.Equal(t, store.Unknown, second.Outcome)
	assert.Greater(t, second.Fence, first.Fence)
	assert.Equal(t, store.InDoubt, n.record("k").State)
	assert.Equal(t, window, n.record("k").RerunUntil)

	for _, outside := range []*node{later, earlier} {
		_, err = outside.Do(t.Context(), req, g.charge)
		require.ErrorIs(t, err, store.ErrInDoubt)
	}
	_, err = n.try("k")
	require.ErrorIs(t, err, store.ErrInDoubt, "its route no longer reruns")

	assert.False(t, n.give(req, executed("deduplicated")).Replayed)
	assert.Equal(t, "deduplicated", later.pay("k"))
	assert.Equal(t, []store.LogKind{store.LogRerun, store.LogRerun}, n.logKinds("k"))
}

func TestRemoteClaim(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	granting, other := g.start(), g.start()
	ctx, id, req := t.Context(), idOf("k"), request("k")
	req.Wait = 0
	claim, err := granting.Claim(ctx, req, "mine", time.Minute)
	require.NoError(t, err)
	require.Equal(t, store.Processing, claim.State)
	granting.stop()

	again, err := other.Claim(ctx, req, "mine", time.Minute)
	require.NoError(t, err)
	assert.Equal(t, claim, again)
	_, err = other.Claim(ctx, req, "theirs", time.Hour)
	require.ErrorIs(t, err, store.ErrInFlight)
	require.NoError(t, other.Heartbeat(ctx, id, "mine"))
	require.ErrorIs(t, other.Heartbeat(ctx, id, "theirs"), store.ErrClaimLost)
	for _, v := range []store.Verdict{executed("theirs"), noEffect, {}} {
		_, err = other.Finish(ctx, id, "theirs", v)
		require.ErrorIs(t, err, store.ErrClaimLost)
	}
	for _, body := range []string{"first", "first", "changed"} {
		res, err := other.Finish(ctx, id, "mine", executed(body))
		require.NoError(t, err)
		assert.Equal(t, "first", string(res.Response.Body))
	}
	replay, err := other.Claim(ctx, req, "mine", time.Minute)
	require.NoError(t, err)
	assert.True(t, replay.Replayed)

	_, err = other.Claim(ctx, request("freed"), "mine", time.Minute)
	require.NoError(t, err)
	for range 2 {
		_, err = other.Finish(ctx, idOf("freed"), "mine", noEffect)
		require.NoError(t, err)
	}
	g.await("every claim's lease to end", func() bool { return g.count("owners/") == 1 })
}

func TestRemoteClaimLapses(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(func(_ *store.Config, c *store.RunnerConfig) { c.MaxOpenPerTenant = 2 })
	ctx, overdue := t.Context(), request("overdue")
	overdue.MaxExecution = 3 * time.Second
	_, err := n.Claim(ctx, overdue, "t", time.Hour)
	require.NoError(t, err)
	_, err = n.Claim(ctx, request("silent"), "t", 3*time.Second)
	require.NoError(t, err)
	_, err = n.Claim(ctx, request("third"), "t", time.Hour)
	require.ErrorIs(t, err, store.ErrOverloaded)

	for _, key := range []string{"overdue", "silent"} {
		n.awaitState(key, store.InDoubt)
		require.ErrorIs(t, n.Heartbeat(ctx, idOf(key), "t"), store.ErrClaimLost)
		_, err = n.Claim(ctx, request(key), "t", time.Hour)
		require.ErrorIs(t, err, store.ErrInDoubt)
	}
	g.await("a free slot", func() bool { _, err := n.Claim(ctx, request("third"), "t", time.Hour); return err == nil })

	// A late success counts, also after a verdict has freed its key.
	require.NoError(t, n.resolve("silent", noEffect))
	for _, key := range []string{"overdue", "silent"} {
		_, err = n.Finish(ctx, idOf(key), "t", executed("late"))
		require.NoError(t, err)
		assert.Equal(t, "late", n.pay(key))
	}
}

func TestRecoveryPassesToAnotherProcess(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	leader := g.start()
	g.await("the elections", func() bool { return g.count("elections/") == electedJobs })
	n := g.start(shortWindow)
	leader.begin(request("k"))
	leader.crash()
	_, err := g.etcd.Revoke(t.Context(), clientv3.LeaseID(n.record("k").Owner))
	require.NoError(t, err)
	n.awaitState("k", store.InDoubt)
	n.pay("other")
	g.awaitEvicted()
}
