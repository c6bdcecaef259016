package sqltx_test

import (
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest/pgtest"
)

// BenchmarkReconciler measures one verdict of "no effect", with fsync on and as many
// questions at once as the store asks.
func BenchmarkReconciler(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) {
		path := filepath.Join(b.TempDir(), "ledger.db")
		require.NoError(b, sqlconn.CreateSQLite(b.Context(), path))
		benchmarkReconciler(b, path)
	})
	b.Run("postgres", func(b *testing.B) { benchmarkReconciler(b, pgtest.Start(b, pgtest.Fsync()).URL) })
}

func benchmarkReconciler(b *testing.B, target string) {
	db, err := sqlconn.Open(target)
	require.NoError(b, err)
	defer db.Close()
	effects := sqltx.New(db, sqltx.DialectOf(target), sqltx.Config{})
	require.NoError(b, effects.CreateTable(b.Context()))
	var questions errgroup.Group
	questions.SetLimit(32)
	for n := 0; b.Loop(); n++ {
		record := store.Record{ID: store.NewID("acme", "POST /pay", strconv.Itoa(n)), Fence: 1}
		questions.Go(func() error {
			_, err := effects.Reconciler().Ask(b.Context(), record)
			return err
		})
	}
	require.NoError(b, questions.Wait())
}
