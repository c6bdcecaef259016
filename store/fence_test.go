package store_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
)

// These tests force the interleavings of lost, delayed and late writes.

func TestRecordOutlivesItsLease(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	survivor, crashing := g.start(), g.start()
	crashing.begin(request("k"))
	owner := survivor.record("k").Owner
	waiter := survivor.async(request("k"), g.charge)
	survivor.awaitMetric("idem_waiters", 1)
	crashing.crash()
	_, err := g.etcd.Revoke(t.Context(), clientv3.LeaseID(owner))
	require.NoError(t, err)

	require.ErrorIs(t, (<-waiter).err, store.ErrInDoubt)
	assert.Zero(t, g.ran("k"))
	assert.Equal(t, "its owner was lost", survivor.record("k").Cause)
}

func TestDelayedWriteMissesTheNextAttempt(t *testing.T) {
	t.Parallel()
	// Each case returns a write about a first attempt that is still on its way, and
	// leaves the key free.
	for name, stray := range map[string]func(*rig, *node) *pb.TxnRequest{
		"finish": func(g *rig, n *node) *pb.TxnRequest {
			doomed := g.start()
			run, delayed := doomed.begin(request("k")), make(chan *pb.TxnRequest, 100)
			doomed.onTxn(puts("done/"), func(txn *pb.TxnRequest, _ func() error) error {
				delayed <- txn
				return errLost
			})
			run.verdict <- executed("stale")
			txn := receive(g, delayed)
			doomed.crash()
			n.lapse("k")
			require.NoError(g, n.resolve("k", noEffect))
			return txn
		},
		"release": func(g *rig, n *node) *pb.TxnRequest {
			delayed := n.delay(deletes("open/"))
			n.give(request("k"), noEffect)
			n.awaitFree("k")
			return receive(g, delayed)
		},
		"mark": func(g *rig, n *node) *pb.TxnRequest {
			run := n.begin(request("k"))
			delayed := n.delay(puts("unsettled/"))
			n.lapse("k")
			run.end(noEffect)
			n.awaitFree("k")
			return receive(g, delayed)
		},
		"verdict": func(g *rig, n *node) *pb.TxnRequest {
			n.give(request("k"), store.Verdict{})
			delayed := n.delay(deletes("unsettled/"))
			require.ErrorIs(g, n.resolve("k", noEffect), store.ErrUnavailable)
			require.NoError(g, n.resolve("k", noEffect))
			return receive(g, delayed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			n := g.start()
			txn := stray(g, n)
			next := n.begin(request("k"))
			finish := func() { next.end(executed("next")) }
			if name == "verdict" { // It is written where the next attempt is only once that is a dead letter too.
				next.end(store.Verdict{})
				finish = func() { require.NoError(t, n.resolve("k", executed("next"))) }
			}
			before := n.record("k")
			g.land(txn)
			require.Equal(t, before, n.record("k"))
			finish()
			assert.Equal(t, "next", n.pay("k"))
		})
	}
}

func TestStaleOwnerLeavesTheNextAttemptAlone(t *testing.T) {
	t.Parallel()
	for name, verdict := range map[string]store.Verdict{"finish": executed("stale"), "release": noEffect, "doubt": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			b, a := g.start(), g.start()
			stale := a.begin(request("k"))
			b.lapse("k")
			require.NoError(t, b.resolve("k", noEffect))
			next := b.begin(request("k"))
			before := b.record("k")

			stale.verdict <- verdict
			if name == "finish" {
				a.awaitMetric("idem_conflicts_total", 1)
				a.awaitLog("level=ERROR msg=\"conflict")
			} else {
				<-stale.answer
			}
			require.Equal(t, before, b.record("k"))
			next.end(executed("next"))
			a.awaitMetric("idem_open_attempts", 0)
			assert.Equal(t, "next", a.pay("k"))
		})
	}
}

func TestKnownSuccessSurvivesItsRivalsRelease(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	b, a := g.start(), g.start()
	stale := a.begin(request("k"))
	b.lapse("k")
	require.NoError(t, b.resolve("k", noEffect))
	rival := b.begin(request("k"))
	stale.verdict <- executed("charged")
	a.awaitMetric("idem_conflicts_total", 1)
	rival.end(noEffect)
	b.awaitState("k", store.Completed)
	assert.Equal(t, "charged", b.pay("k"))
}

func TestDeadLetterAcceptsItsOwnLateResult(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	run := n.begin(request("k"))
	n.lapse("k")
	require.NoError(t, run.ctx.Err(), "a lost lease does not cancel the work")
	require.NoError(t, run.end(executed("late")).err)
	assert.Equal(t, "late", n.pay("k"))
	assert.Equal(t, run.Fence, n.record("k").Fence)
	assert.Equal(t, "next#1", n.pay("next"), "the runner has a new lease")
}

func TestLateCallerGetsTheVerdictsResponse(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	run := n.begin(request("k"))
	n.lapse("k")
	require.NoError(t, n.resolve("k", executed("from the operator")))
	a := run.end(executed("its own"))
	assert.Equal(t, "from the operator", string(a.Response.Body))
	assert.True(t, a.Replayed)
	assert.Zero(t, n.metric("idem_conflicts_total"))
}

func TestLateSuccessClaimsItsFreedKey(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	run := n.begin(request("k"))
	n.lapse("k")
	require.NoError(t, n.resolve("k", noEffect))
	run.end(executed("late"))
	n.awaitState("k", store.Completed)
	assert.Equal(t, "late", n.pay("k"))
	assert.Equal(t, []store.LogKind{store.LogNoEffect, store.LogLate}, n.logKinds("k"))
}

func TestLateSuccessLooksInTheArchive(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	run := n.begin(request("k"))
	n.lapse("k")
	require.NoError(t, n.resolve("k", noEffect))
	assert.Equal(t, "k#1", n.pay("k"))
	g.awaitEvicted()

	run.end(executed("late"))
	n.awaitMetric("idem_open_attempts", 0)
	assert.Equal(t, "k#1", string(n.record("k").Response.Body))
	entries, err := n.Store().Log(t.Context(), idOf("k"))
	require.NoError(t, err)
	require.Len(t, entries, 2)
	assert.Equal(t, store.LogConflict, entries[1].Kind)
	assert.Equal(t, "late", string(entries[1].Attempt.Response.Body))
}

func TestLostReply(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"open/", "done/"} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			n := g.start()
			dropped := n.dropReply(puts(step))
			res, err := n.try("k")
			require.NoError(t, err)
			<-dropped
			assert.False(t, res.Replayed)
			assert.Equal(t, "k#1", n.pay("k"))
			assert.Equal(t, res.Fence, n.record("k").Fence)
			assert.Zero(t, g.count("open/")+g.count("log/"))
		})
	}
}

func TestStrayClaimCannotLand(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	delayed := n.delay(puts("open/"))
	n.give(request("k"), noEffect)
	n.awaitFree("k")
	g.land(receive(t, delayed))
	require.Zero(t, g.count("open/"), "nobody would ever run or free this claim")
}

func TestUnheardClaimIsFreedByItsOwner(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	var cutOff atomic.Bool
	n.onTxn(func(txn *pb.TxnRequest) bool { return cutOff.Load() || puts("open/")(txn) }, func(_ *pb.TxnRequest, send func() error) error {
		if !cutOff.Swap(true) {
			_ = send()
		}
		return errLost
	})
	_, err := n.try("k")
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.EqualValues(t, 1, g.count("open/"))

	n.hook.Store(nil)
	n.awaitFree("k")
	assert.Equal(t, "k#1", n.pay("k"))
	assert.Empty(t, n.logKinds("k"))
}

func TestKnownSuccessFinishesARivalInDoubt(t *testing.T) {
	t.Parallel()
	for window, want := range map[time.Duration]store.LogKind{0: store.LogConflict, time.Hour: store.LogLate} {
		g := newRig(t)
		n := g.start()
		req := request("k")
		req.RerunWindow = window
		stale := n.begin(req)
		n.lapse("k")
		if window == 0 {
			require.NoError(t, n.resolve("k", noEffect))
		}
		g.start().give(req, store.Verdict{})
		stale.end(executed("charged"))
		n.awaitState("k", store.Completed)
		assert.Equal(t, "charged", n.pay("k"))
		assert.Contains(t, n.logKinds("k"), want)
	}
}

func TestSuccessThatContradictsAVerdictIsAConflict(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	run := n.begin(request("k"))
	n.lapse("k")
	require.NoError(t, n.resolve("k", store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 402}}))
	run.end(executed("charged"))
	n.awaitMetric("idem_conflicts_total", 1)
	assert.Equal(t, store.Failed, n.record("k").State)
}

func TestRemoteSuccessSurvivesItsRivalsRelease(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	_, err := n.Claim(t.Context(), request("k"), "stale", time.Hour)
	require.NoError(t, err)
	n.lapse("k")
	require.NoError(t, n.resolve("k", noEffect))
	rival := n.begin(request("k"))
	_, err = n.Finish(t.Context(), idOf("k"), "stale", executed("charged"))
	require.ErrorIs(t, err, store.ErrClaimLost)
	rival.end(noEffect)
	n.awaitState("k", store.Completed)
	assert.Equal(t, "charged", n.pay("k"))
}

func TestRemoteClaimIsNotGrantedAfterAPause(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	other, paused := g.start(), g.start()
	landed, resume := make(chan struct{}), make(chan struct{})
	paused.onTxn(firstOnly(puts("open/")), func(_ *pb.TxnRequest, send func() error) error {
		defer func() { close(landed); <-resume }()
		return send()
	})
	claimed := make(chan error)
	go func() {
		_, err := paused.Claim(t.Context(), request("k"), "t", time.Second)
		claimed <- err
	}()
	<-landed
	other.awaitState("k", store.InDoubt)
	close(resume)
	require.Error(t, <-claimed)
}
