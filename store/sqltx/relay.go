package sqltx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"sync"
)

// relay puts prepared statements behind the guard. A sql.Stmt can't be wrapped and
// talks straight to its driver, so the work gets statements of a small driver that
// passes each call through the guard to the real statement.
type relay struct {
	once sync.Once
	db   *sql.DB
}

func (r *relay) of(t *sqlTx) *sql.DB {
	r.once.Do(func() { r.db = sql.OpenDB(relayConn{t}) })
	return r.db
}

func (r *relay) close() {
	if r.db != nil {
		_ = r.db.Close() // it holds nothing but the ended transaction's statements
	}
}

// relayConn is its own connector and driver.
type relayConn struct{ tx *sqlTx }

func (c relayConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c relayConn) Open(string) (driver.Conn, error)             { return c, nil }
func (c relayConn) Driver() driver.Driver                        { return c }
func (relayConn) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (relayConn) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (relayConn) Close() error                                   { return nil }

// CheckNamedValue leaves arguments for the real driver to convert.
func (relayConn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c relayConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	stmt, err := c.tx.prepare(ctx, query)
	return relayStmt{stmt, &c.tx.guard}, err
}

type relayStmt struct {
	stmt  *sql.Stmt
	guard *guard
}

func (s relayStmt) Close() error                             { return s.stmt.Close() }
func (relayStmt) NumInput() int                              { return -1 }
func (relayStmt) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (relayStmt) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s relayStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return guarded(s.guard, "", func() (driver.Result, error) { return s.stmt.ExecContext(ctx, arguments(args)...) })
}

func (s relayStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return guarded(s.guard, "", func() (driver.Rows, error) {
		rows, err := s.stmt.QueryContext(ctx, arguments(args)...) //nolint:rowserrcheck // relayRows.Next checks it
		if err != nil {
			return nil, err
		}
		types, err := rows.ColumnTypes()
		if err != nil {
			return nil, errors.Join(err, rows.Close())
		}
		return relayRows{rows, types}, nil
	})
}

func arguments(named []driver.NamedValue) []any {
	args := make([]any, len(named))
	for i, arg := range named {
		args[i] = sql.Named(arg.Name, arg.Value) // an empty name means its position
	}
	return args
}

type relayRows struct {
	rows  *sql.Rows
	types []*sql.ColumnType
}

func (r relayRows) Close() error                            { return r.rows.Close() }
func (r relayRows) ColumnTypeDatabaseTypeName(i int) string { return r.types[i].DatabaseTypeName() }

func (r relayRows) Columns() []string {
	names := make([]string, len(r.types))
	for i, column := range r.types {
		names[i] = column.Name()
	}
	return names
}

func (r relayRows) Next(values []driver.Value) error {
	if !r.rows.Next() {
		if err := r.rows.Err(); err != nil {
			return err
		}
		return io.EOF
	}
	targets := make([]any, len(values))
	for i := range values {
		targets[i] = (*any)(&values[i])
	}
	return r.rows.Scan(targets...)
}
