package tables

import (
	"context"
	"database/sql"
	"math"

	"github.com/idem/idem/store/internal/cold"
)

// Receipts are appended in roughly the order of their times, but a slow attempt, a wrong
// clock or a restore breaks that order. So the table "spans" notes the earliest and the
// latest start in each full run of spanRows receipts, and a time filter skips the runs that
// can't match. A run that has no note yet is read.
const spanRows = 16384

// Summarize implements store.Archive. It notes one span: a new one if there is one, and
// otherwise the newest of those that an earlier version left.
func (db *DB) Summarize(ctx context.Context) (more bool, err error) {
	more, err = db.summarize(ctx)
	return more, db.fail("summarize", err)
}

func (db *DB) summarize(ctx context.Context) (bool, error) {
	end, err := db.End(ctx)
	if err != nil {
		return false, err
	}
	full := (end + 1) / spanRows
	var oldest, newest int64
	const noted = "SELECT coalesce((SELECT min(span) FROM @spans), $1), coalesce((SELECT max(span) FROM @spans), $1 - 1)"
	if err := db.pools.Reader.QueryRowContext(ctx, db.pools.SQL(noted), full).Scan(&oldest, &newest); err != nil {
		return false, err
	}
	span := newest + 1
	if span >= full {
		span = oldest - 1
	}
	if span < 0 {
		return false, nil
	}
	var earliest, latest int64
	const times = "SELECT coalesce(min(started_at), 0), coalesce(max(started_at), 0) FROM @receipts WHERE seq >= $1 AND seq < $2"
	if err := db.pools.Reader.QueryRowContext(ctx, db.pools.SQL(times), span*spanRows, (span+1)*spanRows).Scan(&earliest, &latest); err != nil {
		return false, err
	}
	return true, db.write(ctx, func(tx *sql.Tx) error {
		_, err := db.pools.Exec(ctx, tx, "INSERT INTO @spans VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", span, earliest, latest)
		return err
	})
}

// spansOutside returns the spans that have no receipt within the query's times.
func (db *DB) spansOutside(ctx context.Context, schema Schema, query cold.RowQuery) (map[int64]bool, error) {
	if !schema.Current() || len(query.Prefix) > 0 || query.Since.IsZero() && query.Until.IsZero() {
		return nil, nil
	}
	since, until := int64(math.MinInt64), int64(math.MaxInt64)
	if !query.Since.IsZero() {
		since = ceilMicros(query.Since)
	}
	if !query.Until.IsZero() {
		until = ceilMicros(query.Until)
	}
	rows, err := db.pools.Reader.QueryContext(ctx, db.pools.SQL("SELECT span FROM @spans WHERE latest < $1 OR earliest >= $2"), since, until)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	outside := map[int64]bool{}
	for rows.Next() {
		var span int64
		if err := rows.Scan(&span); err != nil {
			return nil, err
		}
		outside[span] = true
	}
	return outside, rows.Err()
}

// skipSpans moves both ends of the cursor past the spans that can't match.
func (c *rowCursor) skipSpans() {
	for c.low <= c.high && c.outside[c.low/spanRows] {
		c.low = (c.low/spanRows + 1) * spanRows
	}
	for c.low <= c.high && c.outside[c.high/spanRows] {
		c.high = c.high/spanRows*spanRows - 1
	}
}
