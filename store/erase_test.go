package store_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/cold"
)

var allOfJane = store.Erasure{Label: store.Label{Name: "order", Value: "jane"}}

func (n *node) awaitExpired(key string) {
	n.rig.Helper()
	n.rig.await(key+" to be refused", func() bool { _, err := n.try(key); return errors.Is(err, store.ErrResponseExpired) })
}

func TestAnErasedKeyStaysProtected(t *testing.T) {
	t.Parallel()
	for _, tier := range []string{"etcd", "archive"} {
		t.Run(tier, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			g.archive.frozen.Store(true) // The erased value is then the first that the archive gets.
			n := g.start(shortWindow)
			paid := withCredential("old", under("k", "old"))
			id := n.give(paid, executed("a card")).ID
			n.stop()
			_, err := n.erase(store.Erasure{ID: id})
			require.NoError(t, err)
			g.archive.frozen.Store(tier == "etcd")
			if n = g.start(shortWindow); tier == "archive" {
				g.awaitEvicted()
			}

			changed := withCredential("old", under("k", "old"))
			changed.Fingerprint[0]++
			for _, c := range []struct {
				req  store.Request
				want error
			}{
				{paid, store.ErrResponseExpired},
				{changed, store.ErrMismatch},
				{withCredential("new", under("k", "old")), store.ErrCredentialChanged},
				{withCredential("old", under("k", "new", "old")), store.ErrResponseExpired},
			} {
				_, err := n.send(c.req)
				assert.ErrorIs(t, err, c.want)
			}
			assert.Zero(t, g.ran("k"))
		})
	}
}

func TestASecondCallCompletesAnErasureThatWasCutShort(t *testing.T) {
	t.Parallel()
	for _, write := range []string{"log/", "meta"} {
		t.Run(write, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			server, tool := g.start(), g.start()
			tool.stop()
			server.give(ordered("k", "jane"), executed("jane's card"))
			g.awaitCopied("k")
			assert.Equal(t, "jane's card", server.pay("k"), "which fills its cache")

			tool.delay(puts(write))
			_, err := tool.erase(allOfJane)
			require.ErrorIs(t, err, store.ErrUnavailable)
			if _, err = tool.erase(allOfJane); !errors.Is(err, store.ErrNotFound) {
				require.NoError(t, err)
			}
			server.requireGone("jane")
			server.awaitExpired("k")
		})
	}
}

func TestAnErasureSparesADeadLetterThatComesMeanwhile(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	server, tool := g.start(), g.start()
	tool.stop()
	server.give(request("k"), unknown)
	server.free("k", "not at the bank")
	var retried atomic.Bool
	tool.hook.Store(new(func(req any, send func() error) error {
		if get, ok := req.(*pb.RangeRequest); ok && bytes.HasPrefix(get.Key, []byte(prefix+"log/")) && !retried.Swap(true) {
			server.give(request("k"), unknown)
		}
		return send()
	}))
	_, err := tool.erase(store.Erasure{ID: idOf("k")})
	assert.ErrorIs(t, err, store.ErrOpen, "its copy in the log is what outlives a loss of etcd")
}

func TestAnErasureWaitsForReplicas(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	first := g.start()
	first.give(ordered("k", "jane"), executed("jane's card"))
	g.awaitCopied("k")
	first.stop()
	replica := &tappedArchive{Upkeep: g.archive.Upkeep, Details: g.archive.Details}
	replica.use(g.backupArchive())
	n := g.start(func(c *store.Config, _ *store.RunnerConfig) { c.Replica = replica })
	g.await("the replica to be in use", func() bool { return g.count("readers/") == 1 })

	done := make(chan error, 1)
	go func() { _, err := n.erase(allOfJane); done <- err }()
	g.never("success while the replica has the response", 4*time.Second, func() bool {
		_, _ = n.try("k") // This fills the cache from the replica.
		return len(done) > 0
	})
	replica.use(g.archive.real())
	require.NoError(t, receive(t, done))
	n.awaitExpired("k")
}

func TestAnErasureFindsAnEventThatHasOutlivedItsRecord(t *testing.T) {
	test := func(g *rig) {
		app := &receiver{}
		app.down.Store(true)
		n := g.start(shortWindow, retention(time.Second), app.listen)
		n.give(ordered("k", "jane"), unknown)
		require.NoError(g, n.resolve("k", executed("ok")))
		g.awaitEvicted()
		g.await("the labels to expire", func() bool {
			for _, err := range n.Store().Verdicts(g.Context(), store.Filter{Label: allOfJane.Label}) {
				require.NoError(g, err)
				return false
			}
			return len(n.withOrder("jane")) == 0
		})
		done, err := n.erase(allOfJane)
		require.NoError(g, err)
		assert.Equal(g, 1, done.Records)
		assert.Zero(g, g.count("webhooks/"))
	}
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); test(newRig(t)) })
	t.Run("none", func(t *testing.T) { t.Parallel(); test(newRigWithoutArchive(t)) })
}

func TestADamagedRecordStopsNoErasureOfAnother(t *testing.T) {
	t.Parallel()
	for name, e := range map[string]store.Erasure{"label": allOfJane, "tenant": {Tenant: "shop"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := damageJane(newRig(t))
			require.NoError(t, n.resolve("bad letter", executed("secret")))
			done, err := n.erase(e)
			require.ErrorIs(t, err, store.ErrDamaged)
			assert.NotErrorIs(t, err, store.ErrUnavailable)
			assert.Equal(t, 3, done.Records)
			assert.ElementsMatch(t, []store.ID{idOf("bad in the archive"), idOf("bad in etcd"), idOf("bad entry")}, done.Damaged)
			n.requireGone("secret")

			n.check(store.CheckOptions{AcceptLoss: true})
			_, err = n.erase(e)
			require.NoError(t, err)
			n.requireGone("jane")
		})
	}
}

func TestAnErasureDropsAnEventThatComesMeanwhile(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	app := &receiver{}
	app.down.Store(true)
	server, tool := g.start(app.listen), g.start()
	tool.stop()
	server.give(ordered("k", "jane"), unknown)
	server.give(ordered("other", "john"), unknown)
	var settled atomic.Bool
	tool.hook.Store(new(func(req any, send func() error) error {
		if get, ok := req.(*pb.RangeRequest); ok && bytes.HasPrefix(get.Key, []byte(prefix+"log/")) && !settled.Swap(true) {
			assert.NoError(t, server.resolve("k", executed("ok")))
		}
		return send()
	}))
	_, err := tool.erase(allOfJane)
	require.NoError(t, err)
	server.requireGone("jane")
	assert.EqualValues(t, 1, g.count("webhooks/"), "the other key's event stays")
}

// racedRepair runs a function between a check's reading of a row and its repair.
type racedRepair struct {
	cold.Upkeep
	before func()
}

func (r racedRepair) Rewrite(ctx context.Context, rows []cold.Numbered, logs []cold.LogRow) error {
	r.before()
	return r.Upkeep.Rewrite(ctx, rows, logs)
}

func TestARepairUndoesNoErasure(t *testing.T) {
	t.Parallel()
	stopped := func(t *testing.T) (*rig, *node) {
		t.Parallel()
		g := newRig(t)
		n := g.start()
		n.give(ordered("k", "jane"), executed("card#1"))
		g.awaitCopied("k")
		n.stop()
		return g, n
	}
	requireNoValue := func(g *rig) {
		_, rows, err := g.archive.Lookup(g.Context(), []store.ID{idOf("k")})
		require.NoError(g, err)
		require.Nil(g, rows[0].Value)
	}
	t.Run("in the archive", func(t *testing.T) {
		g, n := stopped(t)
		g.spoil(otherAmount, "k")
		g.archive.Upkeep = racedRepair{g.archive.Upkeep, func() { n.eraseKey("k") }}
		n.requireCheck(store.CheckOptions{}, 1, 1)
		requireNoValue(g)
	})
	t.Run("in etcd", func(t *testing.T) {
		g, n := stopped(t)
		n.dropReply(puts("log/"))
		_, err := n.erase(allOfJane)
		require.ErrorIs(t, err, store.ErrUnavailable, "so the archive still has it")
		g.flipInEtcd("done/", "k", 10)
		n.requireCheck(store.CheckOptions{AcceptLoss: true}, 1, 1)
		assert.Empty(t, n.record("k").Labels)
		requireNoValue(g)
	})
}

func TestAnErasureReachesADamagedLogRow(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.give(withOrder("k", "jane"), unknown)
	n.free("k", "secret")
	id, db := idOf("k"), g.rawArchive()
	count := func(query string) (rows int) {
		require.NoError(t, db.QueryRow(query, id[:]).Scan(&rows))
		return rows
	}
	g.await("the archive's copy", func() bool { return count("SELECT count(*) FROM log WHERE id = ? AND kind = 'no_effect'") == 1 })
	n.stop()
	_, err := g.etcd.Delete(t.Context(), prefix+"log/", clientv3.WithPrefix())
	require.NoError(t, err)
	_, err = db.Exec("UPDATE log_values SET value = CAST(x'02ff' || 'secret' AS BLOB)")
	require.NoError(t, err)

	_, err = n.erase(store.Erasure{ID: id})
	require.NoError(t, err)
	assert.Zero(t, count("SELECT count(*) FROM log_values WHERE id = ? AND instr(value, CAST('secret' AS BLOB))"))
	assert.Zero(t, count("SELECT count(*) FROM log WHERE id = ? AND instr(reason, CAST('secret' AS BLOB))"))
}

// movedRow is an index whose first read misses its row, as if that had moved behind the cursor.
type movedRow struct {
	cold.Details
	read atomic.Bool
}

func (m *movedRow) Labelled(ctx context.Context, sum int64) iter.Seq2[store.ID, error] {
	if !m.read.Swap(true) {
		return func(func(store.ID, error) bool) {}
	}
	return m.Details.Labelled(ctx, sum)
}

func TestAnErasureFindsALabelThatMovesInTheIndex(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.give(withOrder("k", "jane"), executed("secret"))
	id, db := idOf("k"), g.rawArchive()
	g.await("the archive's copy", func() bool { return db.QueryRow("SELECT 1 FROM labels WHERE id = ?", id[:]).Scan(new(int)) == nil })
	n.stop()
	_, err := g.etcd.Delete(t.Context(), prefix+"with-label/", clientv3.WithPrefix())
	require.NoError(t, err)
	g.archive.Details = &movedRow{Details: g.archive.Details}
	done, err := n.erase(allOfJane)
	require.NoError(t, err)
	assert.Equal(t, 1, done.Records)
}
