package tables_test

import (
	"context"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/pgtest"
)

// opener opens one more handle on the same archive, as another process would.
type opener func() *tables.DB

func closing(t testing.TB, db *tables.DB, err error) *tables.DB {
	t.Helper()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func sqliteAt(t testing.TB, path string) *tables.DB {
	db, err := archive.OpenSQLite(path)
	return closing(t, db, err)
}

func postgresAt(t testing.TB, url, namespace string) *tables.DB {
	db, err := archive.OpenPostgres(url, namespace)
	return closing(t, db, err)
}

func onBoth(t *testing.T, test func(*testing.T, opener)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "odd #?%20 name.db")
		test(t, func() *tables.DB { return sqliteAt(t, path) })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		url := pgtest.Database(t)
		test(t, func() *tables.DB { return postgresAt(t, url, "Odd.name-1") })
	})
	t.Run("pgbouncer", func(t *testing.T) {
		t.Parallel()
		url := pgtest.Pooler(t, pgtest.Database(t))
		test(t, func() *tables.DB { return postgresAt(t, url, `It's\odd`) })
	})
}

func ready(t testing.TB, db *tables.DB) *tables.DB {
	t.Helper()
	require.NoError(t, db.Init(t.Context()))
	return db
}

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 123456000, time.UTC)

func second(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }

func newRow(n int) cold.Row {
	return cold.Row{
		ID: record.NewID("acme", "POST /v1/charges", strconv.Itoa(n)), Fingerprint: record.Fingerprint{1, byte(n)},
		State: record.Completed, Status: 201, Fence: 1<<40 + int64(n), StartedAt: second(n), FinishedAt: second(n + 1),
		Value: fmt.Appendf(nil, "\x00\xffvalue %d", n),
	}
}

func newRows(from, to int) (rows []cold.Row) {
	for n := from; n < to; n++ {
		rows = append(rows, newRow(n))
	}
	return rows
}

func newLog(n int, fence int64, kind record.LogKind) cold.LogRow {
	return cold.LogRow{ID: newRow(n).ID, Fence: fence, Kind: kind, At: second(n), By: "on-call", Reason: "why", Value: []byte("entry")}
}

func add(t testing.TB, db *tables.DB, rows []cold.Row, logs ...cold.LogRow) {
	t.Helper()
	progress, _ := lookup(t, db)
	require.NoError(t, db.Append(t.Context(), cold.Batch{From: progress.CopiedThrough, Through: progress.CopiedThrough + 1, Rows: rows, Logs: logs}))
}

func lookup(t testing.TB, db *tables.DB, rows ...cold.Row) (cold.Progress, []cold.Row) {
	t.Helper()
	var ids []record.ID
	for _, row := range rows {
		ids = append(ids, row.ID)
	}
	progress, found, err := db.Lookup(t.Context(), ids)
	require.NoError(t, err)
	return progress, found
}

func collect[T any](t testing.TB, items iter.Seq2[T, error]) (all []T) {
	t.Helper()
	for item, err := range items {
		require.NoError(t, err)
		all = append(all, item)
	}
	return all
}

func firstError[T any](items iter.Seq2[T, error]) error {
	for _, err := range items {
		return err
	}
	return nil
}

func reversed(rows []cold.Row) []cold.Row {
	rows = slices.Clone(rows)
	slices.Reverse(rows)
	return rows
}

// everyCall returns the error of each method but Init.
func everyCall(ctx context.Context, db *tables.DB) map[string]error {
	_, _, lookupErr := db.Lookup(ctx, []record.ID{{1}})
	_, expireErr := db.Expire(ctx, epoch, 1)
	return map[string]error{
		"Lookup": lookupErr, "Expire": expireErr, "Bind": db.Bind(ctx, "s"), "Append": db.Append(ctx, cold.Batch{}),
		"Rows": firstError(db.Rows(ctx, cold.RowQuery{})), "Logs": firstError(db.Logs(ctx, nil)),
	}
}

func TestMissingArchiveIsNeverEmpty(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := open()
		for call, err := range everyCall(t.Context(), db) {
			require.ErrorIs(t, err, record.ErrNoStore, call)
		}
		add(t, ready(t, open()), newRows(0, 1))
		_, found := lookup(t, db, newRow(0))
		require.Len(t, found, 1, "a handle recovers once the archive exists")

		require.NoError(t, db.Drop(t.Context()))
		_, _, err := open().Lookup(t.Context(), nil)
		require.ErrorIs(t, err, record.ErrNoStore)
	})
}

func TestConcurrentInitGivesOneIdentity(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		var group errgroup.Group
		dbs := []*tables.DB{open(), open(), open(), open(), open(), open()}
		for _, db := range dbs {
			group.Go(func() error { return db.Init(t.Context()) })
		}
		require.NoError(t, group.Wait())
		first, _ := lookup(t, dbs[0])
		require.Regexp(t, "^[0-9a-f]{32}$", first.Identity)
		for _, db := range dbs {
			progress, _ := lookup(t, db)
			require.Equal(t, cold.Progress{Identity: first.Identity}, progress)
		}
	})
}

func TestNewerSchemaIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		_, err := db.Pools().Writer.Exec(db.Pools().SQL("INSERT INTO @schema_versions (version_id, is_applied) VALUES ($1, true)"), tables.UnreadableSchema)
		require.NoError(t, err)
		require.ErrorIs(t, open().Init(t.Context()), record.ErrFormat)
		for call, err := range everyCall(t.Context(), db) {
			require.ErrorIs(t, err, record.ErrFormat, call)
		}
	})
}

func TestLostProgressIsAnError(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		_, err := db.Pools().Writer.Exec(db.Pools().SQL("DELETE FROM @progress"))
		require.NoError(t, err)
		_, _, err = db.Lookup(t.Context(), nil)
		require.ErrorIs(t, err, record.ErrFormat)
	})
}

func TestFirstBindWins(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		require.NoError(t, db.Bind(t.Context(), "first"))
		require.NoError(t, db.Bind(t.Context(), "second"))
		progress, _ := lookup(t, db)
		require.Equal(t, "first", progress.Store)
	})
}

func TestRowsComeBackExactly(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		rows := newRows(0, 100)
		rows[1].Value = nil
		rows[2].State, rows[2].Status, rows[2].StartedAt = record.InDoubt, 0, time.Time{}
		rows[3].ID = rows[4].ID
		rows[3].ID[31]++ // the same index entry on SQLite
		rows[5].ID, rows[6].ID = record.ID{}, record.ID(slices.Repeat([]byte{0xff}, 32))
		require.NoError(t, db.Append(t.Context(), cold.Batch{Through: 7, At: epoch, Rows: rows}))
		require.NoError(t, db.Append(t.Context(), cold.Batch{From: 7, Through: 9}))

		neighbour := rows[4]
		neighbour.ID[30]++
		progress, found := lookup(t, open(), slices.Concat(newRows(100, 110), rows, rows[:2], []cold.Row{neighbour})...)
		require.ElementsMatch(t, rows, found)
		require.EqualValues(t, 9, progress.CopiedThrough)
		require.Equal(t, epoch, progress.CopiedAt)
		for _, misses := range [][]cold.Row{nil, {neighbour}, newRows(100, 200)} {
			again, found := lookup(t, db, misses...)
			require.Equal(t, progress, again)
			require.Empty(t, found)
		}
	})
}

func TestAppendComparesProgress(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		const rivals = 4
		results := make(chan error)
		for n := range rivals {
			rival := open()
			go func() {
				results <- rival.Append(t.Context(), cold.Batch{Through: 5, Rows: newRows(n, n+1), Logs: []cold.LogRow{newLog(n, 1, record.LogLate)}})
			}()
		}
		lost := 0
		for range rivals {
			if err := <-results; err != nil {
				require.ErrorIs(t, err, cold.ErrArchiveMoved)
				lost++
			}
		}
		require.Equal(t, rivals-1, lost)
		require.Len(t, collect(t, db.Rows(t.Context(), cold.RowQuery{})), 1)
		require.Len(t, collect(t, db.Logs(t.Context(), nil)), 1)
		require.ErrorIs(t, db.Append(t.Context(), cold.Batch{From: 5, Through: 4}), record.ErrInvalid)
	})
}

func TestFailedAppendChangesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		_, err := db.Pools().Writer.Exec(db.Pools().SQL("DROP TABLE @log_values")) // the last table that Append writes
		require.NoError(t, err)
		require.Error(t, db.Append(t.Context(), cold.Batch{Through: 1, Rows: newRows(0, 3), Logs: []cold.LogRow{newLog(0, 1, record.LogLate)}}))
		progress, found := lookup(t, db, newRows(0, 3)...)
		require.Zero(t, progress.CopiedThrough)
		require.Empty(t, found)
	})
}

func TestExistingRowsStayAsTheyAre(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		receipt, entry := newRow(0), newLog(0, 1, record.LogLate)
		receipt.Value, entry.Value = nil, nil
		add(t, db, []cold.Row{receipt, newRow(1)}, entry)
		changed := newRows(0, 3)
		for i := range changed {
			changed[i].Status, changed[i].Value = 402, []byte("other")
		}
		add(t, db, slices.Concat(newRows(2, 3), changed, newRows(3, 4)), newLog(0, 1, record.LogLate))
		add(t, db, newRows(4, 5))
		require.Equal(t, append(reversed(newRows(1, 5)), receipt), collect(t, db.Rows(t.Context(), cold.RowQuery{})))
		require.Equal(t, []cold.LogRow{entry}, collect(t, db.Logs(t.Context(), nil)))
	})
}

// Row n is appended with revision n+1, so any one snapshot has exactly
// CopiedThrough rows.
func TestLookupIsOneSnapshot(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		writer, reader, rows := ready(t, open()), open(), newRows(0, 60)
		group, ctx := errgroup.WithContext(t.Context())
		group.Go(func() error {
			for n := range int64(len(rows)) {
				if err := writer.Append(ctx, cold.Batch{From: n, Through: n + 1, Rows: rows[n : n+1]}); err != nil {
					return err
				}
			}
			return nil
		})
		for seen := 0; seen < len(rows) && ctx.Err() == nil; {
			progress, found := lookup(t, reader, rows...)
			seen = len(found)
			require.EqualValues(t, progress.CopiedThrough, seen)
		}
		require.NoError(t, group.Wait())
	})
}

func TestReceiptsAreAppendOnly(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		entry := newLog(0, 1, record.LogExecuted)
		add(t, db, newRows(0, 1), entry)
		statements := []string{
			"UPDATE @receipts SET status = 500", "DELETE FROM @receipts", "DELETE FROM @receipts WHERE seq = 1",
			"UPDATE @log SET at = 0", "DELETE FROM @log",
			"INSERT INTO @receipts SELECT * FROM @receipts WHERE true ON CONFLICT (seq) DO UPDATE SET status = 500",
		}
		if db.Pools().Schema == "" {
			statements = append(statements,
				"REPLACE INTO receipts SELECT seq, randomblob(32), fingerprint, 4, 500, 0, 0, 0, NULL, NULL FROM receipts",
				"REPLACE INTO receipts SELECT NULL, id, fingerprint, 4, 500, 0, 0, 0, NULL, NULL FROM receipts",
				"REPLACE INTO log SELECT id, fence, kind, 0, author, reason, NULL, NULL FROM log")
		} else {
			statements = append(statements, "TRUNCATE @receipts", "TRUNCATE @log",
				"SET LOCAL session_replication_role = replica; DELETE FROM @receipts")
		}
		for _, statement := range statements {
			_, err := db.Pools().Writer.Exec(db.Pools().SQL(statement))
			require.ErrorContains(t, err, "is append-only", statement)
		}
		require.Equal(t, newRows(0, 1), collect(t, db.Rows(t.Context(), cold.RowQuery{})))
		require.Equal(t, []cold.LogRow{entry}, collect(t, db.Logs(t.Context(), nil)))
	})
}

func TestExpireTakesTheOldestValues(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		rows := newRows(0, 10) // row n finished at second n+1
		add(t, db, reversed(rows), newLog(0, 1, record.LogLate), newLog(6, 1, record.LogLate))
		for _, step := range []struct{ dropped, left int }{{3 + 1, 7}, {2, 5}, {0, 5}} {
			dropped, err := db.Expire(t.Context(), second(6), 3)
			require.NoError(t, err)
			require.Equal(t, step.dropped, dropped)
			require.Equal(t, rows[10-step.left:], collect(t, db.Rows(t.Context(), cold.RowQuery{WithValue: true})))
		}
		for n := range 5 {
			rows[n].Value = nil
		}
		_, found := lookup(t, db, rows...)
		require.ElementsMatch(t, rows, found)
		expired := newLog(0, 1, record.LogLate)
		expired.Value = nil
		require.ElementsMatch(t, []cold.LogRow{expired, newLog(6, 1, record.LogLate)}, collect(t, db.Logs(t.Context(), nil)))
		_, err := db.Expire(t.Context(), second(99), -1)
		require.ErrorIs(t, err, record.ErrInvalid)
	})
}

func TestRowQueries(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		require.Empty(t, collect(t, db.Rows(t.Context(), cold.RowQuery{})))
		const span = tables.PageRows + 10
		rows := newRows(0, 3*span)
		var sameKey []cold.Row
		for n := range rows {
			if n%2 != 0 {
				rows[n].Value = nil
				continue
			}
			rows[n].ID = record.NewID(strconv.Itoa(n), "POST /v1/charges", "shared")
			sameKey = append(sameKey, rows[n])
		}
		require.Greater(t, len(sameKey), tables.PageRows)
		rows[1].State, rows[len(rows)-1].State = record.Failed, record.Failed
		add(t, db, rows)
		for name, c := range map[string]struct {
			query cold.RowQuery
			want  []cold.Row
		}{
			"all":              {cold.RowQuery{}, rows},
			"key":              {cold.RowQuery{Prefix: rows[0].ID[:8]}, sameKey},
			"id":               {cold.RowQuery{Prefix: rows[50].ID[:]}, rows[50:51]},
			"key and time":     {cold.RowQuery{Prefix: rows[0].ID[:8], Until: second(3)}, sameKey[:2]},
			"past empty pages": {cold.RowQuery{State: record.Failed}, []cold.Row{rows[1], rows[len(rows)-1]}},
			"time":             {cold.RowQuery{Since: second(3), Until: second(6)}, rows[3:6]},
			"nanoseconds":      {cold.RowQuery{Since: second(3).Add(1), Until: second(6).Add(1)}, rows[4:7]},
			"with value":       {cold.RowQuery{WithValue: true}, sameKey},
		} {
			require.Equal(t, reversed(c.want), collect(t, db.RowsInSpans(t.Context(), c.query, span)), name)
			c.query.OldestFirst = true
			require.Equal(t, c.want, collect(t, db.RowsInSpans(t.Context(), c.query, span)), name)
		}
	})
}

func TestListingHoldsNoConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		rows := newRows(0, 10)
		for n := range rows {
			rows[n].Value = slices.Repeat([]byte{byte(n)}, tables.PageBytes/8) // pages and inserts split by size
		}
		add(t, db, rows)
		var listed []cold.Row
		for row, err := range db.Rows(t.Context(), cold.RowQuery{}) {
			require.NoError(t, err)
			require.Zero(t, db.Pools().Reader.Stats().InUse)
			listed = append(listed, row)
			add(t, db, newRows(100+len(listed), 101+len(listed)))
		}
		require.Equal(t, reversed(rows), listed)
	})
}

func TestLogs(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		var logs []cold.LogRow
		for fence := range int64(tables.PageRows/3 + 5) {
			logs = append(logs, newLog(0, fence, record.LogConflict), newLog(0, fence, record.LogLate), newLog(0, fence, record.LogNoEffect))
		}
		logs[0].By, logs[0].Reason = "", "NUL \x00, bad UTF-8 \xff, '); --"
		other := newLog(1, 1, record.LogClosed)
		add(t, db, nil, append([]cold.LogRow{other}, logs...)...)
		require.Equal(t, logs, collect(t, db.Logs(t.Context(), logs[0].ID[:8])))
		require.Equal(t, []cold.LogRow{other}, collect(t, db.Logs(t.Context(), other.ID[:])))
		require.Len(t, collect(t, db.Logs(t.Context(), nil)), len(logs)+1)
	})
}
