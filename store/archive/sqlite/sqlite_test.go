package sqlite

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// The tests that both engines share are in ../internal/tables.

func ready(t *testing.T) (*DB, *engine) {
	e, err := newEngine(filepath.Join(t.TempDir(), "archive.db"))
	require.NoError(t, err)
	db := tables.New(e.Pools, e)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	require.NoError(t, db.Init(t.Context()))
	return db, e
}

func TestSQLiteWALRestartsUnderLookups(t *testing.T) {
	t.Parallel()
	db, e := ready(t)
	const batchBytes = 64 << 10
	e.maxWAL = batchBytes
	ctx, stop := context.WithCancel(t.Context())
	var readers errgroup.Group
	readers.Go(func() (err error) {
		for ctx.Err() == nil && err == nil {
			_, _, err = db.Lookup(t.Context(), []record.ID{{1}})
		}
		return err
	})
	const batches = 40
	for n := range int64(batches) {
		row := cold.Row{ID: record.ID{2, byte(n)}, State: record.Completed, Value: slices.Repeat([]byte{1}, batchBytes)}
		require.NoError(t, db.Append(t.Context(), cold.Batch{From: n, Through: n + 1, Rows: []cold.Row{row}}))
	}
	stop()
	require.NoError(t, readers.Wait())
	wal, err := os.Stat(e.path + "-wal")
	require.NoError(t, err)
	require.Less(t, wal.Size(), int64(batches*batchBytes/2))
}

// A plan that scans receipts passes every other test, and is ruinous at size.
func TestLookupUsesTheIndex(t *testing.T) {
	t.Parallel()
	_, e := ready(t)
	rows, err := e.Writer.Query("EXPLAIN QUERY PLAN "+e.SQL(tables.Schema(2).Fit(lookupSQL)), []byte{})
	require.NoError(t, err)
	defer rows.Close()
	var plan string
	for rows.Next() {
		var ignored int
		var step string
		require.NoError(t, rows.Scan(&ignored, &ignored, &ignored, &step))
		plan += step + "\n"
	}
	require.NoError(t, rows.Err())
	require.Contains(t, plan, "SEARCH r USING INDEX receipts_by_id (<expr>>? AND <expr><?)")
}
