package tables

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/idem/idem/store/record"
)

// Schema is the number of the last migration that an archive has had.
type Schema int64

const (
	// firstSchema is that of format 1. It can be read, and not appended to.
	firstSchema Schema = 1
	// currentSchema is the last migration of each engine.
	currentSchema Schema = 2
	// Migrations below unreadableSchema only add what this program can do without, so that
	// a later idem can be rolled out beside it. One that does more is numbered from here on.
	unreadableSchema Schema = 100
)

func (s Schema) check() error {
	if s >= unreadableSchema {
		return fmt.Errorf("%w: the schema has version %d and this program knows only %d: upgrade idem", record.ErrFormat, s, currentSchema)
	}
	return nil
}

// Current reports whether the archive has all the tables and columns that this program uses.
func (s Schema) Current() bool { return s >= currentSchema }

var (
	addedColumn = regexp.MustCompile(`\{[a-z_.]+\}`)
	braces      = strings.NewReplacer("{", "", "}", "")
)

// Fit adapts a query to the schema. In a query, braces go around each column that the
// first schema lacks.
func (s Schema) Fit(query string) string {
	if s.Current() {
		return braces.Replace(query)
	}
	return addedColumn.ReplaceAllString(query, "NULL")
}

// Init implements store.Archive. On an archive that exists it only reads.
func (db *DB) Init(ctx context.Context) error {
	_, _, err := db.Lookup(ctx, nil)
	if !errors.Is(err, record.ErrNoStore) {
		return err
	}
	return db.migrate(ctx, "set up")
}

// Migrate implements store.Archive. On an archive that is up to date it only reads.
func (db *DB) Migrate(ctx context.Context) error {
	if _, _, err := db.Lookup(ctx, nil); err != nil || db.schema().Current() {
		return err
	}
	return db.migrate(ctx, "migrate")
}

func (db *DB) migrate(ctx context.Context, operation string) error {
	if err := db.engine.Migrate(ctx); err != nil {
		return fmt.Errorf("archive: %s: %w", operation, err)
	}
	_, _, err := db.Lookup(ctx, nil)
	return err
}

// schema is the one that the latest look-up found. Before the first, and after a failure,
// it is the first schema, whose queries work on every other.
func (db *DB) schema() Schema { return max(firstSchema, Schema(db.seenSchema.Load())) }
