package postgres

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idem/idem/store/archive/internal/tables"
)

const (
	dataCorrupted  = "XX001"
	indexCorrupted = "XX002"
)

func (*engine) Damaged(err error) bool {
	cause, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (cause.Code == dataCorrupted || cause.Code == indexCorrupted)
}

func (*engine) Dir() string { return "" }

// Verify needs the extension amcheck, and checks nothing unless this role may run it.
func (e *engine) Verify(ctx context.Context) ([]string, error) {
	checkers, err := tables.Texts(ctx, e.Reader.QueryContext, `SELECT p.pronamespace::regnamespace::text FROM pg_proc p
		JOIN pg_extension x ON x.extnamespace = p.pronamespace AND x.extname = 'amcheck'
		WHERE p.proname = 'bt_index_check' AND p.pronargs = 2 AND has_function_privilege(p.oid, 'EXECUTE')`)
	if err != nil || len(checkers) == 0 {
		return nil, err
	}
	_, err = e.Reader.ExecContext(ctx, "SELECT "+checkers[0]+`.bt_index_check(c.oid, true) FROM pg_class c
		JOIN pg_index i ON i.indexrelid = c.oid JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1 AND i.indisvalid`, e.name)
	return nil, err
}

func (e *engine) Reindex(ctx context.Context) error {
	_, err := e.Writer.ExecContext(ctx, "REINDEX SCHEMA CONCURRENTLY "+e.quotedName())
	return err
}

// Unguarded takes locks that stop other writers, and no reader.
func (e *engine) Unguarded(ctx context.Context, tx *sql.Tx, change func() error) error {
	turn := func(how string) error {
		_, err := e.Exec(ctx, tx, "ALTER TABLE @receipts "+how+" TRIGGER append_only")
		if err == nil {
			_, err = e.Exec(ctx, tx, "ALTER TABLE @log "+how+" TRIGGER only_erasure")
		}
		return err
	}
	if err := turn("DISABLE"); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return turn("ENABLE ALWAYS")
}

// Purge does nothing, since the files are the database server's.
func (*engine) Purge(context.Context) error { return nil }
