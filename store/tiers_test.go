package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestReceiptOutlivesTheRetention(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(retention(2 * time.Second))
	n.give(request("k"), store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 402, Body: []byte("declined")}})
	assert.Equal(t, "declined", n.pay("k"))
	g.await("only a receipt", func() bool { return n.record("k").Key == "" })
	for _, n := range []*node{n, g.start()} {
		res, err := n.try("k")
		require.ErrorIs(t, err, store.ErrResponseExpired)
		assert.Equal(t, store.Response{Status: 402}, res.Response)
	}
	records, err := n.Store().Find(t.Context(), "k")
	require.NoError(t, err)
	require.Len(t, records, 1)
	assert.Equal(t, store.Failed, records[0].State)
	assert.Zero(t, g.ran("k"))
}

func TestLookupThatRacedAnEviction(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	before := g.backupArchive()
	n.pay("k")
	g.awaitEvicted()
	g.archive.stale.Store(before)
	res, err := n.try("k")
	require.NoError(t, err)
	require.Nil(t, g.archive.stale.Load())
	assert.Equal(t, "k#1", string(res.Response.Body))
}

func TestDelayedRaiseCannotLowerTheHorizon(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	delayed := n.delay(puts("horizon"))
	for _, key := range []string{"first", "second"} {
		n.pay(key)
		g.awaitEvicted()
	}
	horizon := g.mark("horizon")
	g.land(receive(t, delayed))
	require.Equal(t, horizon, g.mark("horizon"))
}

func TestDelayedEvictionMissesANewRecord(t *testing.T) {
	t.Parallel()
	g := newRigWithoutArchive(t)
	first := g.start(retention(time.Second))
	delayed := first.delay(deletes("done/"))
	first.pay("k")
	g.awaitEvicted()
	first.stop()
	n := g.start()
	require.Equal(t, "k#2", n.pay("k"))
	eviction := receive(t, delayed)
	eviction.Compare = nil // The second start changed the settings, which would stop it too.
	g.land(eviction)
	require.Equal(t, "k#2", n.pay("k"))
}

func TestCopierListsAgainAfterACompaction(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	g.archive.frozen.Store(true)
	for i := range 250 {
		n.pay(fmt.Sprint(i))
	}
	g.await("the lag to show", func() bool { return n.metric("idem_archive_lag_seconds") > 0 })
	status, err := n.Store().Status(t.Context())
	require.NoError(t, err)
	assert.Positive(t, status.Archive.LagSeconds)
	assert.EqualValues(t, 250, status.Hot, "nothing is evicted before it is copied")
	_, err = g.etcd.Compact(t.Context(), status.Revision)
	require.NoError(t, err)

	g.archive.frozen.Store(false)
	g.awaitEvicted()
	n.awaitMetric("idem_archive_lag_seconds", 0)
	for i := range 250 {
		require.Equal(t, fmt.Sprint(i, "#1"), n.pay(fmt.Sprint(i)))
	}
}

// The archive goes back to an old backup while a new copier is listing. Copying
// on would carry CopiedThrough over the lost records, and hide the loss.
func TestCopierStopsAtAGap(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start(shortWindow)
	backup := g.backupArchive()
	first.pay("lost")
	g.awaitEvicted()
	g.archive.frozen.Store(true)
	first.pay("uncopied")
	first.stop()
	g.archive.frozen.Store(false)

	restored := make(chan struct{})
	restore := sync.OnceFunc(func() { g.archive.use(backup); close(restored) })
	onListing := &tap{}
	onListing.hook.Store(new(func(req any, send func() error) error {
		if get, ok := req.(*pb.RangeRequest); ok && bytes.HasPrefix(get.Key, []byte(prefix+"done/")) {
			restore()
		}
		return send()
	}))
	n, err := g.tryStart(onListing)
	require.NoError(t, err)
	receive(t, restored)
	g.await("the copier to stop or copy", func() bool {
		return strings.Contains(n.logs.String(), "job=tiers") || g.progress().CopiedThrough > 0
	})
	require.Zero(t, g.progress().CopiedThrough)
	_, err = n.try("lost")
	require.ErrorIs(t, err, store.ErrDataLoss)
	assert.Equal(t, 1, g.ran("lost"))
}

func TestRecordThatTheCopierSkippedIsNotEvicted(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start()
	g.archive.frozen.Store(true)
	first.pay("skipped")
	g.await("the offer", func() bool { return g.mark("copying") > 0 })
	first.stop()
	g.archive.frozen.Store(false)
	require.NoError(t, g.archive.Append(t.Context(), store.Batch{Through: g.mark("copying")}))

	n := g.start(shortWindow)
	g.awaitEvicted()
	assert.Equal(t, "skipped#1", n.pay("skipped"))
}

func TestArchiveDown(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.pay("hot")
	g.archive.down.Store(true)
	_, err := n.try("new")
	require.ErrorIs(t, err, store.ErrUnavailable)
	assert.Zero(t, g.ran("new"))
	n.awaitLog(errArchiveDown.Error())
	assert.Equal(t, "hot#1", n.pay("hot"))

	_, err = n.Store().Get(t.Context(), idOf("new"))
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.NotErrorIs(t, err, store.ErrNotFound)
	_, err = n.Store().Find(t.Context(), "new")
	require.ErrorIs(t, err, store.ErrUnavailable)
	status, err := n.Store().Status(t.Context())
	require.NoError(t, err)
	assert.Contains(t, status.Archive.Err, errArchiveDown.Error())

	g.archive.down.Store(false)
	assert.Equal(t, "new#1", n.pay("new"))
}

func TestArchiveSwappedUnderARunningProcess(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	other := g.sqlite(filepath.Join(t.TempDir(), "other.db"))
	require.NoError(t, other.Init(t.Context()))
	g.archive.use(other)
	_, err := n.try("k")
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorContains(t, err, "not the store's archive")
}

func TestReplica(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t)
	url := primary.NewDatabase(t)
	standby := primary.Replica(t)
	open := func(url string) *archive.DB {
		db, err := archive.OpenPostgres(url, store.DefaultNamespace)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	g := newRig(t)
	g.archive.use(open(url))
	g.start().stop()
	standby.CatchUp(t)
	replica := open(standby.URLFor(t, url))
	withReplica := func(c *store.Config, _ *store.RunnerConfig) { c.Replica = replica }

	// A replica that stalled while nobody used it falls behind the horizon.
	standby.PauseReplay(t)
	first := g.start(shortWindow)
	first.pay("evicted")
	g.awaitEvicted()
	first.stop()
	n := g.start(shortWindow, withReplica)
	assert.Equal(t, "evicted#1", n.pay("evicted"))

	// While it is in use, eviction waits for it.
	require.EqualValues(t, 1, g.count("readers/"))
	n.pay("held")
	g.awaitCopied("held")
	g.never("eviction", 2500*time.Millisecond, func() bool { return g.count("done/") == 0 })
	standby.ResumeReplay(t)
	g.awaitEvicted()

	// So it is enough by itself, also for a process that starts meanwhile.
	primary.Kill(t)
	restarted := g.start(withReplica)
	assert.Equal(t, "held#1", restarted.pay("held"))
	assert.Equal(t, "fresh#1", n.pay("fresh"))

	primary.Start(t)
	standby.Kill(t)
	restarted.stop()
	g.awaitEvicted()
	assert.Equal(t, "fresh#1", n.pay("fresh"))
	assert.Equal(t, "last#1", n.pay("last"))
}

func TestNearlyFullEtcdLetsOpenWorkFinish(t *testing.T) {
	t.Parallel()
	g := newRig(t, storetest.WithQuota(16<<20))
	n := g.start()
	g.archive.frozen.Store(true)
	run, body := n.begin(request("open")), executed(strings.Repeat("x", 100<<10))
	var err error
	filled := 0
	for ; err == nil; filled++ {
		require.Less(t, filled, 200, "that is past the quota")
		req := request(fmt.Sprint(filled))
		if filled > 1 {
			req.Tenant = req.Key // One tenant would be stopped earlier, at its share.
		}
		_, err = n.Do(t.Context(), req, func(context.Context) store.Verdict { return body })
	}
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorContains(t, err, "nearly full")
	run.end(body)
	n.awaitState("open", store.Completed)
	assert.Len(t, n.pay("0"), 100<<10)
	status, err := n.Store().Status(t.Context())
	require.NoError(t, err)
	assert.Empty(t, status.Alarms)
	assert.False(t, strings.Contains(n.logs.String(), "not stored yet"), "no write was refused")

	// The hot window is 10 minutes, so only its shrinking can make room.
	g.archive.frozen.Store(false)
	assert.Equal(t, "new#1", n.pay("new"))
	assert.Len(t, n.pay("1"), 100<<10)
}

func TestFullEtcd(t *testing.T) {
	t.Parallel()
	g := newRig(t, storetest.WithQuota(8<<20))
	n := g.start()
	g.archive.frozen.Store(true)
	n.pay("old")
	run := n.begin(request("open"))
	fill := func() {
		for i := 0; ; i++ {
			_, err := g.etcd.Put(t.Context(), fmt.Sprint("/another-user/", time.Now().UnixNano()), strings.Repeat("x", 64<<10))
			if errors.Is(err, rpctypes.ErrNoSpace) {
				return
			}
			require.NoError(t, err)
			require.Less(t, i, 10000)
		}
	}
	fill()
	_, err := n.try("new")
	require.ErrorIs(t, err, store.ErrUnavailable)
	assert.Equal(t, "old#1", n.pay("old"))
	assert.Equal(t, "old#1", g.start().pay("old"), "a process can start, to replay")
	require.NoError(t, run.end(executed("kept")).err)

	g.archive.frozen.Store(false)
	_, err = g.etcd.Delete(t.Context(), "/another-user/", clientv3.WithPrefix())
	require.NoError(t, err)
	assert.Equal(t, "new#1", n.pay("new"))
	assert.Equal(t, "kept", n.pay("open"))
}
