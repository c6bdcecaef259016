package contract

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest/testenv"
)

var behaviours = []struct {
	name  string
	check func(*rig)
	// local tells that it holds only where the instance runs the work.
	local bool
}{
	{name: "duplicates run once", check: duplicatesRunOnce},
	{name: "a decline replays", check: declineReplays},
	{name: "a wait runs out", check: waitRunsOut},
	{name: "a mismatch never waits", check: mismatchNeverWaits},
	{name: "scopes are separate", check: scopesAreSeparate},
	{name: "a passing refusal frees the key", check: refusalFreesTheKey},
	{name: "an error is a dead letter until a verdict", check: errorIsADeadLetter},
	{name: "a late success is stored", check: lateSuccessIsStored},
	{name: "nothing starts without the store", check: nothingStartsWithoutTheStore},
	{name: "the answer survives the store's outage", check: answerSurvivesAnOutage, local: true},
	{name: "a crash is a dead letter", check: crashIsADeadLetter, local: true},
}

func duplicatesRunOnce(r *rig) {
	g := newGate(r.T)
	setup := Setup{Work: g.before(r.ending(Paid)), Wait: patience}
	a, b := r.start(setup), r.start(setup)
	var replies []func() Reply
	for range 25 {
		replies = append(replies, a.begin(payment), b.begin(payment))
	}
	testenv.Await(r.T, func() bool { return a.waiters()+b.waiters() == 49 })
	g.open()

	counts, paid := map[Reply]int{}, Answer{Paid, "run-1"}
	for _, reply := range replies {
		counts[reply()]++
	}
	assert.Equal(r, map[Reply]int{{Answer: paid}: 1, {Answer: paid, Replayed: true}: 49}, counts)
	r.requireRuns(1)
}

func declineReplays(r *rig) {
	setup := Setup{Work: r.ending(Declined, Paid)}
	a, b := r.start(setup), r.start(setup)
	first := a.call(payment)
	require.Equal(r, Reply{Answer: Answer{Declined, "run-1"}}, first)
	// With no wait, the other instance replays only what was stored before the reply.
	b.requireReplay(first.Answer)
	a.requireReplay(first.Answer)
	r.requireRuns(1)
}

func waitRunsOut(r *rig) {
	g := newGate(r.T)
	in := r.start(Setup{Work: g.before(r.ending(Paid)), Wait: shortExecution / 10})
	first := in.hold(g)
	in.requireCode(payment, protocol.InFlight)
	g.open()
	in.requireReplay(first().Answer)
	r.requireRuns(1)
}

func mismatchNeverWaits(r *rig) {
	g := newGate(r.T)
	in := r.start(Setup{Work: g.before(r.ending(Paid)), Wait: 2 * patience})
	changed := payment
	changed.Amount++
	first := in.hold(g)
	running := in.requireCode(changed, protocol.PayloadMismatch)
	assert.Contains(r, running.Detail, "is still running")
	assert.NotContains(r, running.Detail, "new key")
	g.open()
	paid := first()
	assert.Contains(r, in.requireCode(changed, protocol.PayloadMismatch).Detail, "has finished")
	in.requireReplay(paid.Answer)
	r.requireRuns(1)
}

func scopesAreSeparate(r *rig) {
	in := r.start(Setup{Work: r.ending(Paid)})
	first := in.call(payment)
	otherTenant, otherOperation, otherKey := payment, payment, payment
	otherTenant.Tenant, otherOperation.Operation, otherKey.Key = "globex", "refunds", "K"
	for _, c := range []Call{otherTenant, otherOperation, otherKey} {
		got := in.call(c)
		assert.Equal(r, Paid, got.Ending, "%+v", c)
		assert.NotEqual(r, first.Receipt, got.Receipt, "%+v", c)
	}
	in.requireReplay(first.Answer)
	r.requireRuns(4)
}

func refusalFreesTheKey(r *rig) {
	in := r.start(Setup{Work: r.ending(TurnedAway, Paid)})
	require.Equal(r, Reply{Answer: Answer{TurnedAway, "run-1"}}, in.call(payment))
	retry := in.call(payment)
	require.Equal(r, Reply{Answer: Answer{Paid, "run-2"}}, retry)
	in.requireReplay(retry.Answer)
}

func errorIsADeadLetter(r *rig) {
	in := r.start(Setup{Work: r.ending(Errored, Paid)})
	require.Equal(r, Reply{Answer: Answer{Errored, "run-1"}}, in.call(payment))
	in.requireCode(payment, protocol.OutcomeUnknown)
	changed := payment
	changed.Amount++
	advice := in.requireCode(changed, protocol.PayloadMismatch).Detail
	assert.Contains(r, advice, "may have run")
	assert.NotContains(r, advice, "new key")
	r.requireRuns(1)

	_, err := in.runner.Store().Resolve(r.Context(), in.await(store.InDoubt), store.Resolution{
		Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "not at the bank"}, Force: true,
	})
	require.NoError(r, err)
	assert.Equal(r, Reply{Answer: Answer{Paid, "run-2"}}, in.call(payment))
}

func lateSuccessIsStored(r *rig) {
	g := newGate(r.T)
	in := r.start(Setup{Work: g.before(r.ending(Paid)), MaxExecution: shortExecution})
	first := in.hold(g)
	if r.front.Remote {
		defer first() // it is the work's caller, so it returns only with the work
	} else {
		require.Equal(r, protocol.OutcomeUnknown, first().Code)
	}
	in.await(store.InDoubt)
	in.requireCode(payment, protocol.OutcomeUnknown)
	g.open()
	in.await(store.Completed)
	in.requireReplay(Answer{Paid, "run-1"})
	r.requireRuns(1)
}

func nothingStartsWithoutTheStore(r *rig) {
	in := r.start(Setup{Work: r.ending(Paid)})
	r.env.StopEtcd()
	assert.NotContains(r, in.requireCode(payment, protocol.StoreUnavailable).Detail, "etcd")
	r.requireRuns(0)
}

func answerSurvivesAnOutage(r *rig) {
	g := newGate(r.T)
	setup := Setup{Work: g.before(r.ending(Paid))}
	in := r.start(setup)
	first := in.hold(g)
	r.env.StopEtcd()
	g.open()
	paid := first()
	require.Equal(r, Reply{Answer: Answer{Paid, "run-1"}}, paid)

	r.env.StartEtcd()
	in.await(store.Completed)
	r.start(setup).requireReplay(paid.Answer)
	r.requireRuns(1)
}

func crashIsADeadLetter(r *rig) {
	g := newGate(r.T)
	setup := Setup{Work: g.before(r.ending(Paid)), Wait: patience}
	survivor, doomed := r.start(setup), r.start(setup)
	first := doomed.hold(g)
	r.env.Crash(doomed.runner)
	g.open()
	survivor.requireCode(payment, protocol.OutcomeUnknown)
	first()
	r.requireRuns(1)
}
