// Package archive is the store's cold tier, on SQLite for a lone server and on
// PostgreSQL for a cluster.
//
// A finished record is two rows with one sequence number: a receipt, which the
// database refuses to change, and a response, which is deleted after the
// retention. Both tables grow at their end. Only the index on a receipt's id is
// written in random order, and a look-up that misses reads nothing else.
package archive

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// schemaVersion is the number of the last migration.
const schemaVersion = 1

//go:embed migrations
var migrations embed.FS

// DB is a store.Archive. Opening one neither connects nor creates anything: that
// is left to Init, which store.Open calls if Config.Create is set.
type DB struct {
	engine engine
	// Look-ups have a pool of their own, so that they never queue behind a write.
	reader, writer *sql.DB
	// schema replaces the "@" before each table's name in a query.
	schema string
}

var _ cold.Archive = (*DB)(nil)

// engine is what SQLite and PostgreSQL do differently.
type engine interface {
	// migrate brings the schema up to date, under a lock that all processes share.
	migrate(ctx context.Context) error
	// absent reports whether err comes from an archive that was never created.
	absent(err error) bool
	// lookup selects progressColumns and rowColumns: once for each id that exists,
	// and at least once, with the latter null.
	lookup(ctx context.Context, ids []record.ID) (*sql.Rows, error)
	// hasPrefix is an indexed condition on receipt r, for ids from $1 to $2.
	hasPrefix() string
	// beforeWrite does any upkeep that must come between write transactions.
	beforeWrite(ctx context.Context) error
	// insert adds rows, whose ids are distinct, numbering them upwards from seq. It
	// skips those that exist.
	insert(ctx context.Context, tx *sql.Tx, seq int64, rows []cold.Row) error
	// insertLogs adds the log rows that don't exist.
	insertLogs(ctx context.Context, tx *sql.Tx, logs []cold.LogRow) error
	drop(ctx context.Context) error
}

func (db *DB) sql(query string) string { return strings.ReplaceAll(query, "@", db.schema) }

// Init implements store.Archive. On an archive that is up to date it only reads.
func (db *DB) Init(ctx context.Context) error {
	_, _, err := db.Lookup(ctx, nil)
	if err == nil || errors.Is(err, record.ErrFormat) {
		return err
	}
	if err := db.engine.migrate(ctx); err != nil {
		return fmt.Errorf("archive: set up: %w", err)
	}
	_, _, err = db.Lookup(ctx, nil)
	return err
}

func runMigrations(ctx context.Context, pool *sql.DB, dialect goose.Dialect, dir string) error {
	files, err := fs.Sub(migrations, dir)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, pool, files,
		goose.WithTableName("schema_versions"), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

func checkVersion(version int64) error {
	switch {
	case version > schemaVersion:
		return fmt.Errorf("%w: the schema has version %d and this program knows only %d: upgrade idem",
			record.ErrFormat, version, schemaVersion)
	case version < schemaVersion:
		return fmt.Errorf("the schema has version %d: start a server to migrate it to %d", version, schemaVersion)
	}
	return nil
}

// fail names the operation, and tells a missing archive from a broken one.
func (db *DB) fail(operation string, err error) error {
	switch {
	case err == nil:
		return nil
	case db.engine.absent(err):
		return fmt.Errorf("archive: %s: %w: this archive was never set up (%w)", operation, record.ErrNoStore, err)
	}
	return fmt.Errorf("archive: %s: %w", operation, err)
}

// Drop destroys the archive, receipts included, and closes it. It is for a
// throwaway namespace, such as a benchmark's.
func (db *DB) Drop(ctx context.Context) error {
	return errors.Join(db.fail("drop", db.engine.drop(ctx)), db.Close())
}

// Close releases the connections. It may be called more than once.
func (db *DB) Close() error {
	return errors.Join(db.reader.Close(), db.writer.Close())
}
