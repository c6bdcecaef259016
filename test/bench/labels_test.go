package bench

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

var receipts = flag.Int64("receipts", 100_000, "receipts in the archives of BenchmarkLabel and BenchmarkOldStore")

// BenchmarkLabel times a whole search by label, for payments that only the archive has. The other
// receipts are made in SQL, with ids and labels spread evenly over their ranges.
func BenchmarkLabel(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) {
		path := filepath.Join(b.TempDir(), "archive.db")
		db, err := archive.OpenSQLite(path)
		require.NoError(b, err)
		findOrders(b, db, path, "", "unhex(printf('%016x%048d', n * STEP * 2, 0))",
			"(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < COUNT) SELECT n FROM s)")
	})
	b.Run("postgres", func(b *testing.B) {
		url := pgtest.Start(b).URL
		db, err := archive.OpenPostgres(url, store.DefaultNamespace)
		require.NoError(b, err)
		findOrders(b, db, url, "idem_default.", "decode(rpad(lpad(to_hex(n * STEP * 2), 16, '0'), 64, '0'), 'hex')", "generate_series(1::bigint, COUNT) n")
	})
}

func findOrders(b *testing.B, db *archive.DB, where, schema, id, series string) {
	const orders = 500
	b.Cleanup(func() { _ = db.Close() })
	require.NoError(b, db.Init(b.Context()))
	require.NoError(b, db.Migrate(b.Context()))
	raw, err := sqlconn.Open(where)
	require.NoError(b, err)
	defer raw.Close()
	step, now := int64(1<<62-1) / *receipts, time.Now().UnixMicro()
	fill := strings.NewReplacer("STEP", fmt.Sprint(step), "COUNT", fmt.Sprint(*receipts))
	for _, statement := range []string{
		fmt.Sprintf(`INSERT INTO %sreceipts (seq, id, fingerprint, state, status, fence, started_at, finished_at)
			SELECT n, %s, %[2]s, %d, 201, n, %d, %[4]d FROM %s`, schema, id, store.Completed, now, series),
		fmt.Sprintf("INSERT INTO %slabels (id, sum, fence, at) SELECT %s, (n - COUNT / 2) * STEP * 4, n, %d FROM %s", schema, id, now, series),
	} {
		_, err := raw.ExecContext(b.Context(), fill.Replace(statement))
		require.NoError(b, err)
	}
	runner := storetest.New(b, storetest.WithArchive(db),
		storetest.WithConfig(func(c *store.Config) { c.Logger = logger }),
		storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.HotWindow = time.Second }))
	for n := range int64(orders) {
		req := requestOf(n)
		req.Labels = store.Labels{"order": strconv.FormatInt(n, 10)}
		_, err := runner.Do(b.Context(), req, charge)
		require.NoError(b, err)
	}
	testenv.Await(b, func() bool {
		status, err := runner.Store().Status(b.Context())
		return err == nil && status.Hot == 0
	})
	var took []time.Duration
	for n := range int64(orders) {
		began := time.Now()
		var keys []string
		for r, err := range runner.Store().List(b.Context(), store.Filter{Label: store.Label{Name: "order", Value: strconv.FormatInt(n, 10)}}) {
			require.NoError(b, err)
			keys = append(keys, r.Key)
		}
		took = append(took, time.Since(began))
		require.Equal(b, []string{keyOf(n)}, keys)
	}
	report(b, map[string]float64{"median-ms": millis(median(took)), "slowest-ms": millis(slices.Max(took))})
}
