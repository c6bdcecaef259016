//go:build unix

package faults

import (
	"context"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/overlay"
)

const (
	runVar, seedVar = "IDEM_FAULTS", "IDEM_FAULTS_SEED"
	// shownKeys is how many histories are printed for each kind of violation.
	shownKeys = 3
)

// run is the size of a run. It lasts until it has had every fault, and these many
// faults and requests. A request is a try to pay or cancel: neither the calls of flows nor the
// final sweep count.
type run struct {
	keysPerSecond float64
	// revisits is how often a client comes back to a key that it has paid or given up on.
	revisits         int
	faults, requests int64
}

// One core carries about 40 fresh keys a second through three regions and their faults.
var runs = map[string]run{
	"short": {keysPerSecond: 40, revisits: 3, requests: 5000},
	"long":  {keysPerSecond: 40, revisits: 8, faults: 500, requests: 500_000},
}

// chosenRun skips the test unless a run was asked for.
func chosenRun(t *testing.T) (size run, seed uint64) {
	name := os.Getenv(runVar)
	if name == "" {
		t.Skip("set " + runVar + "=short or " + runVar + "=long to run real processes")
	}
	require.Contains(t, runs, name, runVar)
	seed = uint64(rand.Uint32())
	if text := os.Getenv(seedVar); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		require.NoError(t, err, seedVar)
	}
	t.Logf("replay with %s=%s %s=%d", runVar, name, seedVar, seed)
	return runs[name], seed
}

func TestFaults(t *testing.T) {
	size, seed := chosenRun(t)
	w := newWorld(t, layout{patches: skewedClock, flags: hurried, delay: 2 * time.Millisecond})
	l := newLoad(t, w, seed, unreliable)
	began, stop := now(), l.start(t, size)
	flows, closeShop := startCheckouts(t, l)

	var injected, roundsDone atomic.Int64
	var lanes sync.WaitGroup
	lane := func(name string, faults []fault, seed uint64, rest func(testing.TB)) {
		parent := t
		lanes.Go(func() {
			t.Run(name, func(t *testing.T) {
				count := 0
				for f, random := range deal(faults, seed) {
					t.Logf("%.1f s, %d faults, %d requests, %.0f keys/s: %s", now().Seconds(), injected.Load(), l.requests.Load(), l.pace.Limit(), f.name)
					f.inject(t, w, random)
					rest(t)
					injected.Add(1)
					if count++; count == len(faults) {
						roundsDone.Add(1)
					}
					if parent.Failed() || roundsDone.Load() == 2 && injected.Load() >= size.faults && l.requests.Load() >= size.requests {
						return
					}
				}
			})
		})
	}
	// The rests let claims start again, so that the next fault has something to hit.
	lane("outages", outages, seed, func(t testing.TB) { w.awaitQuorum(t); time.Sleep(1500 * time.Millisecond) })
	lane("nuisances", nuisances, seed+1, func(testing.TB) { time.Sleep(700 * time.Millisecond) })
	lanes.Wait()
	stop()
	closeShop()
	require.EqualValues(t, 2, roundsDone.Load(), "both lanes must run")
	requests, ended := l.requests.Load(), now()
	l.checkVariety(t)

	finished := flows.judge(t)
	status := settleAndJudge(t, w, l)
	assert.Positive(t, status.Archive.Horizon, "records were evicted")
	assert.Subset(t, rulesOf(status.Scopings), []string{"single", "api-key:Authorization", "auth"}, "the store's tenant rules")

	all := l.census(paths...)
	t.Logf("seed %d: %d faults and %d requests in %.0f s, and %d more requests in %.0f s of checks", seed,
		injected.Load(), requests, (ended - began).Seconds(), l.requests.Load()-requests, (now() - ended).Seconds())
	t.Logf("%d keys, %d of them through the key API; %d cancels won and %d lost", all.keys, l.census(keyAPIPath).keys, all.cancelsWon, all.cancelsLost)
	t.Logf("%d flows finished of %d placed, with %d resumptions", finished, flows.placed, flows.resumed.Load())
	t.Logf("%d changes of scoping, among %d in the store; %d keys replayed under other routes and %d under another tenant rule; %d answers of a twin",
		w.rescopings, len(status.Scopings), l.census(ledgerPath, payoutPath).acrossRoutes, l.census(payoutPath).acrossRules, all.outcomes[twin])
}

func rulesOf(stored []record.Scoping) (rules []string) {
	for _, s := range stored {
		rules = append(rules, s.Rule)
	}
	return rules
}

// settleAndJudge applies every check to a world whose faults and load have ended.
func settleAndJudge(t *testing.T, w *world, l *load) (status store.Status) {
	s := w.open(t, 0)
	// This comes before the sweep, since no retry may be needed to settle a key.
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		status, err = s.Status(context.Background())
		require.NoError(c, err)
		assert.Zero(c, status.Processing, "keys left PROCESSING")
		assert.Zero(c, status.DeadLetters, "dead letters left unsettled")
	}, patience, 10*poll)
	l.sweep(t)

	charges := w.charges(t)
	for kind, keys := range judge(l.calls, charges) {
		t.Errorf("%s: %d keys", kind, len(keys))
		for _, key := range keys[:min(len(keys), shownKeys)] {
			t.Logf("%s:\n%s", key, describe(l.calls[key], charges[key]))
		}
	}
	assert.Equal(t, len(l.payments), len(charges)+l.census(paths...).cancelsWon, "each key is charged or cancelled")
	assert.Zero(t, pgtest.Value[int](t, w.ledgerURL, "SELECT count(*) FROM charges c WHERE (SELECT count(*) FROM entries WHERE charge = c.id) <> 2"))
	for _, in := range w.instances {
		in.checkSurvived(t)
	}
	return status
}

// charges reads the books of the bank and of the ledger.
func (w *world) charges(t testing.TB) map[string][]charge {
	all := w.bank.charges()
	conn, err := pgx.Connect(t.Context(), w.ledgerURL)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	rows, err := conn.Query(t.Context(), "SELECT customer, id, amount FROM charges")
	require.NoError(t, err)
	// The ledger doesn't say when, so any time will do.
	key, c := "", charge{to: now()}
	_, err = pgx.ForEachRow(rows, []any{&key, &c.id, &c.amount}, func() error {
		all[key] = append(all[key], c)
		return nil
	})
	require.NoError(t, err)
	return all
}

// The suite must be able to fail.
func TestMutantsChargeTwice(t *testing.T) {
	size, seed := chosenRun(t)
	for name, patches := range map[string][]overlay.Patch{"no compare": claimWithoutCompare, "leased record": recordOnTheLease} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, layout{patches: patches, flags: hurried})
			l := newLoad(t, w, seed, reliable)
			stop := l.start(t, size)
			testenv.Await(t, func() bool {
				time.Sleep(time.Second)
				for _, charges := range w.bank.charges() {
					if len(charges) > 1 {
						return true
					}
				}
				w.killAndRestart(t, w.instances[stateless], leaseTTL)
				return false
			}, "a double charge")

			stop()
			violations := judge(l.calls, w.charges(t))
			t.Logf("%d of %d keys were charged twice", len(violations[doubleCharge]), len(l.payments))
			require.NotEmpty(t, violations[doubleCharge])
			assert.Subset(t, violations[notLinearizable], violations[doubleCharge])
		})
	}
}

func TestRollingRestartLeavesNoDeadLetter(t *testing.T) {
	size, seed := chosenRun(t)
	w := newWorld(t, layout{flags: []string{"--hot-window", "1s"}, delay: 2 * time.Millisecond})
	l := newLoad(t, w, seed, reliable)
	stop := l.start(t, size)
	for _, in := range w.instances {
		target := l.tally(answered) + int(size.keysPerSecond)
		testenv.Await(t, func() bool { return l.tally(answered) >= target }, "payments")
		require.Zero(t, in.drain(t), "exit code")
		in.start(t)
	}
	stop()
	settleAndJudge(t, w, l)

	// Reconcilers would have settled a dead letter by now, but its log would remain.
	assert.Zero(t, l.tally(inDoubt))
	s := w.open(t, 0)
	for _, p := range l.payments {
		entries, err := s.FindLog(t.Context(), p.key)
		require.NoError(t, err)
		require.Empty(t, entries, p.key)
	}
}

// The member that the stateless instance uses is cut off at some point, and still answers it.
func TestStatelessInstanceLeavesACutOffMember(t *testing.T) {
	_, seed := chosenRun(t)
	w := newWorld(t, layout{})
	l := newLoad(t, w, seed, nil)
	for region, name := range regionNames {
		w.isolate(region)
		p := payment{key: "without-" + name, path: ledgerPath}
		testenv.Await(t, func() bool { return l.send(w.instances[stateless], p, 1, requestTimeout).outcome.final() }, "a payment without "+name)
		w.heal()
		w.awaitQuorum(t)
	}
	assert.Empty(t, judge(l.calls, w.charges(t)))
}

// archived pays at one instance, and returns once only the archive and its replicas have the keys.
func archived(t testing.TB, w *world, l *load, payments ...payment) {
	for _, p := range payments {
		testenv.Await(t, func() bool { return l.send(w.instances[0], p, 1, requestTimeout).outcome.final() }, "a payment")
	}
	for _, client := range w.clients {
		testenv.Await(t, func() bool {
			resp, err := client.Get(t.Context(), store.Prefix(store.DefaultNamespace)+"done/", clientv3.WithPrefix(), clientv3.WithCountOnly())
			return err == nil && resp.Count == 0
		}, "eviction")
	}
	for _, replica := range w.postgres[1:] {
		replica.CatchUp(t)
	}
}

func TestArchivedKeyReplaysInsideItsRegion(t *testing.T) {
	_, seed := chosenRun(t)
	w := newWorld(t, layout{flags: hurried})
	l := newLoad(t, w, seed, nil)
	p := payment{key: "old", path: ledgerPath}
	archived(t, w, l, p)

	w.stall(func(_, _ int) bool { return true })
	w.postgres[0].Kill(t)
	for _, in := range w.instances[1:regions] {
		// Neither has seen the key, so no cache can answer.
		testenv.Await(t, func() bool { return l.send(in, p, 1, requestTimeout).outcome == replayed }, "a replay in "+in.name)
		assert.Equal(t, refused, l.send(in, payment{key: "new", path: bankPath}, 1, requestTimeout).outcome)
		assert.False(t, in.answers("/quorumz"))
	}
	assert.Empty(t, judge(l.calls, w.charges(t)))
	assert.Empty(t, w.bank.charges())
}
