package sqltx

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
)

// database is a pool under either driver.
type database[T any] interface {
	begin(ctx context.Context, level sql.IsolationLevel) (transaction[T], error)
	// queryRow's Scan reports a missing row with an error that is sql.ErrNoRows.
	queryRow(ctx context.Context, query string, args ...any) pgx.Row
}

type transaction[T any] interface {
	// handle is what the work gets. No type assertion finds Commit behind it.
	handle() T
	exec(ctx context.Context, query string, args ...any) (changed int64, err error)
	// intact is guard.intact.
	intact() error
	commit(ctx context.Context) error
	// rollback needs no error: a transaction that is never committed has no effect.
	rollback(ctx context.Context)
}

// unprepared makes pgx send a statement whole each time. By default it prepares one
// under a name, which a pooler's next server connection would not know.
func unprepared(args []any) []any { return append([]any{pgx.QueryExecModeExec}, args...) }

// failedRow is a row that could not be asked for.
type failedRow struct{ err error }

func (r failedRow) Scan(...any) error { return r.err }
