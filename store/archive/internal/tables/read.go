package tables

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// A listing reads a page at a time and holds no connection while its caller
// works, so a slow caller delays neither SQLite's checkpoints nor a vacuum.
const (
	pageRows  = 256
	pageBytes = 8 << 20
	// pageSpan bounds the receipts that one query examines, however few match.
	pageSpan = 16384
)

// An Engine selects ProgressColumns and RowColumns in its look-up.
const (
	versionColumn   = "(SELECT max(version_id) FROM @schema_versions)"
	ProgressColumns = versionColumn + ", p.identity, p.store, p.copied_through, p.copied_at"
	RowColumns      = `r.seq, r.id, r.fingerprint, r.state, r.status, r.fence, r.started_at, r.finished_at,
		{r.endpoint_sum}, {r.checksum}, (SELECT value FROM @responses v WHERE v.seq = r.seq)`
)

// scanRow reads the leading columns, RowColumns and the trailing columns. If RowColumns
// are null, the sequence number is 0.
func scanRow(rows *sql.Rows, leading []any, trailing ...any) (int64, cold.Row, error) {
	var seq, state, status, fence, started, finished, sum sql.NullInt64
	var id, fingerprint sql.RawBytes
	var endpoint, value []byte
	leading = append(leading, &seq, &id, &fingerprint, &state, &status, &fence, &started, &finished, &endpoint, &sum, &value)
	if err := rows.Scan(append(leading, trailing...)...); err != nil {
		// Unless the query itself has failed, a column has the wrong type.
		return 0, cold.Row{}, cmp.Or(rows.Err(), fmt.Errorf("%w: %w", record.ErrDamaged, err))
	}
	if !seq.Valid {
		return 0, cold.Row{}, nil
	}
	row := cold.Row{
		State: record.State(state.Int64), Status: int(status.Int64), Fence: fence.Int64,
		StartedAt: fromMicros(started.Int64), FinishedAt: fromMicros(finished.Int64),
		EndpointSum: endpoint, Sum: codec.Sum(sum.Int64), Value: value,
	}
	copy(row.ID[:], id)
	copy(row.Fingerprint[:], fingerprint)
	if len(id) != len(row.ID) || len(fingerprint) != len(row.Fingerprint) {
		row.Damage = fmt.Errorf("%w: a column has the wrong length", record.ErrDamaged)
	}
	return seq.Int64, row, nil
}

func fromMicros(micros int64) time.Time { return time.UnixMicro(micros).UTC() }

// IDRange returns the first and last ids that start with prefix.
func IDRange(prefix []byte) (first, last []byte) {
	padding := max(len(record.ID{})-len(prefix), 0)
	return slices.Concat(prefix, make([]byte, padding)), slices.Concat(prefix, bytes.Repeat([]byte{0xff}, padding))
}

// stream yields the pages that next returns, until it says that there are no more.
func stream[T any](ctx context.Context, db *DB, yield func(T, error) bool, next func(Schema) (page []T, more bool, err error)) {
	found, err := db.lookup(ctx, nil, nil) // It refuses a schema that may mean something else.
	for more := true; more && err == nil; {
		var page []T
		page, more, err = next(found.schema)
		for _, item := range page {
			if !yield(item, nil) {
				return
			}
		}
	}
	if err != nil {
		var none T
		yield(none, db.fail("list", err))
	}
}

// Rows implements store.Archive. It leaves out rows appended after it began.
func (db *DB) Rows(ctx context.Context, query cold.RowQuery) iter.Seq2[cold.Row, error] {
	return db.rows(ctx, query, pageSpan)
}

func (db *DB) rows(ctx context.Context, query cold.RowQuery, span int64) iter.Seq2[cold.Row, error] {
	return func(yield func(cold.Row, error) bool) {
		cursor := rowCursor{db: db, query: query, span: span}
		stream(ctx, db, func(n cold.Numbered, err error) bool { return yield(n.Row, err) },
			func(schema Schema) ([]cold.Numbered, bool, error) { return cursor.next(ctx, schema) })
	}
}

// End implements store.Archive.
func (db *DB) End(ctx context.Context) (seq int64, err error) {
	seq, err = db.lastSeq(ctx, db.pools.Reader.QueryRowContext, "@receipts")
	return seq, db.fail("list", err)
}

// ErrNumbers is for an archive that can't tell where its rows end, and so can take no more.
var ErrNumbers = fmt.Errorf("%w: the numbers of the last rows are out of order; restore a backup", record.ErrDamaged)

// lastSeq returns a table's highest number, or 0. A database takes that from the last entry alone.
// If damage has lowered it, a listing would end early, and new rows would pass for ones that exist.
func (db *DB) lastSeq(ctx context.Context, query func(context.Context, string, ...any) *sql.Row, table string) (seq int64, _ error) {
	var followed bool
	err := query(ctx, db.pools.SQL("SELECT n, EXISTS (SELECT 1 FROM "+table+" WHERE seq = n + 1) FROM (SELECT coalesce(max(seq), 0) AS n FROM "+table+") highest")).Scan(&seq, &followed)
	if followed {
		return 0, ErrNumbers
	}
	return seq, err
}

// Scan implements store.Archive.
func (db *DB) Scan(ctx context.Context, first, last int64) iter.Seq2[cold.Numbered, error] {
	return func(yield func(cold.Numbered, error) bool) {
		cursor := rowCursor{db: db, query: cold.RowQuery{OldestFirst: true}, span: pageSpan, started: true, low: first, high: last}
		stream(ctx, db, yield, func(schema Schema) ([]cold.Numbered, bool, error) { return cursor.next(ctx, schema) })
	}
}

// rowCursor has the sequence numbers from low to high, inclusive, still to read.
type rowCursor struct {
	db        *DB
	query     cold.RowQuery
	span      int64
	started   bool
	low, high int64
	// outside has the spans that the query's times rule out.
	outside map[int64]bool
	// singly is how many numbers are read one at a time, to get past a damaged page.
	singly int
}

func (c *rowCursor) start(ctx context.Context, schema Schema) (err error) {
	table := "@receipts"
	if c.query.WithValue {
		table = "@responses"
	}
	query := c.db.pools.Reader.QueryRowContext
	if err := query(ctx, c.db.pools.SQL("SELECT coalesce(min(seq), 1) FROM "+table)).Scan(&c.low); err != nil {
		return err
	}
	if c.high, err = c.db.lastSeq(ctx, query, table); err != nil {
		return err
	}
	c.started = true
	c.outside, err = c.db.spansOutside(ctx, schema, c.query)
	return err
}

func (c *rowCursor) next(ctx context.Context, schema Schema) (page []cold.Numbered, more bool, err error) {
	if !c.started {
		if err := c.start(ctx, schema); err != nil {
			return nil, false, err
		}
	}
	c.skipSpans()
	low, high, span := c.low, c.high, c.span
	if c.singly > 0 {
		span, c.singly = 1, c.singly-1
	}
	switch {
	case len(c.query.Prefix) > 0: // the index on id bounds it
	case c.query.OldestFirst:
		high = min(high, low+span-1)
	default:
		low = max(low, high-span+1)
	}
	page, full, err := c.read(ctx, schema, low, high)
	switch {
	case full:
		low, high = page[len(page)-1].Seq, page[len(page)-1].Seq
	case err == nil:
	case !c.db.damaged(err) || len(c.query.Prefix) > 0:
		return nil, false, err
	case low < high:
		c.singly = pageRows
		return nil, true, nil
	default:
		page = []cold.Numbered{{Seq: low, Row: cold.Row{Damage: c.db.fail(fmt.Sprint("read receipt ", low), err)}}}
	}
	if c.query.OldestFirst {
		c.low = high + 1
	} else {
		c.high = low - 1
	}
	return page, c.high >= c.low, nil
}

// read returns the rows that match between two numbers, or a full page of them.
func (c *rowCursor) read(ctx context.Context, schema Schema, low, high int64) (page []cold.Numbered, full bool, err error) {
	text, args := c.statement(low, high)
	rows, err := c.db.pools.Reader.QueryContext(ctx, schema.Fit(text), args...)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	for size := 0; rows.Next(); {
		seq, row, err := scanRow(rows, nil)
		if err != nil {
			return nil, false, err
		}
		// A damaged number must not move the cursor out of its range.
		page, size = append(page, cold.Numbered{Row: row, Seq: min(max(seq, low), high)}), size+len(row.Value)
		// With one number to read, a further step could only run into a damaged page.
		if len(page) == pageRows || size >= pageBytes || low == high {
			return page, true, nil
		}
	}
	return page, false, rows.Err()
}

func (c *rowCursor) statement(low, high int64) (string, []any) {
	where, seq := "true", "r.seq"
	var args []any
	if len(c.query.Prefix) > 0 {
		first, last := IDRange(c.query.Prefix)
		// The sum keeps the planner from walking the whole table in seq order.
		where, seq, args = c.db.engine.HasPrefix(), "r.seq + 0", []any{first, last}
	}
	and := func(comparison string, value int64) {
		args = append(args, value)
		where += fmt.Sprintf(" AND %s $%d", comparison, len(args))
	}
	and(seq+" >=", low)
	and(seq+" <=", high)
	if c.query.State != 0 {
		and("r.state =", int64(c.query.State))
	}
	if !c.query.Since.IsZero() {
		and("r.started_at >=", ceilMicros(c.query.Since))
	}
	if !c.query.Until.IsZero() {
		and("r.started_at <", ceilMicros(c.query.Until))
	}
	if c.query.WithValue {
		where += " AND (SELECT seq FROM @responses v WHERE v.seq = r.seq) IS NOT NULL"
	}
	if !c.query.OldestFirst {
		seq += " DESC"
	}
	return c.db.pools.SQL(fmt.Sprintf("SELECT %s FROM @receipts r WHERE %s ORDER BY %s LIMIT %d", RowColumns, where, seq, pageRows)), args
}

// ceilMicros rounds up, so that comparing whole microseconds with it is exact.
func ceilMicros(t time.Time) int64 { return t.Add(time.Microsecond - 1).UnixMicro() }
