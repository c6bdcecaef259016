package sqltx

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// PgxTx is the work's transaction under pgx. Like Tx, it has no Commit.
type PgxTx interface {
	Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
	CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error)
}

// PgxPool is what NewPgx needs of a *pgxpool.Pool.
type PgxPool interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
	QueryRow(ctx context.Context, query string, args ...any) pgx.Row
}

// NewPgx is New for a pgx pool.
func NewPgx(pool PgxPool, config Config) *Effects[PgxTx] {
	return newEffects[PgxTx](pgxDB{pool}, Postgres, config)
}

type pgxDB struct{ pool PgxPool }

func (d pgxDB) begin(ctx context.Context, level sql.IsolationLevel) (transaction[PgxTx], error) {
	var options pgx.TxOptions
	if level != sql.LevelDefault {
		options.IsoLevel = pgx.TxIsoLevel(strings.ToLower(level.String()))
	}
	tx, err := d.pool.BeginTx(ctx, options)
	return pgxTx{tx, &guard{dialect: Postgres}}, err
}

func (d pgxDB) queryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return d.pool.QueryRow(ctx, query, unprepared(args)...)
}

type pgxTx struct {
	tx pgx.Tx
	*guard
}

func (t pgxTx) handle() PgxTx                    { return t }
func (t pgxTx) commit(ctx context.Context) error { return t.tx.Commit(ctx) }
func (t pgxTx) rollback(ctx context.Context)     { _ = t.tx.Rollback(ctx) }

func (t pgxTx) exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := t.Exec(ctx, query, unprepared(args)...)
	return tag.RowsAffected(), err
}

// admit rolls back if the guard refuses the query. pgx then fails it, and every
// later one, in the form that each method has for errors.
func (t pgxTx) admit(ctx context.Context, query string) {
	t.pass(func(refusal error) {
		if refusal != nil {
			t.rollback(ctx)
		}
	}, query)
}

func (t pgxTx) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	t.admit(ctx, query)
	return t.tx.Exec(ctx, query, args...)
}

func (t pgxTx) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	t.admit(ctx, query)
	return t.tx.Query(ctx, query, args...)
}

func (t pgxTx) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	t.admit(ctx, query)
	return t.tx.QueryRow(ctx, query, args...)
}

func (t pgxTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	for _, queued := range batch.QueuedQueries {
		t.admit(ctx, queued.SQL)
	}
	return t.tx.SendBatch(ctx, batch)
}

func (t pgxTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	return t.tx.CopyFrom(ctx, table, columns, rows)
}
