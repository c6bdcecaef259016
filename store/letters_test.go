package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

// doubt makes count dead letters of a tenant, as far as the store takes them.
func (n *node) doubt(tenant string, count int, v store.Verdict) error {
	var calls errgroup.Group
	calls.SetLimit(100)
	for i := range count {
		calls.Go(func() error {
			req := request(fmt.Sprint("letter ", i))
			req.Tenant = tenant
			_, err := n.Do(n.rig.Context(), req, func(context.Context) store.Verdict { return v })
			return err
		})
	}
	return calls.Wait()
}

func (n *node) waiting(key string) store.Waiting {
	waiting, err := n.Store().Waiting(n.rig.Context(), idOf(key))
	require.NoError(n.rig, err)
	return waiting
}

// reads returns the ranges that etcd is asked for while do runs, through a store that runs no jobs.
func (g *rig) reads(do func(*store.Store)) (ranges []*pb.RangeRequest) {
	tool := g.start()
	tool.stop()
	seen := make(chan *pb.RangeRequest, 10000)
	hook := func(req any, send func() error) error {
		if get, ok := req.(*pb.RangeRequest); ok {
			seen <- get
		} else if txn, ok := req.(*pb.TxnRequest); ok {
			hasOp(txn, func(op *pb.RequestOp) bool { seen <- op.GetRequestRange(); return false })
		}
		return send()
	}
	tool.hook.Store(&hook)
	do(tool.Store())
	for len(seen) > 0 {
		ranges = append(ranges, <-seen)
	}
	return ranges
}

func loadsValues(get *pb.RangeRequest, under string) bool {
	return bytes.HasPrefix(get.GetKey(), []byte(prefix+under)) && !get.CountOnly && (!get.KeysOnly || get.MinModRevision != 0)
}

func TestManyDeadLettersAreNotRead(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.give(request("oldest"), store.Verdict{Reason: "rare"})
	require.NoError(t, n.doubt("shop", 2100, store.Verdict{Reason: "common"}))
	page := func(s *store.Store, cause string) store.DeadLetters {
		sum, err := s.DeadLetters(t.Context(), cause)
		require.NoError(t, err)
		return sum
	}
	g.await("the census", func() bool {
		resp, err := g.etcd.Get(t.Context(), prefix+"census")
		return err == nil && len(resp.Kvs) == 1 && bytes.Contains(resp.Kvs[0].Value, []byte(`"count":2101`))
	})
	for _, get := range g.reads(func(s *store.Store) {
		status, err := s.Status(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 2101, status.DeadLetters)
		all, rare := page(s, ""), page(s, "rare")
		require.Len(t, all.Oldest, 200)
		assert.Equal(t, []any{2101, "oldest", "common", 2101}, []any{all.Total, all.Oldest[0].Key, all.ByCause[0].Name, all.ByAge[0].Count})
		assert.Equal(t, []int{1, 1}, []int{rare.Matching, len(rare.Oldest)})
	}) {
		assert.False(t, loadsValues(get, "unsettled/") && get.RangeEnd != nil, "%v", get)
	}
	assert.EqualValues(t, 2101, n.metric("idem_dead_letters"))
	assert.Zero(t, g.count("open/"), "the marker reads these after each call of the key API")

	running, listed := n.begin(request("running")), map[store.ID]int{}
	for r, err := range n.Store().List(t.Context(), store.Filter{OpenOnly: true}) {
		require.NoError(t, err)
		listed[r.ID]++
	}
	assert.Len(t, listed, 2102)
	assert.Equal(t, 1, listed[running.ID])

	require.NoError(t, n.resolve("oldest", noEffect))
	g.await("the census to follow", func() bool { return page(n.Store(), "").Total == 2100 })
}

func TestStatusReadsNoResponses(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t)
	n := g.start()
	for i := range 5 {
		n.give(request(fmt.Sprint(i)), executed(strings.Repeat("x", 400_000)))
	}
	g.awaitCopied("4")
	for _, get := range g.reads(func(s *store.Store) {
		status, err := s.Status(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 5, status.Hot)
		for _, err := range s.List(t.Context(), store.Filter{Limit: 1}) {
			require.NoError(t, err)
		}
	}) {
		assert.False(t, loadsValues(get, "done/"), "%v", get)
	}
}

func TestDeadLettersOutliveEtcd(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"sqlite", "postgres"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			if engine == "postgres" {
				db, err := archive.OpenPostgres(pgtest.Start(t).NewDatabase(t), store.DefaultNamespace)
				require.NoError(t, err)
				t.Cleanup(func() { _ = db.Close() })
				g.archive.use(db)
				g.archive.Upkeep, g.archive.Details = db, db
			}
			n := g.start(retention(time.Second))
			rerun := request("rerun")
			rerun.RerunWindow = time.Hour
			for _, req := range []store.Request{request("open"), request("freed"), request("ran"), request("again"), rerun} {
				n.give(req, store.Verdict{Reason: "status 502"})
			}
			n.pay("first")
			g.await("the dead letters to pass the retention", func() bool { return n.record("first").Key == "" })
			require.NoError(t, errors.Join(n.resolve("freed", noEffect), n.resolve("again", noEffect), n.resolve("ran", executed("found"))))
			n.give(request("again"), store.Verdict{})
			late := n.begin(request("freed late"))
			n.lapse("freed late")
			late.end(noEffect)
			before := []store.Record{n.record("open"), n.record("again"), n.record("rerun")}
			g.await("a new lease", func() bool { _, err := n.try("lease"); return err == nil })
			n.begin(rerun)
			n.pay("last")
			g.await("the retention to pass", func() bool { return n.record("last").Key == "" })
			var copies int
			for row, err := range g.archive.Logs(t.Context(), nil) {
				require.NoError(t, err)
				if row.Value != nil {
					copies++
				}
			}
			assert.Equal(t, len(before), copies, "only open dead letters keep their details past the retention")
			n.crash()

			fresh := newRigWithoutArchive(t)
			fresh.archive = g.archive
			fresh.reopen(false)
			n = fresh.start()
			for _, letter := range before {
				require.Equal(t, letter, n.record(letter.Key))
				_, err := n.try(letter.Key)
				require.ErrorIs(t, err, store.ErrInDoubt)
			}
			assert.EqualValues(t, len(before), fresh.count("unsettled/"))
			require.NoError(t, n.resolve("open", executed("found")))
			assert.Equal(t, "freed#1", n.pay("freed"))
		})
	}
}

func TestANewArchiveGetsTheDeadLetters(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	n.give(request("k"), store.Verdict{})
	g.awaitEvicted()
	n.stop()
	g.archive.use(g.sqlite(g.path + ".new"))
	g.reopen(false)
	n = g.start(shortWindow)
	g.awaitEvicted()
	n.stop()

	_, err := g.etcd.Delete(t.Context(), prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	g.reopen(false)
	_, err = g.start().try("k")
	require.ErrorIs(t, err, store.ErrInDoubt)
}

func TestAProcessThatCanAskTakesOver(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	g.start(bank(false, func(store.Record) (store.Verdict, error) { return store.Verdict{}, errors.New("no route to the bank") }))
	g.await("the election", func() bool { return g.count("elections/reconcile/bank") == 1 })
	n := g.start(bank(false, func(store.Record) (store.Verdict, error) { return executed("found"), nil }))
	n.give(reconciled("k", time.Hour), store.Verdict{})
	n.awaitState("k", store.Completed)
}

func TestAReconcilerThatCameLaterOnlyConfirms(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start()
	first.give(request("ran"), store.Verdict{})
	first.give(request("unseen"), store.Verdict{})
	assert.Equal(t, store.Waiting{For: "an operator: it names no reconciler"}, first.waiting("unseen"))

	n := g.start(bank(false, func(r store.Record) (store.Verdict, error) {
		if r.Key == "ran" {
			return executed("found"), nil
		}
		return store.Verdict{Outcome: store.NoEffect, Fenced: true}, nil
	}))
	n.awaitState("ran", store.Completed)
	g.await("the answer", func() bool { return n.record("unseen").NoEffectFrom == "bank" })
	assert.Contains(t, n.waiting("unseen").For, `an operator: reconciler bank answers "no effect"`)
}

func TestPendingReasonIsKeptAndAFencedAnswerIsBelieved(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	var answer atomic.Pointer[store.Verdict]
	answer.Store(&store.Verdict{})
	n := g.start(bank(false, func(store.Record) (store.Verdict, error) { return *answer.Load(), nil }))
	n.give(reconciled("k", time.Hour), store.Verdict{})
	for _, reason := range []string{"the file comes at noon", "the file is late"} {
		answer.Store(&store.Verdict{Reason: reason})
		g.await(reason, func() bool { return n.record("k").PendingReason == reason })
	}
	assert.Equal(t, n.record("k").DoubtedAt.Add(time.Hour), n.waiting("k").Until)
	answer.Store(&store.Verdict{Outcome: store.NoEffect, Fenced: true})
	n.awaitFree("k")
}

func TestAReasonHasOneLimit(t *testing.T) {
	t.Parallel()
	n := newRig(t).start()
	n.give(request("k"), store.Verdict{})
	res := store.Resolution{Verdict: executed("found")}
	res.Reason = strings.Repeat("x", store.MaxReason+1)
	_, err := n.Store().Resolve(t.Context(), idOf("k"), res)
	require.ErrorIs(t, err, store.ErrInvalid)
	res.Reason = res.Reason[1:]
	_, err = n.Store().Resolve(t.Context(), idOf("k"), res)
	require.NoError(t, err)
	log, err := n.Store().Log(t.Context(), idOf("k"))
	require.NoError(t, err)
	assert.Equal(t, res.Reason, log[0].Reason)
}
