package sqltx

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Tx is the work's transaction under database/sql. It has no Commit: a commit
// without the row would be taken for "no effect", and the work would run again.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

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

// New returns the table in db, which stays the caller's to close. A SQLite pool
// needs a busy timeout and full syncs, as sqlconn.Open gives it.
func New(db *sql.DB, dialect Dialect, config Config) *Effects[Tx] {
	return newEffects[Tx](sqlDB{db}, dialect, config)
}

// NewPgx is New for a pgx pool.
func NewPgx(pool PgxPool, config Config) *Effects[PgxTx] {
	return newEffects[PgxTx](pgxDB{pool}, Postgres, config)
}

type database[T any] interface {
	begin(ctx context.Context, level sql.IsolationLevel) (transaction[T], error)
	// queryRow's Scan reports a missing row with an error that is sql.ErrNoRows.
	queryRow(ctx context.Context, query string, args ...any) pgx.Row
}

type transaction[T any] interface {
	// handle is what the work gets. No type assertion finds Commit behind it.
	handle() T
	exec(ctx context.Context, query string, args ...any) (changed int64, err error)
	commit(ctx context.Context) error
	// rollback needs no error: a transaction that is never committed has no effect.
	rollback(ctx context.Context)
}

type sqlDB struct{ db *sql.DB }

func (d sqlDB) begin(ctx context.Context, level sql.IsolationLevel) (transaction[Tx], error) {
	tx, err := d.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	return sqlTx{tx}, err
}

func (d sqlDB) queryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return d.db.QueryRowContext(ctx, query, args...)
}

type sqlTx struct{ tx *sql.Tx }

func (t sqlTx) handle() Tx                   { return struct{ Tx }{t.tx} }
func (t sqlTx) commit(context.Context) error { return t.tx.Commit() }
func (t sqlTx) rollback(context.Context)     { _ = t.tx.Rollback() }

func (t sqlTx) exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := t.tx.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

type pgxDB struct{ pool PgxPool }

func (d pgxDB) begin(ctx context.Context, level sql.IsolationLevel) (transaction[PgxTx], error) {
	var options pgx.TxOptions
	if level != sql.LevelDefault {
		options.IsoLevel = pgx.TxIsoLevel(strings.ToLower(level.String()))
	}
	tx, err := d.pool.BeginTx(ctx, options)
	return pgxTx{tx}, err
}

func (d pgxDB) queryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return d.pool.QueryRow(ctx, query, args...)
}

type pgxTx struct{ tx pgx.Tx }

func (t pgxTx) handle() PgxTx                    { return struct{ PgxTx }{t.tx} }
func (t pgxTx) commit(ctx context.Context) error { return t.tx.Commit(ctx) }
func (t pgxTx) rollback(ctx context.Context)     { _ = t.tx.Rollback(ctx) }

func (t pgxTx) exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := t.tx.Exec(ctx, query, args...)
	return tag.RowsAffected(), err
}
