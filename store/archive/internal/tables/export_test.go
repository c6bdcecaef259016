package tables

import (
	"context"
	"iter"

	"github.com/idem/idem/store/internal/cold"
)

// The tests need both engines, which import this package, so they stand outside it.
const (
	CurrentSchema    = currentSchema
	UnreadableSchema = unreadableSchema
	SpanRows         = spanRows
	LogsByRevision   = logsByRevision
	KeysPerPage      = keysPerPage
	PageRows         = pageRows
	PageBytes        = pageBytes
	ExpireResponses  = expireResponses
	ExpireLogValues  = expireLogValues
)

func (db *DB) Pools() Pools { return db.pools }

func (db *DB) RowsInSpans(ctx context.Context, query cold.RowQuery, span int64) iter.Seq2[cold.Row, error] {
	return db.rows(ctx, query, span)
}

func (db *DB) RowsStatement(query cold.RowQuery) (string, []any) {
	text, args := (&rowCursor{db: db, query: query}).statement(1, 2)
	return currentSchema.Fit(text), args
}

// Pages counts the queries that a listing makes of the receipts.
func (db *DB) Pages(ctx context.Context, query cold.RowQuery) (pages int, err error) {
	cursor := rowCursor{db: db, query: query, span: pageSpan}
	for more := true; more && err == nil; pages++ {
		_, more, err = cursor.next(ctx, currentSchema)
	}
	return pages, err
}
