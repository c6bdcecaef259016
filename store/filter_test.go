package store_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/cold"
)

// listingArchive is a tappedArchive that lists its keys, so that the mover keeps a filter.
type listingArchive struct {
	*tappedArchive
	queries, paid atomic.Int64
	// edit, if set, sees each page of keys before the filter does.
	edit atomic.Pointer[func([]cold.KeyHash) ([]cold.KeyHash, error)]
	// faulty has the database report a fault until it has a new index.
	faulty atomic.Bool
}

func newFilteredRig(t *testing.T) (*rig, *listingArchive) {
	g := newRig(t)
	a := &listingArchive{tappedArchive: g.archive}
	g.wrapped = a
	return g, a
}

func (a *listingArchive) Lookup(ctx context.Context, ids []store.ID, twins ...cold.Twins) (store.Progress, []store.Row, error) {
	if len(ids)+len(twins) > 0 {
		a.queries.Add(1)
	}
	return a.tappedArchive.Lookup(ctx, ids, twins...)
}

func (a *listingArchive) Keys(ctx context.Context, last int64) iter.Seq2[[]cold.KeyHash, error] {
	return func(yield func([]cold.KeyHash, error) bool) {
		for keys, err := range a.real().Keys(ctx, last) {
			if edit := a.edit.Load(); edit != nil && err == nil {
				keys, err = (*edit)(keys)
			}
			if !yield(keys, err) {
				return
			}
		}
	}
}

func (a *listingArchive) onKeys(edit func([]cold.KeyHash) ([]cold.KeyHash, error)) {
	a.edit.Store(&edit)
}

func (a *listingArchive) Verify(context.Context) ([]string, error) {
	if a.faulty.Load() {
		return []string{"a row is missing from the index"}, nil
	}
	return nil, nil
}

func (a *listingArchive) Edition(ctx context.Context) (cold.Edition, error) {
	return a.real().Edition(ctx)
}

func (a *listingArchive) Reindex(ctx context.Context) error {
	a.edit.Store(nil)
	a.faulty.Store(false)
	return a.real().Reindex(ctx)
}

// hide has the index lose a key until it is rebuilt.
func (a *listingArchive) hide(id store.ID) {
	a.faulty.Store(true)
	a.onKeys(func(keys []cold.KeyHash) ([]cold.KeyHash, error) {
		return slices.DeleteFunc(keys, func(key cold.KeyHash) bool { return key == cold.KeyHash(id.KeyPrefix()) }), nil
	})
}

func (a *listingArchive) newKey() string { return "new" + strconv.FormatInt(a.paid.Add(1), 10) }

// payNew pays under a new key, and reports whether that took no query.
func (a *listingArchive) payNew(n *node) bool {
	before, key := a.queries.Load(), a.newKey()
	require.Equal(n.rig, key+"#1", n.pay(key))
	return a.queries.Load() == before
}

func (a *listingArchive) awaitFilter(n *node) {
	n.rig.Helper()
	n.rig.await("a new key that needs no query", func() bool { return a.payNew(n) })
}

// archived has an earlier process pay, and leave the keys in the archive alone.
func (g *rig) archived(keys ...string) {
	n := g.start(shortWindow)
	for _, key := range keys {
		n.pay(key)
	}
	g.awaitEvicted()
	n.stop()
}

func TestTheFilterSparesOnlyNewKeys(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	g.archived("before")
	n := g.start(shortWindow)
	a.awaitFilter(n)
	n.pay("after")
	g.awaitEvicted()
	a.awaitFilter(n)
	assert.Equal(t, "before#1", n.pay("before"))
	assert.Equal(t, "after#1", n.pay("after"))
}

func TestTheFilterHasAKeyThatWasCopiedWhileItWasBuilt(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	var listed atomic.Bool
	held, release := context.WithCancel(t.Context())
	defer release()
	a.onKeys(func(keys []cold.KeyHash) ([]cold.KeyHash, error) {
		listed.Store(true)
		<-held.Done()
		return keys, nil
	})
	n := g.start(shortWindow)
	g.await("the listing", func() bool { a.payNew(n); return listed.Load() })
	n.pay("k")
	g.awaitEvicted()
	release()
	a.awaitFilter(n)
	assert.Equal(t, "k#1", n.pay("k"))
}

func TestTheFilterMeetsOtherIDsAndTwins(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	n := g.start(shortWindow)
	n.give(withCredential("old", under("rotated", "old")), executed("first"))
	n.give(under("from the body", "old"), executed("first"))
	n.give(under("announces", "new", "old"), executed("first"))
	g.awaitEvicted()
	a.awaitFilter(n)

	_, err := n.send(withCredential("new", under("rotated", "old", "new")))
	require.ErrorIs(t, err, store.ErrCredentialChanged)
	moved := under("from a header", "new", "old")
	moved.Scoped.Scopes[1].Key = "from the body"
	res, err := n.send(moved)
	require.NoError(t, err)
	assert.Equal(t, "first", string(res.Response.Body))
}

func TestAnAnswerOfTheFilterThatRacedAnEviction(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	n := g.start(shortWindow)
	a.awaitFilter(n)
	other := g.start(shortWindow)
	// The first claim that needed no query waits until its key has run elsewhere, and left etcd.
	var before atomic.Int64
	sending := make(chan struct{})
	held, release := context.WithCancel(t.Context())
	defer release()
	unasked := func(txn *pb.TxnRequest) bool { return puts("open/")(txn) && a.queries.Load() == before.Load() }
	n.onTxn(firstOnly(unasked), func(_ *pb.TxnRequest, send func() error) error {
		close(sending)
		<-held.Done()
		return send()
	})
	var key string
	var slow <-chan answer
	g.await("a claim that needed no query", func() bool {
		before.Store(a.queries.Load())
		key = a.newKey()
		slow = n.async(request(key), g.charge)
		select {
		case <-sending:
			return true
		case <-slow:
			return false
		}
	})
	other.pay(key)
	g.awaitEvicted()
	release()
	if answer := receive(t, slow); !errors.Is(answer.err, store.ErrUnavailable) { // The claim may have timed out.
		require.NoError(t, answer.err)
	}
	assert.Equal(t, key+"#1", n.pay(key))
	assert.Equal(t, 1, g.ran(key))
}

func TestTheFilterRunsNoKeyAgainAfterALoss(t *testing.T) {
	t.Parallel()
	for _, tier := range []string{"etcd", "archive"} {
		t.Run(tier, func(t *testing.T) {
			t.Parallel()
			g, a := newFilteredRig(t)
			n := g.start(shortWindow, func(_ *store.Config, c *store.RunnerConfig) { c.LeaseTTL = 5 * time.Second })
			backup := g.backupArchive()
			lose := func() { g.archive.use(backup) }
			if tier == "etcd" {
				lose = g.snapshotEtcd()
			}
			n.pay("k")
			g.awaitEvicted()
			a.awaitFilter(n)

			lose()
			g.await("a new key to be refused for the loss", func() bool {
				_, _ = n.try("k")
				require.Equal(t, 1, g.ran("k"))
				_, err := n.try(a.newKey())
				return errors.Is(err, store.ErrDataLoss)
			})
			assert.Equal(t, tier, g.reopen(false).Lost)
			n.pay(a.newKey())
		})
	}
}

func TestAFailedListingLeavesNoFilter(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	g.archived("k")
	a.onKeys(func([]cold.KeyHash) ([]cold.KeyHash, error) { return nil, store.ErrDamaged })
	n := g.start()
	g.await("the warning", func() bool {
		require.False(t, a.payNew(n))
		return strings.Contains(n.logs.String(), "cannot read the archive's keys into memory")
	})
	require.False(t, a.payNew(n))
	assert.Equal(t, "k#1", n.pay("k"))
}

func TestANewIndexEndsTheFilterOfTheOldOne(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	g.archived("k")
	a.hide(idOf("k"))
	n := g.start()
	a.awaitFilter(n)
	tool, err := store.Open(t.Context(), g.etcd, a, store.Config{})
	require.NoError(t, err)
	report, err := tool.Check(t.Context(), store.CheckOptions{})
	require.NoError(t, err)
	require.Equal(t, 1, report.Repaired)
	assert.Equal(t, "k#1", n.pay("k"))
	a.awaitFilter(n)
}

func TestANewIndexEndsTheFilterThoughItsCheckWasKilled(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	g.archived("k")
	a.hide(idOf("k"))
	n := g.start()
	a.awaitFilter(n)
	var listed atomic.Bool
	a.onKeys(func(keys []cold.KeyHash) ([]cold.KeyHash, error) { listed.Store(true); return keys, nil })
	require.NoError(t, a.real().Reindex(t.Context())) // The check dies here, and tells nobody.
	g.await("a listing of the new index", func() bool { a.payNew(n); return listed.Load() })
	a.awaitFilter(n)
	assert.Equal(t, "k#1", n.pay("k"))
}

func TestTheFilterEndsWithTheArchive(t *testing.T) {
	t.Parallel()
	g, a := newFilteredRig(t)
	g.archived("k")
	n := g.start()
	a.awaitFilter(n)
	g.archive.down.Store(true)
	_, err := n.try("k")
	require.ErrorIs(t, err, store.ErrUnavailable)
	g.await("a new key to be refused", func() bool {
		_, err := n.try(a.newKey())
		return errors.Is(err, store.ErrUnavailable)
	})
	g.archive.down.Store(false)
	a.awaitFilter(n)
	assert.Equal(t, "k#1", n.pay("k"))
}
