// Package tables is the part of the archive that SQLite and PostgreSQL share. It
// links neither driver.
//
// A finished record is two rows with one sequence number: a receipt, which the
// database refuses to change, and a response, which is deleted after the
// retention. Both tables grow at their end. Only the index on a receipt's id is
// written in random order, and a look-up that misses reads nothing else.
package tables

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// DB is a store.Archive. Opening one neither connects nor creates anything: that
// is left to Init, which store.Open calls if Config.Create is set.
type DB struct {
	engine Engine
	pools  Pools
	// seenSchema is a Schema: see DB.schema.
	seenSchema atomic.Int64
}

var _ cold.Archive = (*DB)(nil)

// New returns the archive that engine keeps in pools.
func New(pools Pools, engine Engine) *DB { return &DB{engine: engine, pools: pools} }

// fail names the operation, and tells a missing archive from a broken one.
func (db *DB) fail(operation string, err error) error {
	switch {
	case err == nil:
		return nil
	case db.engine.Absent(err):
		return fmt.Errorf("archive: %s: %w: this archive was never set up (%w)", operation, record.ErrNoStore, err)
	case db.engine.Damaged(err):
		return fmt.Errorf("archive: %s: %w: %w", operation, record.ErrDamaged, err)
	}
	return fmt.Errorf("archive: %s: %w", operation, err)
}

// damaged reports whether a query failed because of what is stored.
func (db *DB) damaged(err error) bool {
	return errors.Is(err, record.ErrDamaged) || db.engine.Damaged(err)
}

// Drop destroys the archive, receipts included, and closes it. It is for a
// throwaway namespace, such as a benchmark's.
func (db *DB) Drop(ctx context.Context) error {
	return errors.Join(db.fail("drop", db.engine.Drop(ctx)), db.Close())
}

// Close releases the connections. It may be called more than once.
func (db *DB) Close() error {
	return db.pools.Close()
}
