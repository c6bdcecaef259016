package tables_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
)

func TestSQLiteFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	db := sqliteAt(t, filepath.Join(dir, "archive.db"))
	everyCall(t.Context(), db)
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, files, "only Init creates anything")

	add(t, ready(t, db), newRows(0, 1))
	files, err = os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 4)
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode(), file.Name())
	}
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2"} {
		var got string
		require.NoError(t, db.Pools().Writer.QueryRow("PRAGMA "+pragma).Scan(&got))
		require.Equal(t, want, got, pragma)
	}

	require.NoError(t, db.Drop(t.Context()))
	files, err = os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, files)
}

func TestSQLiteLeavesAStrangeFileAlone(t *testing.T) {
	t.Parallel()
	path, text := filepath.Join(t.TempDir(), "notes.txt"), strings.Repeat("not a database\n", 100)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	require.ErrorContains(t, sqliteAt(t, path).Init(t.Context()), "not a database")
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, text, string(after))
}

func TestSQLiteReadsDuringAWrite(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "archive.db")
	db := ready(t, sqliteAt(t, path))
	tx, err := db.Pools().Writer.Begin()
	require.NoError(t, err)
	_, err = tx.Exec("UPDATE progress SET copied_through = 9")
	require.NoError(t, err)
	for _, reader := range []*tables.DB{db, ready(t, sqliteAt(t, path))} {
		progress, _ := lookup(t, reader)
		require.Zero(t, progress.CopiedThrough)
	}
	require.NoError(t, tx.Rollback())
}

// A plan that scans receipts passes every other test, and is ruinous at size.
func TestSQLiteQueriesUseIndexes(t *testing.T) {
	t.Parallel()
	db := ready(t, sqliteAt(t, filepath.Join(t.TempDir(), "archive.db")))
	plan := func(query string, args ...any) (steps string) {
		rows, err := db.Pools().Writer.Query("EXPLAIN QUERY PLAN "+db.Pools().SQL(query), args...)
		require.NoError(t, err)
		defer rows.Close()
		for rows.Next() {
			var ignored int
			var step string
			require.NoError(t, rows.Scan(&ignored, &ignored, &ignored, &step))
			steps += step + "\n"
		}
		require.NoError(t, rows.Err())
		return steps
	}
	byKey, args := db.RowsStatement(cold.RowQuery{Prefix: []byte{1}})
	require.Contains(t, plan(byKey, args...), "SEARCH r USING INDEX receipts_by_id")
	byTime, args := db.RowsStatement(cold.RowQuery{Since: epoch})
	require.Contains(t, plan(byTime, args...), "SEARCH r USING INTEGER PRIMARY KEY (rowid>? AND rowid<?)")
	require.Contains(t, plan(tables.CurrentSchema.Fit(tables.LogsByRevision), 1, 1, 1, 1, 1), "SEARCH l USING INDEX log_by_revision")
	require.Contains(t, plan(tables.ExpireResponses, 1, 1), "responses_by_age")
	require.NotContains(t, plan(tables.ExpireResponses, 1, 1)+plan(tables.ExpireLogValues, 1, 1), "SCAN")
}
