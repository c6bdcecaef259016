package tables

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math"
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

// scanRow reads the leading columns and then RowColumns. If those are null, the
// sequence number is 0.
func scanRow(rows *sql.Rows, leading ...any) (int64, cold.Row, error) {
	var seq, state, status, fence, started, finished, sum sql.NullInt64
	var id, fingerprint sql.RawBytes
	var endpoint, value []byte
	err := rows.Scan(append(leading, &seq, &id, &fingerprint, &state, &status, &fence, &started, &finished, &endpoint, &sum, &value)...)
	if err != nil || !seq.Valid {
		return 0, cold.Row{}, err
	}
	if len(id) != len(record.ID{}) || len(fingerprint) != len(record.Fingerprint{}) {
		return 0, cold.Row{}, fmt.Errorf("receipt %d: %w", seq.Int64, record.ErrDamaged)
	}
	return seq.Int64, cold.Row{
		ID: record.ID(id), Fingerprint: record.Fingerprint(fingerprint),
		State: record.State(state.Int64), Status: int(status.Int64), Fence: fence.Int64,
		StartedAt: fromMicros(started.Int64), FinishedAt: fromMicros(finished.Int64),
		EndpointSum: endpoint, Sum: codec.Sum(sum.Int64), Value: value,
	}, nil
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
		stream(ctx, db, yield, func(schema Schema) ([]cold.Row, bool, error) { return cursor.next(ctx, schema) })
	}
}

// rowCursor has the sequence numbers from low to high, inclusive, still to read.
type rowCursor struct {
	db        *DB
	query     cold.RowQuery
	span      int64
	started   bool
	low, high int64
}

func (c *rowCursor) next(ctx context.Context, schema Schema) (page []cold.Row, more bool, err error) {
	if !c.started {
		table := "@receipts"
		if c.query.WithValue {
			table = "@responses"
		}
		bounds := "SELECT coalesce((SELECT min(seq) FROM " + table + "), 1), coalesce((SELECT max(seq) FROM " + table + "), 0)"
		if err := c.db.pools.Reader.QueryRowContext(ctx, c.db.pools.SQL(bounds)).Scan(&c.low, &c.high); err != nil {
			return nil, false, err
		}
		c.started = true
	}
	low, high := c.low, c.high
	switch {
	case len(c.query.Prefix) > 0: // the index on id bounds it
	case c.query.OldestFirst:
		high = min(high, low+c.span-1)
	default:
		low = max(low, high-c.span+1)
	}
	text, args := c.statement(low, high)
	rows, err := c.db.pools.Reader.QueryContext(ctx, schema.Fit(text), args...)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	for size := 0; rows.Next(); {
		seq, row, err := scanRow(rows)
		if err != nil {
			return nil, false, err
		}
		page, size = append(page, row), size+len(row.Value)
		if len(page) == pageRows || size >= pageBytes {
			low, high = seq, seq
			break
		}
	}
	if c.query.OldestFirst {
		c.low = high + 1
	} else {
		c.high = low - 1
	}
	return page, c.high >= c.low, rows.Err()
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

// Logs implements store.Archive. Rows come in order of id, fence and kind.
func (db *DB) Logs(ctx context.Context, prefix []byte) iter.Seq2[cold.LogRow, error] {
	return func(yield func(cold.LogRow, error) bool) {
		first, last := IDRange(prefix)
		cursor := logCursor{db: db, id: first, fence: math.MinInt64, last: last}
		stream(ctx, db, yield, func(schema Schema) ([]cold.LogRow, bool, error) { return cursor.next(ctx, schema) })
	}
}

// logCursor walks the log's primary key, from just after id, fence and kind.
type logCursor struct {
	db       *DB
	id, last []byte
	fence    int64
	kind     string
}

func (c *logCursor) next(ctx context.Context, schema Schema) (page []cold.LogRow, more bool, err error) {
	rows, err := c.db.pools.Reader.QueryContext(ctx, c.db.pools.SQL(schema.Fit(`
		SELECT id, fence, kind, at, author, reason, coalesce({checksum}, 0),
			(SELECT value FROM @log_values v WHERE v.id = l.id AND v.fence = l.fence AND v.kind = l.kind)
		FROM @log l WHERE (id, fence, kind) > ($1, $2, $3) AND id <= $4
		ORDER BY id, fence, kind LIMIT $5`)), c.id, c.fence, c.kind, c.last, pageRows)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	for size := 0; !more && rows.Next(); {
		var row cold.LogRow
		var at int64
		if err := rows.Scan(&c.id, &c.fence, &c.kind, &at, &row.By, &row.Reason, &row.Sum, &row.Value); err != nil {
			return nil, false, err
		}
		if len(c.id) != len(row.ID) {
			return nil, false, fmt.Errorf("log row %x: %w", c.id, record.ErrDamaged)
		}
		row.ID, row.Fence, row.Kind, row.At = record.ID(c.id), c.fence, record.LogKind(c.kind), fromMicros(at)
		page, size = append(page, row), size+len(row.Value)
		more = len(page) == pageRows || size >= pageBytes
	}
	return page, more, rows.Err()
}
