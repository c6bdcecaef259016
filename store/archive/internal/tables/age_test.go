package tables_test

import (
	"flag"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/pgtest"
)

var benchReceipts = flag.Int("receipts", 200_000, "old receipts in BenchmarkSince")

// age fills an empty archive with receipts that started a microsecond apart, long before
// the epoch. Their ids rise, which makes it quick.
func age(t testing.TB, db *tables.DB, count int) {
	id := "unhex(printf('%016x%048d', n, 0))"
	if db.Pools().Schema != "" {
		id = "decode(rpad(lpad(to_hex(n), 16, '0'), 64, '0'), 'hex')"
	}
	const step = 500_000
	for from := 1; from <= count; from += step {
		_, err := db.Pools().Writer.Exec(db.Pools().SQL(`
			WITH RECURSIVE numbers(n) AS (SELECT CAST($1 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n < $2)
			INSERT INTO @receipts (seq, id, fingerprint, state, status, fence, started_at, finished_at)
			SELECT n, `+id+`, `+id+`, 3, 201, n, n, n FROM numbers`), from, min(count, from+step-1))
		require.NoError(t, err)
	}
}

func summarize(t testing.TB, db *tables.DB) {
	for more := true; more; {
		var err error
		more, err = db.Summarize(t.Context())
		require.NoError(t, err)
	}
}

func TestTimeFiltersSkipWhatCannotMatch(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		const spans = 5
		db := ready(t, open())
		summarize(t, db)
		age(t, db, spans*tables.SpanRows-3)
		// One from a slow clock comes between two recent ones, and fills the last span.
		late := newRow(2)
		late.StartedAt = time.UnixMicro(7).UTC()
		add(t, db, []cold.Row{newRow(1), late, newRow(3)})
		check := func(query cold.RowQuery, rows, pages int) {
			t.Helper()
			require.Len(t, collect(t, db.Rows(t.Context(), query)), rows)
			made, err := db.Pages(t.Context(), query)
			require.NoError(t, err)
			require.LessOrEqual(t, made, pages)
		}
		recent := cold.RowQuery{Since: epoch}
		check(recent, 2, spans+1)
		summarize(t, db)
		check(recent, 2, 2)
		check(cold.RowQuery{Since: time.UnixMicro(7), Until: time.UnixMicro(8)}, 2, 3)
		check(cold.RowQuery{Since: time.UnixMicro(7), Until: time.UnixMicro(8), OldestFirst: true}, 2, 3)
		check(cold.RowQuery{Since: time.UnixMicro(tables.SpanRows - 1), Until: time.UnixMicro(tables.SpanRows + 1)}, 2, 4)
	})
}

func TestLogsAfterARevision(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		add(t, db, nil, newLog(0, 1, record.LogLate))
		var later []cold.LogRow
		for n := range tables.PageRows + 2 {
			later = append(later, newLog(n, 2, record.LogLate))
		}
		add(t, db, nil, later[:5]...)
		add(t, db, nil, later[5:]...)
		require.ElementsMatch(t, later, collect(t, db.LogsAfter(t.Context(), 1)))
		require.Empty(t, collect(t, db.LogsAfter(t.Context(), 3)))
	})
}

// BenchmarkSince compares a listing of the last seconds in a new archive and an old one:
//
//	go test ./store/archive/internal/tables -run '^$' -bench Since -receipts 30000000 -timeout 1h
func BenchmarkSince(b *testing.B) {
	for name, open := range map[string]func(*testing.B) *tables.DB{
		"sqlite":   func(b *testing.B) *tables.DB { return sqliteAt(b, filepath.Join(b.TempDir(), "archive.db")) },
		"postgres": func(b *testing.B) *tables.DB { return postgresAt(b, pgtest.Database(b), "") },
	} {
		for _, size := range []struct {
			name     string
			receipts int
		}{{"new", 0}, {"old", *benchReceipts}} {
			b.Run(name+"/"+size.name, func(b *testing.B) {
				db := ready(b, open(b))
				age(b, db, size.receipts)
				add(b, db, newRows(0, 100))
				summarize(b, db)
				for b.Loop() {
					require.Len(b, collect(b, db.Rows(b.Context(), cold.RowQuery{Since: epoch})), 100)
				}
			})
		}
	}
}
