package store_test

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
)

const month = 30 * 24 * time.Hour

func TestOneWrongStartLosesNothing(t *testing.T) {
	t.Parallel()
	right := retention(store.DefaultRetention)
	for name, starts := range map[string][2]setting{
		"a short retention": {right, retention(time.Second)},
		"a fast clock":      {right, clockOff(month)},
		"a slow clock":      {clockOff(-month), right},
	} {
		for tier, newRig := range map[string]func(*testing.T, ...storetest.Option) *rig{"archive": newRig, "none": newRigWithoutArchive} {
			t.Run(name+"/"+tier, func(t *testing.T) {
				t.Parallel()
				g := newRig(t)
				g.start().stop()
				first := g.start(starts[0])
				first.pay("k")
				first.give(request("doubt"), store.Verdict{})
				if tier == "archive" {
					g.awaitCopied("k")
				}
				first.stop()

				n := g.start(starts[1], shortWindow)
				g.await("the elections", func() bool { return g.count("elections/") == electedJobs })
				if tier == "archive" {
					g.awaitEvicted()
				}
				g.never("the dead letter to leave", 3*time.Second, func() bool { return g.count("unsettled/") != 1 })
				assert.Equal(t, "k#1", n.pay("k"))
			})
		}
	}
}

func TestRetentionIsLoweredOnPurpose(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	n.pay("k")
	require.ErrorIs(t, n.Store().ChangeSettings(t.Context(), store.SettingsChange{Retention: new(time.Duration(0))}), store.ErrInvalid)
	require.NoError(t, n.Store().ChangeSettings(t.Context(), store.SettingsChange{Retention: new(time.Second)}))
	g.await("a receipt", func() bool { return n.record("k").Key == "" })
	_, err := n.try("k")
	require.ErrorIs(t, err, store.ErrResponseExpired)
}

// The clock of the first runner looks slow to the second, or the store was long stopped.
func TestArchiveNoneForgetsAfterTheRetention(t *testing.T) {
	t.Parallel()
	g := newRigWithoutArchive(t)
	first := g.start(retention(2 * time.Second))
	first.pay("k")
	first.stop()
	n := g.start(retention(2*time.Second), clockOff(month))
	g.awaitEvicted()
	assert.Equal(t, "k#2", n.pay("k"))
	assert.Zero(t, g.mark("horizon"))
}

func TestExpiryGoesOnWhenClocksCannotBeStored(t *testing.T) {
	t.Parallel()
	g := newRigWithoutArchive(t)
	n := g.start(retention(2 * time.Second))
	n.onTxn(puts("clocks"), func(*pb.TxnRequest, func() error) error { return rpctypes.ErrGRPCNoSpace })
	n.pay("k")
	g.awaitEvicted()
}

func TestStartOnAFullEtcdReplaysAndOwesItsSettings(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start()
	first.pay("k")
	first.stop()
	var roomy atomic.Bool
	full := &tap{}
	full.onTxn(puts("meta"), func(_ *pb.TxnRequest, send func() error) error {
		if roomy.Load() {
			return send()
		}
		return rpctypes.ErrGRPCNoSpace
	})
	started := time.Now()
	n, err := g.tryStart(full)
	require.NoError(t, err)
	assert.Equal(t, "k#1", n.pay("k"))
	n.refusesNewKeys(store.ErrUnavailable)
	require.NoError(t, n.Ready(), "every runner shares a full etcd")

	roomy.Store(true)
	g.await("new keys", func() bool { _, err := n.try("new"); return err == nil })
	assert.Greater(t, n.record("new").Fence, started.UnixMicro())
}

func TestFencesRiseThroughARestoreAfterAFastClock(t *testing.T) {
	t.Parallel()
	n := newRig(t).start(clockOff(month))
	for i := range 20 {
		n.pay(fmt.Sprint(i))
	}
	var backup bytes.Buffer
	_, err := n.Store().Backup(t.Context(), &backup)
	require.NoError(t, err)
	g := newRig(t)
	_, err = store.Restore(t.Context(), g.etcd, g.archive, store.Config{}, &backup)
	require.NoError(t, err)
	restored := g.start()
	restored.pay("new")
	assert.Greater(t, restored.record("new").Fence, n.record("19").Fence)
}
