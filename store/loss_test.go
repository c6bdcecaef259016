package store_test

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

func (g *rig) reopen(dryRun bool) store.Gap {
	g.Helper()
	gap, err := store.Reopen(g.Context(), g.etcd, g.cold(), store.Config{}, store.ReopenOptions{DryRun: dryRun})
	require.NoError(g, err)
	return gap
}

func (n *node) refusesNewKeys(kind error) {
	n.rig.Helper()
	_, err := n.try("new")
	require.ErrorIs(n.rig, err, store.ErrUnavailable)
	require.ErrorIs(n.rig, err, kind)
	require.Zero(n.rig, n.rig.ran("new"))
}

func covers(t *testing.T, gap store.Gap, at time.Time) {
	t.Helper()
	assert.WithinRange(t, at, gap.From, gap.Until)
}

func TestArchiveRestoredFromAnOldBackup(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start(shortWindow)
	first.pay("backed up")
	g.awaitEvicted()
	backup := g.backupArchive()
	first.pay("lost")
	lost := first.record("lost")
	g.awaitEvicted()
	first.stop()
	n := g.start()
	n.pay("hot")
	g.awaitCopied("hot")

	g.archive.use(backup)
	n.refusesNewKeys(store.ErrDataLoss)
	_, err := n.try("lost")
	require.ErrorIs(t, err, store.ErrDataLoss)
	_, err = n.Store().Get(t.Context(), idOf("lost"))
	require.ErrorIs(t, err, store.ErrDataLoss)
	assert.Equal(t, "backed up#1", n.pay("backed up"))
	assert.Equal(t, "hot#1", n.pay("hot"))

	preview := g.reopen(true)
	n.refusesNewKeys(store.ErrDataLoss)
	gap := g.reopen(false)
	assert.Equal(t, preview, gap)
	assert.Equal(t, "archive", gap.Lost)
	covers(t, gap, lost.FinishedAt)
	assert.Equal(t, n.record("hot").FinishedAt, gap.Until)

	assert.Equal(t, "new#1", n.pay("new"), "a running process goes on")
	g.awaitCopied("hot")
	assert.Equal(t, store.Gap{}, g.reopen(false))
}

func TestArchiveRestoredWithinTheHotWindowHealsItself(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	backup := g.backupArchive()
	n.pay("k")
	g.awaitCopied("k")
	g.archive.use(backup)
	assert.Equal(t, "new#1", n.pay("new"))
	g.awaitCopied("k")
}

func TestArchiveWiped(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start(shortWindow)
	first.pay("lost")
	g.awaitEvicted()
	first.stop()
	g.archive.use(g.sqlite(filepath.Join(t.TempDir(), "empty.db")))
	_, err := g.tryStart(&tap{})
	require.ErrorIs(t, err, record.CheckArchive)

	gap := g.reopen(false)
	assert.Equal(t, "archive", gap.Lost)
	assert.Contains(t, gap.String(), "from the store's first day")
	assert.Equal(t, "new#1", g.start().pay("new"))
}

func TestEtcdRestoredFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(func(_ *store.Config, c *store.RunnerConfig) { c.LeaseTTL = 5 * time.Second })
	run := n.begin(request("open in the snapshot"))
	restore := g.snapshotEtcd()
	run.end(executed("finished since"))
	n.pay("archived")
	g.awaitCopied("open in the snapshot")
	g.awaitCopied("archived")
	g.archive.frozen.Store(true)
	n.pay("lost")
	lost := n.record("lost")

	g.archive.blind.Store(true)
	restore()
	g.await("a claim to reach etcd", func() bool {
		_, err := n.try("lost")
		require.Error(t, err, "it ran again")
		return errors.Is(err, store.ErrDataLoss)
	})
	g.archive.blind.Store(false)
	g.archive.frozen.Store(false)
	n.refusesNewKeys(store.ErrDataLoss)
	assert.Equal(t, "archived#1", n.pay("archived"))
	assert.Equal(t, "finished since", n.pay("open in the snapshot"))

	gap := g.reopen(false)
	assert.Equal(t, "etcd", gap.Lost)
	covers(t, gap, lost.FinishedAt)
	assert.Zero(t, g.count("open/"))
	assert.Equal(t, "new#1", n.pay("new"))
	assert.Greater(t, n.record("new").Fence, lost.Fence)
	g.awaitCopied("new")
}

func TestEtcdWiped(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.pay("archived")
	old := n.record("archived")
	g.awaitCopied("archived")
	_, err := g.etcd.Delete(t.Context(), prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	n.refusesNewKeys(store.ErrDataLoss)
	assert.Equal(t, "archived#1", n.pay("archived"))
	n.stop()

	fresh := newRigWithoutArchive(t)
	fresh.archive = g.archive
	_, err = fresh.tryStart(&tap{})
	require.ErrorIs(t, err, store.ErrDataLoss)
	assert.Equal(t, "etcd", fresh.reopen(false).Lost)
	n = fresh.start(shortWindow)
	assert.Equal(t, "archived#1", n.pay("archived"))
	assert.Equal(t, "new#1", n.pay("new"))
	assert.Greater(t, n.record("new").Fence, old.Fence)
	fresh.awaitEvicted()
	assert.Equal(t, "new#1", n.pay("new"))
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start(retention(time.Second))
	first.pay("receipt")
	g.await("only a receipt", func() bool { return first.record("receipt").Key == "" })
	first.stop()
	second := g.start(shortWindow)
	second.give(request("archived"), store.Verdict{})
	require.NoError(t, second.resolve("archived", executed("by verdict")))
	g.awaitEvicted()
	g.archive.frozen.Store(true)
	second.pay("hot")
	second.give(request("doubt"), store.Verdict{})
	run := second.begin(request("running"))
	var backup bytes.Buffer
	info, err := second.Store().Backup(t.Context(), &backup)
	require.NoError(t, err)
	assert.Equal(t, store.BackupInfo{At: info.At, Open: 2, Hot: 1, Archived: 2, Finished: 3, Logs: 1}, info)

	target := newRig(t)
	restore := func(data []byte) (store.Gap, error) {
		return store.Restore(t.Context(), target.etcd, target.cold(), store.Config{}, bytes.NewReader(data))
	}
	_, err = store.Restore(t.Context(), target.etcd, nil, store.Config{}, bytes.NewReader(backup.Bytes()))
	require.ErrorIs(t, err, store.ErrSettings)
	for _, damaged := range [][]byte{[]byte("plain text"), backup.Bytes()[:backup.Len()-40], backup.Bytes()[:backup.Len()-2]} {
		_, err = restore(damaged)
		require.ErrorIs(t, err, store.ErrFormat)
	}
	_, err = target.tryStart(&tap{})
	require.ErrorIs(t, err, store.ErrDataLoss, "half a restore is no store")

	gap, err := restore(backup.Bytes())
	require.NoError(t, err)
	assert.Equal(t, info.At, gap.From)
	_, err = restore(backup.Bytes())
	require.ErrorContains(t, err, "has a store already")

	n := target.start(shortWindow)
	assert.Equal(t, run.Fence, n.awaitState("running", store.InDoubt).Fence)
	target.awaitEvicted()
	assert.Equal(t, "hot#1", n.pay("hot"))
	assert.Equal(t, "by verdict", n.pay("archived"))
	assert.Equal(t, []store.LogKind{store.LogExecuted}, n.logKinds("archived"))
	_, err = n.try("receipt")
	require.ErrorIs(t, err, store.ErrResponseExpired)
	_, err = n.try("doubt")
	require.ErrorIs(t, err, store.ErrInDoubt)
	n.pay("new")
	assert.Greater(t, n.record("new").Fence, run.Fence)
}

func TestSettingsMustAgree(t *testing.T) {
	t.Parallel()
	rule := func(rule string) setting { return func(c *store.Config, _ *store.RunnerConfig) { c.TenantRule = rule } }
	g := newRig(t)
	_, err := store.Open(t.Context(), g.etcd, g.cold(), store.Config{})
	require.ErrorIs(t, err, store.ErrNoStore)
	n := g.start(rule("api-key"))

	_, err = g.tryStart(&tap{}, rule("single"))
	require.ErrorIs(t, err, store.ErrSettings)
	require.ErrorIs(t, err, record.MatchTenantRule)
	_, err = store.Open(t.Context(), g.etcd, nil, store.Config{Create: true})
	require.ErrorIs(t, err, store.ErrSettings)
	_, err = store.Open(t.Context(), g.etcd, g.sqlite(filepath.Join(t.TempDir(), "other.db")), store.Config{Create: true})
	require.ErrorIs(t, err, store.ErrSettings)
	_, err = store.Open(t.Context(), g.etcd, g.cold(), store.Config{Create: true, Namespace: "second"})
	require.ErrorContains(t, err, "the archive belongs to a store")

	tool, err := store.Open(t.Context(), g.etcd, g.cold(), store.Config{})
	require.NoError(t, err)
	require.NoError(t, tool.ChangeSettings(t.Context(), store.SettingsChange{TenantRule: new("single")}))
	n.refusesNewKeys(store.ErrSettings)
	assert.Equal(t, "new#1", g.start(rule("single")).pay("new"))
}

func TestStoreWithoutAnArchiveCanBeGivenOne(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	cold := g.archive
	g.archive = nil
	old := g.start()
	old.pay("k")
	g.archive = cold
	_, err := g.tryStart(&tap{})
	require.ErrorIs(t, err, store.ErrSettings)

	assert.Empty(t, g.reopen(false).Lost)
	old.refusesNewKeys(store.ErrSettings)
	n := g.start(shortWindow)
	g.awaitEvicted()
	assert.Equal(t, "k#1", n.pay("k"))
}

// The copier holds records that a restored etcd never had. Offering them would put
// the archive ahead of etcd's revision, where it passes for having the next ones.
func TestCopierOffersNothingFromBeforeARestore(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	g.await("the elections", func() bool { return g.count("elections/") == electedJobs })
	restore := g.snapshotEtcd()
	offers := make(chan *pb.TxnRequest, 1000)
	n.onTxn(puts("copying"), func(txn *pb.TxnRequest, _ func() error) error {
		offers <- txn
		return errLost
	})
	n.pay("lost")
	offer := receive(t, offers)
	n.crash()
	restore()
	g.land(offer)
	require.Zero(t, g.mark("copying"))
}

func TestDeclaredRestoreRaisesTheFences(t *testing.T) {
	t.Parallel()
	g := newRigWithoutArchive(t)
	stale := g.start()
	g.await("the elections", func() bool { return g.count("elections/") == electedJobs })
	before := stale.give(request("k"), noEffect)
	gap, err := store.Reopen(t.Context(), g.etcd, nil, store.Config{}, store.ReopenOptions{EtcdRestored: true})
	require.NoError(t, err)
	assert.Equal(t, "etcd", gap.Lost)

	// Recovery's process may not know of the new base yet.
	n := g.start()
	run := n.begin(request("k"))
	assert.Greater(t, run.Fence, before.Fence+1_000_000_000)
	assert.Equal(t, run.Fence, stale.record("k").Fence)
	assert.Equal(t, run.Fence, n.lapse("k").Fence)
}
