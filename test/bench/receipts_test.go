package bench

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest/testenv"
)

// filterPatience ends the wait for a filter of keys, which a very large archive never gets.
const filterPatience = 8 * time.Minute

// BenchmarkOldStore compares a lone server whose archive has -receipts receipts with new ones.
func BenchmarkOldStore(b *testing.B) {
	path := embedded.ArchivePath(b.TempDir(), store.DefaultNamespace)
	fillArchive(b, path)
	var log testenv.Buffer
	verbose := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	old, round := fresh(startIdemOn(b, startEtcd(b, 1, 0)[0], path, steady(), verbose)), int64(0)
	b.Run("before-its-filter", func(b *testing.B) {
		began, count := time.Now(), int64(0)
		for !strings.Contains(log.String(), "keys are in memory") && time.Since(began) < filterPatience {
			count += timed(b, callers, from(count, old)).count
		}
		report(b, map[string]float64{"keys/s": float64(count) / time.Since(began).Seconds(), "s": time.Since(began).Seconds()})
	})
	alternate(b,
		&system{name: "old", measure: driven(func(*testing.B) operation { round++; return from(round<<32, old) })},
		&system{name: "new", measure: driven(func(b *testing.B) operation { return fresh(loneIdem(b)) })},
	)
}

// fillArchive makes the receipts in SQL, with ids spread evenly. It adds the last tenth between the
// others, which splits the index's pages as ids in random order do.
func fillArchive(b *testing.B, path string) {
	db, err := archive.OpenSQLite(path)
	require.NoError(b, err)
	defer db.Close()
	require.NoError(b, db.Init(b.Context()))
	require.NoError(b, db.Migrate(b.Context()))
	raw, err := sqlconn.Open(path)
	require.NoError(b, err)
	defer raw.Close()
	const perInsert = 1_000_000
	var seq int64
	for offset, count := range []int64{*receipts / 10 * 9, *receipts / 10} {
		id := fmt.Sprintf("unhex(printf('%%08x%%08x%%048d', n * (1 << 32) / %d, %d, 0))", count, offset)
		for first := int64(0); first < count; first += perInsert {
			_, err := raw.ExecContext(b.Context(), fmt.Sprintf(`INSERT OR FAIL INTO receipts (seq, id, fingerprint, state, status, fence, started_at, finished_at)
				WITH RECURSIVE s(n) AS (SELECT ?1 UNION ALL SELECT n + 1 FROM s WHERE n + 1 < ?2)
				SELECT ?3 + n + 1, %s, zeroblob(32), ?4, 201, 1, ?5, ?5 FROM s`, id),
				first, min(first+perInsert, count), seq, int64(store.Completed), time.Now().UnixMicro())
			require.NoError(b, err)
		}
		seq += count
	}
	for more := true; more; {
		more, err = db.Summarize(b.Context())
		require.NoError(b, err)
	}
}
