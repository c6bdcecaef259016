package sqltx

import (
	"context"
	"database/sql"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

// Tx is the work's transaction under database/sql. It has no Commit, and refuses
// statements that would end it: a commit without the row would be taken for "no
// effect", and the work would run again.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// New returns the table in db, which stays the caller's to close. A SQLite pool
// needs a busy timeout and full syncs, as sqlconn.Open gives it.
func New(db *sql.DB, dialect Dialect, config Config) *Effects[Tx] {
	return newEffects[Tx](&sqlDB{db: db, dialect: dialect}, dialect, config)
}

type sqlDB struct {
	db      *sql.DB
	dialect Dialect
	// isPgx is nil until a connection has shown whether the driver is pgx.
	isPgx atomic.Pointer[bool]
}

func (d *sqlDB) learnDriver(ctx context.Context) error {
	if d.isPgx.Load() != nil {
		return nil
	}
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(driverConn any) error {
		_, isPgx := driverConn.(interface{ Conn() *pgx.Conn })
		d.isPgx.Store(&isPgx)
		return nil
	})
}

// own returns the arguments for one of this package's statements, after learnDriver.
func (d *sqlDB) own(args []any) []any {
	if *d.isPgx.Load() {
		return unprepared(args)
	}
	return args
}

func (d *sqlDB) begin(ctx context.Context, level sql.IsolationLevel) (transaction[Tx], error) {
	if err := d.learnDriver(ctx); err != nil {
		return nil, err
	}
	tx, err := d.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	t := &sqlTx{db: d, tx: tx, guard: guard{dialect: d.dialect}}
	if d.dialect == SQLite {
		t.open = t.sqliteOpen
	}
	return t, err
}

func (d *sqlDB) queryRow(ctx context.Context, query string, args ...any) pgx.Row {
	if err := d.learnDriver(ctx); err != nil {
		return failedRow{err}
	}
	return d.db.QueryRowContext(ctx, query, d.own(args)...)
}

type sqlTx struct {
	db *sqlDB
	tx *sql.Tx
	guard
	statements relay
}

// sqliteOpen is needed because SQLite rolls a whole transaction back after some errors,
// such as an interrupt or a full disk, and database/sql does not notice. The only way to
// ask in SQL is to begin another, which rollback then ends in place of the first.
func (t *sqlTx) sqliteOpen() (bool, error) {
	_, err := t.tx.Exec("BEGIN")
	if err != nil && strings.Contains(err.Error(), "within a transaction") {
		return true, nil
	}
	return false, err
}

func (t *sqlTx) handle() Tx                   { return t }
func (t *sqlTx) commit(context.Context) error { return t.tx.Commit() }

func (t *sqlTx) rollback(context.Context) {
	_ = t.tx.Rollback()
	t.statements.close()
}

func (t *sqlTx) exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := t.ExecContext(ctx, query, t.db.own(args)...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (t *sqlTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return guarded(&t.guard, query, func() (sql.Result, error) { return t.tx.ExecContext(ctx, query, args...) })
}

func (t *sqlTx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return guarded(&t.guard, query, func() (*sql.Rows, error) { return t.tx.QueryContext(ctx, query, args...) })
}

func (t *sqlTx) QueryRowContext(ctx context.Context, query string, args ...any) (row *sql.Row) {
	t.pass(func(refusal error) {
		if refusal != nil {
			ctx = refuse(ctx, refusal)
		}
		row = t.tx.QueryRowContext(ctx, query, args...)
	}, query)
	return row
}

func (t *sqlTx) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	// PostgreSQL never leaves a transaction by itself, so its statements need no relay.
	if t.dialect == Postgres {
		return t.prepare(ctx, query)
	}
	return t.statements.of(t).PrepareContext(ctx, query)
}

func (t *sqlTx) prepare(ctx context.Context, query string) (*sql.Stmt, error) {
	return guarded(&t.guard, query, func() (*sql.Stmt, error) { return t.tx.PrepareContext(ctx, query) })
}
