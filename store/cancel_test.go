package store_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// Each has found the key free, on a runner and under a scoping of its own, when the other's
// write lands.
func TestACancelAndItsPaymentThatCross(t *testing.T) {
	t.Parallel()
	payment, cancel := under("k", "old", "new"), under("k", "new", "old")
	start := func(t *testing.T) (g *rig, payer, canceller *node) {
		t.Parallel()
		g = newRig(t)
		payer, canceller = g.start(), g.start()
		payer.give(under("earlier", "old", "new"), executed("first"))
		canceller.give(under("later", "new", "old"), executed("first"))
		return g, payer, canceller
	}
	// overtake runs other just before n's next write under a prefix.
	overtake := func(n *node, prefix string, other func()) {
		n.onTxn(firstOnly(puts(prefix)), func(_ *pb.TxnRequest, send func() error) error {
			other()
			return send()
		})
	}
	t.Run("the cancel is late", func(t *testing.T) {
		g, payer, canceller := start(t)
		overtake(canceller, "done", func() {
			_, err := payer.send(payment)
			assert.NoError(t, err)
		})
		res, err := canceller.Cancel(t.Context(), cancel)
		require.NoError(t, err)
		assert.Equal(t, store.Completed, res.State)
		assert.Equal(t, 1, g.ran("k"))
	})
	t.Run("the payment is late", func(t *testing.T) {
		g, payer, canceller := start(t)
		overtake(payer, "open", func() {
			_, err := canceller.Cancel(t.Context(), cancel)
			assert.NoError(t, err)
		})
		_, err := payer.send(payment)
		require.ErrorIs(t, err, store.ErrCancelled)
		assert.Zero(t, g.ran("k"))
	})
}

func TestACancelWhoseReplyIsLostStillWins(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	dropped := n.dropReply(puts("done"))
	res, err := n.Cancel(t.Context(), request("k"))
	require.NoError(t, err)
	receive(t, dropped)
	assert.Equal(t, store.Cancelled, res.State)
	_, err = g.start().try("k")
	require.ErrorIs(t, err, store.ErrCancelled)
}

func TestACancelMeetsATwinWithAnyFingerprint(t *testing.T) {
	t.Parallel()
	for _, tier := range []string{"etcd", "archive"} {
		t.Run(tier, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			g.archive.frozen.Store(tier == "etcd")
			n := g.start(shortWindow)
			n.give(withCredential("old", under("k", "charge")), executed("first"))
			if tier == "archive" {
				g.awaitEvicted()
			}
			_, err := n.Look(t.Context(), withCredential("new", under("k", "charge")))
			require.ErrorIs(t, err, store.ErrCredentialChanged)
			_, err = n.Cancel(t.Context(), withCredential("new", under("k", "charge")))
			require.ErrorIs(t, err, store.ErrCredentialChanged)

			refund := withCredential("new", under("k", "refund"))
			refund.Scoped.Own.Name = "charge"
			res, err := n.Cancel(t.Context(), refund)
			require.NoError(t, err)
			assert.Equal(t, store.Cancelled, res.State, "another endpoint is another payment")
		})
	}
}

// Two rules give one name to different callers, and only the newer scoping tells them apart.
func TestAStatusIsNotGivenWithoutTheScopingThatMadeTheRecord(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	changed, behind := g.start(), g.start()
	behind.give(under("earlier", "charge"), executed("first"))
	first := under("k", "charge", "charge")
	first.Scoped.Own.Name, first.Scoped.Own.Rule, first.Scoped.Scopes[0].Rule = "stricter", "auth", "auth"
	changed.give(first, executed("first"))
	g.awaitCopied("k")

	_, err := behind.Look(t.Context(), under("k", "charge"))
	require.ErrorIs(t, err, record.ErrScopingsChanged)
	_, err = behind.Cancel(t.Context(), under("k", "charge"))
	require.ErrorIs(t, err, record.ErrScopingsChanged)
}

func TestACancelOutlivesEtcdAndTheRetention(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow, retention(time.Second))
	_, err := n.Cancel(t.Context(), request("k"))
	require.NoError(t, err)
	var backup bytes.Buffer
	_, err = n.Store().Backup(t.Context(), &backup)
	require.NoError(t, err)
	g.awaitEvicted()
	g.await("only the receipt", func() bool { return n.record("k").Key == "" })
	_, err = g.start().try("k")
	require.ErrorIs(t, err, store.ErrCancelled)
	report, err := n.Store().Check(t.Context(), store.CheckOptions{})
	require.NoError(t, err)
	assert.Empty(t, report.Findings)

	restored := newRig(t)
	_, err = store.Restore(t.Context(), restored.etcd, restored.cold(), store.Config{}, &backup)
	require.NoError(t, err)
	_, err = restored.start().try("k")
	require.ErrorIs(t, err, store.ErrCancelled)
}
