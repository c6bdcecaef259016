package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

// moveTarget is the archive that a store moves to. A test can act after each of its commits.
type moveTarget struct {
	*archive.DB
	rig   *rig
	path  string
	after func(store.Batch) error
}

func (g *rig) sqliteTarget() *moveTarget {
	path := filepath.Join(g.TempDir(), "target.db")
	return &moveTarget{DB: g.sqlite(path), rig: g, path: path}
}

func (g *rig) postgresTarget() *moveTarget {
	db, err := archive.OpenPostgres(pgtest.Database(g), store.DefaultNamespace)
	require.NoError(g, err)
	g.Cleanup(func() { _ = db.Close() })
	return &moveTarget{DB: db, rig: g}
}

func (m *moveTarget) Append(ctx context.Context, batch store.Batch) error {
	if err := m.DB.Append(ctx, batch); err != nil || m.after == nil {
		return err
	}
	return m.after(batch)
}

// once acts after the next commit that matches.
func (m *moveTarget) once(match func(store.Batch) bool, act func() error) {
	m.after = func(batch store.Batch) error {
		if !match(batch) {
			return nil
		}
		m.after = nil
		return act()
	}
}

func hasRows(b store.Batch) bool  { return len(b.Rows) > 0 }
func endsPass(b store.Batch) bool { return b.Settings != nil }

func (m *moveTarget) move() store.Move { return store.Move{From: m.rig.archive.real(), To: m} }

func (m *moveTarget) copy() error {
	return store.CopyArchive(m.rig.Context(), m.rig.etcd, m.move(), store.Config{})
}

func (m *moveTarget) tryFinish() (bool, error) {
	return store.FinishMove(m.rig.Context(), m.rig.etcd, m.move(), store.Config{})
}

// finish returns the rig of processes that have the new archive.
func (m *moveTarget) finish() *rig {
	g := m.rig
	g.Helper()
	moved, err := m.tryFinish()
	require.NoError(g, err)
	require.True(g, moved)
	next := &rig{T: g.T, env: g.env, etcd: g.etcd, runs: g.runs, archive: &tappedArchive{Upkeep: m.DB, Details: m.DB}}
	next.archive.use(m.DB)
	return next
}

func rowsOf(t testing.TB, db *archive.DB) (rows []store.Row, logs []store.LogRow) {
	for row, err := range db.Rows(t.Context(), store.RowQuery{OldestFirst: true}) {
		require.NoError(t, err)
		rows = append(rows, row)
	}
	for row, err := range db.Logs(t.Context(), nil) {
		require.NoError(t, err)
		logs = append(logs, row)
	}
	return rows, logs
}

// requireWhole checks that the target has just what the old archive has.
func (m *moveTarget) requireWhole() {
	m.rig.Helper()
	wantRows, wantLogs := rowsOf(m.rig, m.rig.archive.real())
	rows, logs := rowsOf(m.rig, m.DB)
	require.NotEmpty(m.rig, wantRows)
	require.Equal(m.rig, wantRows, rows)
	require.Equal(m.rig, wantLogs, logs)
}

// archived returns once the keys are paid, and only the archive has them.
func (n *node) archived(keys ...string) {
	for _, key := range keys {
		n.pay(key)
	}
	n.rig.awaitEvicted()
}

func (n *node) eraseKey(key string) {
	n.rig.Helper()
	_, err := n.Store().Erase(n.rig.Context(), record.Erasure{ID: idOf(key), By: "support", Reason: "asked to"})
	require.NoError(n.rig, err)
}

func TestAMoveTakesEverythingAlong(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	old, to := g.start(shortWindow), g.postgresTarget()
	labelled := func(key string) store.Request {
		req := request(key)
		req.Labels = store.Labels{"order": key}
		return req
	}
	old.give(labelled("early"), executed("early#1"))
	old.give(labelled("erased"), executed("secret"))
	old.give(labelled("letter"), store.Verdict{Outcome: store.Unknown})
	old.give(request("settled"), store.Verdict{Outcome: store.Unknown})
	g.awaitEvicted()
	var backup bytes.Buffer
	_, err := old.Store().Backup(t.Context(), &backup)
	require.NoError(t, err)

	require.NoError(t, to.copy())
	_, err = store.Open(t.Context(), g.etcd, to, store.Config{})
	require.ErrorIs(t, err, record.FinishMove)
	old.eraseKey("erased")
	require.NoError(t, old.resolve("settled", executed("settled#1")))
	old.archived("late")
	g.archive.frozen.Store(true)
	old.pay("hot")
	open := old.begin(request("open"))

	next := to.finish()
	to.requireWhole()
	require.NoError(t, open.end(executed("open#1")).err)
	_, err = old.try("refused")
	require.Error(t, err, "a process that has the old archive took a key")
	require.Zero(t, g.ran("refused"))
	old.awaitLog("has moved from this archive")
	old.stop()
	_, err = g.tryStart(&tap{})
	require.ErrorIs(t, err, record.PassNewArchive)

	n := next.start(shortWindow)
	n.archived("new")
	for _, key := range []string{"early", "settled", "late", "hot", "open", "new"} {
		require.Equal(t, key+"#1", n.pay(key))
	}
	_, err = n.try("erased")
	require.ErrorIs(t, err, store.ErrResponseExpired)
	for key, want := range map[string]int{"early": 1, "letter": 1, "erased": 0} {
		found, err := n.Store().FindLabel(t.Context(), store.Label{Name: "order", Value: key}, 10)
		require.NoError(t, err)
		require.Len(t, found.Records, want, key)
	}
	n.requireCheck(store.CheckOptions{}, 0, 0)
	_, err = n.Store().BackupAfter(t.Context(), &bytes.Buffer{}, &backup)
	require.ErrorContains(t, err, "take a full one")

	require.NoError(t, to.copy(), "a move that is done")
	moved, err := to.tryFinish()
	require.NoError(t, err)
	require.False(t, moved)
}

func TestAMoveThatRacedAnEviction(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.sqliteTarget()
	n.archived("early")
	require.NoError(t, to.copy())
	to.once(endsPass, func() error { n.archived("raced"); return nil })
	to.finish()
	to.requireWhole()
}

func TestAnInterruptedMoveGoesOn(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.postgresTarget()
	n.give(request("settled"), store.Verdict{Outcome: store.Unknown})
	require.NoError(t, n.resolve("settled", executed("settled#1")))
	// These are more than one batch holds.
	for i := range 20 {
		n.give(request(fmt.Sprint("large", i)), executed(strings.Repeat("x", 900<<10)))
	}
	g.awaitEvicted()

	killed, rows := errors.New("killed"), 0
	to.after = func(b store.Batch) error { rows += len(b.Rows); return killed }
	require.ErrorIs(t, to.copy(), killed)
	require.Less(t, rows, 21)
	n.archived("meanwhile")
	require.ErrorIs(t, to.copy(), killed)
	require.Equal(t, 22, rows, "it began again")
	_, err := to.tryFinish()
	require.ErrorIs(t, err, killed)
	require.Equal(t, "after#1", n.pay("after"), "the store stays on its archive")
	g.awaitEvicted()

	to.after = nil
	dropped := n.dropReply(puts("meta"))
	moved, err := store.FinishMove(t.Context(), n.client, to.move(), store.Config{})
	receive(t, dropped)
	require.NoError(t, err)
	require.True(t, moved)
	to.requireWhole()
}

func TestAMoveNoticesThatItsTargetLostCommits(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.sqliteTarget()
	n.archived("early")
	require.NoError(t, to.copy())
	standby := (&rig{T: t, path: to.path}).backupArchive()
	n.archived("lost")
	to.once(hasRows, func() error { to.DB = standby; return nil })
	to.finish()
	to.requireWhole()
}

func TestAMoveRefusesAnArchiveThatWentBack(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.sqliteTarget()
	n.archived("early")
	to.once(hasRows, func() error { return context.Canceled })
	require.Error(t, to.copy())
	n.stop()
	older, restoreEtcd := g.backupArchive(), g.snapshotEtcd()

	n = g.start(shortWindow)
	n.archived("forgotten")
	to.once(hasRows, func() error { return context.Canceled })
	require.Error(t, to.copy())
	n.stop()

	restoreEtcd()
	g.archive.use(older)
	g.start(shortWindow).archived("in its place")
	_, err := to.tryFinish()
	require.ErrorIs(t, err, record.ReopenOnTarget)
}

func TestAMoveCopiesNoDamage(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.sqliteTarget()
	n.archived("a")
	g.spoil("UPDATE receipts SET status = status + 2", "a")
	require.ErrorIs(t, to.copy(), record.CheckThenMove)
	n.requireCheck(store.CheckOptions{}, 1, 1)
	require.NoError(t, to.copy())
	to.requireWhole()
}

func TestASecondErasureReachesAMovesTarget(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.sqliteTarget()
	stale := n.begin(request("a"))
	n.lapse("a")
	require.NoError(t, n.resolve("a", noEffect))
	n.eraseKey("a")
	n.archived("b")
	require.NoError(t, to.copy())

	stale.end(executed("secret"))
	g.awaitEvicted()
	require.NoError(t, to.copy())
	n.eraseKey("a")
	g.awaitEvicted()
	to.finish()
	to.requireWhole()
}

func TestAMoveTakesOnlyAnEmptyArchive(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.sqliteTarget()
	n.archived("a")
	require.NoError(t, to.copy())
	var backup bytes.Buffer
	_, err := n.Store().Backup(t.Context(), &backup)
	require.NoError(t, err)
	to.finish()

	// The copy has the same identity and records, and was taken during the move.
	staging := newRig(t)
	_, err = store.Restore(t.Context(), staging.etcd, staging.cold(), store.Config{}, &backup)
	require.NoError(t, err)
	inUse := &moveTarget{DB: to.DB, rig: staging}
	moved, err := inUse.tryFinish()
	require.NoError(t, err)
	require.False(t, moved)
	require.ErrorIs(t, inUse.copy(), record.EmptyTarget)
}

func TestReopenDoesNotGoBackToAnArchiveThatWasLeft(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n, to := g.start(shortWindow), g.sqliteTarget()
	n.archived("a")
	require.NoError(t, to.copy())
	n.stop()
	to.finish().start(shortWindow).archived("b")
	_, err := store.Reopen(t.Context(), g.etcd, g.cold(), store.Config{}, store.ReopenOptions{})
	require.ErrorIs(t, err, record.PassNewArchive)
	_, err = store.Reopen(t.Context(), newRigWithoutArchive(t).etcd, g.cold(), store.Config{}, store.ReopenOptions{})
	require.ErrorIs(t, err, record.PassNewArchive, "after the loss of etcd")
}
