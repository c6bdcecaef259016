package tables

import (
	"context"
	"iter"
	"math"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

const (
	selectLogs = `SELECT id, fence, kind, at, author, reason, coalesce({checksum}, 0), coalesce({revision}, 0),
		(SELECT value FROM @log_values v WHERE v.id = l.id AND v.fence = l.fence AND v.kind = l.kind) FROM @log l `
	logsByID       = selectLogs + "WHERE (id, fence, kind) > ($1, $2, $3) AND id <= $4 ORDER BY id, fence, kind LIMIT $5"
	logsByRevision = selectLogs + `WHERE l.revision IS NOT NULL AND (l.revision, id, fence, kind) > ($4, $1, $2, $3)
		ORDER BY l.revision, id, fence, kind LIMIT $5`
)

// Logs implements store.Archive. Rows come in order of id, fence and kind.
func (db *DB) Logs(ctx context.Context, prefix []byte) iter.Seq2[cold.LogRow, error] {
	first, last := IDRange(prefix)
	return db.logs(ctx, logCursor{id: first, fence: math.MinInt64, last: last})
}

// LogsAfter implements store.Archive. It leaves out the rows that format 1 appended.
func (db *DB) LogsAfter(ctx context.Context, revision int64) iter.Seq2[cold.LogRow, error] {
	first, _ := IDRange(nil)
	return db.logs(ctx, logCursor{id: first, fence: math.MinInt64, revision: revision + 1})
}

func (db *DB) logs(ctx context.Context, start logCursor) iter.Seq2[cold.LogRow, error] {
	return func(yield func(cold.LogRow, error) bool) {
		cursor := start
		stream(ctx, db, yield, func(schema Schema) ([]cold.LogRow, bool, error) { return cursor.next(ctx, db, schema) })
	}
}

// logCursor walks the log's primary key, from just after id, fence and kind up to the last
// id. With no last id, it walks the index in which the revision comes before those three.
type logCursor struct {
	id, last        []byte
	revision, fence int64
	kind            string
}

func (c *logCursor) next(ctx context.Context, db *DB, schema Schema) (page []cold.LogRow, more bool, err error) {
	query, args := logsByID, []any{c.id, c.fence, c.kind, c.last, pageRows}
	if c.last == nil {
		query, args[3] = logsByRevision, c.revision
	}
	rows, err := db.pools.Reader.QueryContext(ctx, db.pools.SQL(schema.Fit(query)), args...)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	for size := 0; !more && rows.Next(); {
		var row cold.LogRow
		var at int64
		if err := rows.Scan(&c.id, &c.fence, &c.kind, &at, &row.By, &row.Reason, &row.Sum, &c.revision, &row.Value); err != nil {
			return nil, false, err
		}
		copy(row.ID[:], c.id) // An id of the wrong length fails the row's checksum.
		row.Fence, row.Kind, row.At = c.fence, record.LogKind(c.kind), fromMicros(at)
		page, size = append(page, row), size+len(row.Value)
		more = len(page) == pageRows || size >= pageBytes
	}
	return page, more, rows.Err()
}
