package tables

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// Engine is what SQLite and PostgreSQL do differently.
type Engine interface {
	Mechanic
	// Migrate brings the schema up to date, under a lock that all processes share.
	Migrate(ctx context.Context) error
	// Absent reports whether err comes from an archive that was never created.
	Absent(err error) bool
	// Lookup selects ProgressColumns and RowColumns for each row that it finds, perhaps
	// more than once. If it finds none, it selects them once, with the latter null.
	//
	// A last column, which is null in all but the first rows, has the neighbours of each id
	// and each twin's own id, as "ID:ABOVE ABOVE:BELOW BELOW" in hex with commas between.
	Lookup(ctx context.Context, schema Schema, ids []record.ID, twins []cold.Twins) (*sql.Rows, error)
	// HasPrefix is an indexed condition on receipt r, for ids from $1 to $2.
	HasPrefix() string
	// Write runs change in a transaction, and returns nil only if that is durable.
	Write(ctx context.Context, change func(*sql.Tx) error) error
	// CheckWhole returns why Lookup selects nothing at all, if the engine withholds it.
	CheckWhole(ctx context.Context) error
	// CheckWritable returns cold.ErrReadOnly if the database takes no writes.
	CheckWritable(ctx context.Context) error
	// Insert adds rows, whose ids are distinct, numbering them upwards from seq. It
	// skips those that exist.
	Insert(ctx context.Context, tx *sql.Tx, seq int64, rows []cold.Row) error
	// InsertLogs adds the log rows that don't exist.
	InsertLogs(ctx context.Context, tx *sql.Tx, logs []cold.LogRow) error
	// Purge is that of cold.Details.
	Purge(ctx context.Context) error
	Drop(ctx context.Context) error
}

// Pools is an archive's connections.
type Pools struct {
	// Look-ups have a pool of their own, so that they never queue behind a write.
	Reader, Writer *sql.DB
	// Schema replaces the "@" before each table's name in a query.
	Schema string
}

// SQL returns query with its tables' names qualified.
func (p Pools) SQL(query string) string { return strings.ReplaceAll(query, "@", p.Schema) }

// Exec runs a statement and returns how many rows it changed.
func (p Pools) Exec(ctx context.Context, tx *sql.Tx, query string, args ...any) (int64, error) {
	result, err := tx.ExecContext(ctx, p.SQL(query), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Close closes both pools. It may be called more than once.
func (p Pools) Close() error { return errors.Join(p.Reader.Close(), p.Writer.Close()) }
