package tables_test

import (
	"flag"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/pgtest"
)

var (
	benchRows  = flag.Int("rows", 200_000, "rows in the archive before BenchmarkArchive measures")
	benchBatch = flag.Int("batch", 1000, "rows in each of BenchmarkArchive's appends")
)

const (
	benchValueBytes = 850
	benchLookupIDs  = 100
)

// BenchmarkArchive measures what a fresh key costs the archive, with fsync on:
//
//	go test ./store/archive -run '^$' -bench Archive -rows 2000000
func BenchmarkArchive(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) {
		benchmark(b, sqliteAt(b, filepath.Join(b.TempDir(), "archive.db")),
			"SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
			"SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
	})
	b.Run("postgres", func(b *testing.B) {
		benchmark(b, postgresAt(b, pgtest.Start(b, pgtest.Fsync()).URL, ""),
			"SELECT pg_total_relation_size('@receipts') + pg_total_relation_size('@responses')",
			"SELECT pg_total_relation_size('@receipts')")
	})
}

func benchmark(b *testing.B, db *tables.DB, sizeQuery, receiptsSizeQuery string) {
	ready(b, db)
	random := rand.NewChaCha8([32]byte{})
	var total int
	var known []record.ID
	appendRows := func(b *testing.B, count int) {
		rows, values, now := make([]cold.Row, count), make([]byte, count*benchValueBytes), time.Now()
		_, _ = random.Read(values)
		for n := range rows {
			value := values[n*benchValueBytes:][:benchValueBytes]
			rows[n] = cold.Row{ID: record.ID(value), State: record.Completed, Status: 201, Fence: int64(total), StartedAt: now, FinishedAt: now, Value: value}
		}
		add(b, db, rows)
		total, known = total+count, append(known, rows[0].ID, rows[count/2].ID, rows[count-1].ID)
	}
	perKey := func(b *testing.B, keys int) {
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*keys), "ns/key")
	}
	size := func(b *testing.B, query, unit string) {
		var bytes float64
		require.NoError(b, db.Pools().Reader.QueryRow(db.Pools().SQL(query)).Scan(&bytes))
		b.ReportMetric(bytes/float64(total), unit)
	}
	expire := func(b *testing.B) int {
		dropped, err := db.Expire(b.Context(), time.Now(), *benchBatch)
		require.NoError(b, err)
		return dropped
	}
	for total < *benchRows {
		appendRows(b, 5000)
	}

	b.Run("miss", func(b *testing.B) {
		ids := make([]record.ID, benchLookupIDs)
		for round := 0; b.Loop(); round++ {
			if round%(*benchBatch/len(ids)+1) == 0 {
				// As under load, a commit comes between look-ups and empties SQLite's cache.
				b.StopTimer()
				appendRows(b, 1)
				b.StartTimer()
			}
			for n := range ids {
				_, _ = random.Read(ids[n][:])
			}
			_, found, err := db.Lookup(b.Context(), ids)
			require.NoError(b, err)
			require.Empty(b, found)
		}
		perKey(b, len(ids))
	})
	b.Run("lone-hit", func(b *testing.B) {
		for n := 0; b.Loop(); n++ {
			_, found, err := db.Lookup(b.Context(), known[n%len(known):][:1])
			require.NoError(b, err)
			require.Len(b, found, 1)
		}
	})
	b.Run("append", func(b *testing.B) {
		for b.Loop() {
			appendRows(b, *benchBatch)
		}
		perKey(b, *benchBatch)
		size(b, sizeQuery, "disk-B/key")
	})
	b.Run("expire", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			appendRows(b, *benchBatch)
			b.StartTimer()
			require.Equal(b, *benchBatch, expire(b))
		}
		perKey(b, *benchBatch)
		for expire(b) > 0 {
		}
		size(b, receiptsSizeQuery, "disk-B/receipt")
	})
}
