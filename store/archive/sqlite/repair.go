package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/idem/idem/store/archive/internal/tables"
)

// primaryCode masks the detail off an extended result code.
const primaryCode = 0xff

func (*engine) Damaged(err error) bool { return sqliteCode(err)&primaryCode == sqlite3.SQLITE_CORRUPT }

func (e *engine) Dir() string { return filepath.Dir(e.path) }

func (e *engine) Verify(ctx context.Context) ([]string, error) {
	lines, err := tables.Texts(ctx, e.Reader.QueryContext, "PRAGMA integrity_check(10)")
	return slices.DeleteFunc(lines, func(line string) bool { return line == "ok" }), err
}

// Reindex sorts in a temporary file, since the index on ids may be larger than memory.
func (e *engine) Reindex(ctx context.Context) error {
	conn, err := e.Writer.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = conn.ExecContext(ctx, "PRAGMA temp_store = FILE"); err == nil {
		err = reindex(ctx, conn)
	}
	_, restored := conn.ExecContext(context.WithoutCancel(ctx), "PRAGMA temp_store = MEMORY")
	return errors.Join(err, restored)
}

// reindex also makes a view and drops it. That counts as a change to the schema, which REINDEX alone
// does not, and so gives the index a new edition.
func reindex(ctx context.Context, conn *sql.Conn) error {
	// A cancelled transaction would be rolled back in the background, while the caller uses conn.
	tx, err := conn.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // after a commit it does nothing, and otherwise the first error matters
	if _, err := tx.ExecContext(ctx, "REINDEX; CREATE VIEW new_edition AS SELECT 1; DROP VIEW new_edition"); err != nil {
		return err
	}
	return tx.Commit()
}

// Unguarded also sets writable_schema. Without it, SQLite refuses to update a receipt whose
// damaged id has no entry in the index.
func (e *engine) Unguarded(ctx context.Context, tx *sql.Tx, change func() error) error {
	triggers, err := tables.Texts(ctx, tx.QueryContext, "SELECT sql FROM sqlite_schema WHERE name IN ('receipts_no_update', 'log_no_update')")
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, "DROP TRIGGER IF EXISTS receipts_no_update; DROP TRIGGER IF EXISTS log_no_update; PRAGMA writable_schema = ON")
	if err == nil {
		err = change()
	}
	_, restored := tx.ExecContext(context.WithoutCancel(ctx), "PRAGMA writable_schema = OFF;"+strings.Join(triggers, ";"))
	return errors.Join(err, restored)
}
