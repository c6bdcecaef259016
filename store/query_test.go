package store_test

import (
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/testenv"
)

func list(n *node, f store.Filter) (keys []string) {
	n.rig.Helper()
	for record, err := range n.Store().List(n.rig.Context(), f) {
		require.NoError(n.rig, err)
		keys = append(keys, record.Key)
	}
	return keys
}

func TestListCoversBothTiers(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start(shortWindow)
	first.pay("archived")
	g.awaitEvicted()
	first.stop()
	n := g.start()
	n.give(store.Request{Tenant: "other", Endpoint: "refund", Key: "in both"}, store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 402}})
	g.await("the copy", func() bool { return g.progress().CopiedThrough > g.mark("horizon") })
	g.archive.frozen.Store(true)
	n.pay("hot")
	n.give(request("doubt"), store.Verdict{})
	n.begin(request("running"))
	hot := n.record("hot").StartedAt

	for want, f := range map[string]store.Filter{
		"[running doubt hot in both archived]": {},
		"[running doubt hot]":                  {Since: hot},
		"[in both archived]":                   {Until: hot},
		"[running doubt]":                      {OpenOnly: true},
		"[running]":                            {Limit: 1},
		"[doubt]":                              {State: store.InDoubt},
		"[hot archived]":                       {State: store.Completed},
		"[in both]":                            {Tenant: "other", Endpoint: "refund", State: store.Failed},
		"[]":                                   {Tenant: "nobody"},
	} {
		assert.Equal(t, want, fmt.Sprint(list(n, f)))
	}
	status, err := n.Store().Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []int{1, 1, 2, 1, 1}, []int{status.Processing, status.DeadLetters, int(status.Hot), len(status.Owners), len(status.Members)})
	assert.True(t, status.Members[0].Leader)
	assert.Positive(t, status.DBInUse)
}

// There are enough records to split a scan, and they move on while it runs.
func TestListSeesEachRecordOnceWhileTheyMove(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	g.archive.frozen.Store(true)
	var want []string
	var payments errgroup.Group
	payments.SetLimit(100)
	for i := range 4200 {
		want = append(want, fmt.Sprint(i))
		payments.Go(func() error { _, err := n.try(fmt.Sprint(i)); return err })
	}
	require.NoError(t, payments.Wait())
	slices.Sort(want)
	for hot := int64(1); hot > 0; g.archive.frozen.Store(false) {
		hot = g.count("done/")
		require.Equal(t, want, slices.Sorted(slices.Values(list(n, store.Filter{}))))
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	events, err := n.Store().Watch(t.Context())
	require.NoError(t, err)
	n.give(request("k"), store.Verdict{})
	require.NoError(t, n.resolve("k", noEffect))
	n.pay("k")
	g.awaitEvicted()
	n.begin(request("last"))

	next, stop := iter.Pull2(events)
	defer stop()
	for _, want := range []string{
		"k PROCESSING false", "k IN_DOUBT false", "k IN_DOUBT true", "k PROCESSING false", "k COMPLETED false", "last PROCESSING false",
	} {
		e, err, _ := next()
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(e.Record.Key, " ", e.Record.State, " ", e.Freed))
		assert.WithinDuration(t, time.Now(), e.Record.StartedAt, 5*time.Minute)
	}
}
