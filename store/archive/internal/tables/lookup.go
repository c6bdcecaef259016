package tables

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

var errNoProgress = fmt.Errorf("%w: the progress table is empty", record.ErrFormat)

// Lookup implements store.Archive. If the archive was never set up, the error
// wraps record.ErrNoStore.
func (db *DB) Lookup(ctx context.Context, ids []record.ID, twins ...cold.Twins) (cold.Progress, []cold.Row, error) {
	found, err := db.lookup(ctx, ids, twins)
	if db.damaged(err) {
		found, err = db.lookupEach(ctx, ids, twins)
	}
	if err != nil {
		return cold.Progress{}, nil, db.fail("look up", err)
	}
	return found.progress, found.rows, nil
}

// snapshot is what one query showed.
type snapshot struct {
	schema   Schema
	progress cold.Progress
	rows     []cold.Row
	// neighbours is the last column of Engine.Lookup.
	neighbours string
}

// lookupEach asks for one id at a time, so that a damaged page fails only the ids that
// need it. It reads the progress first, since the rows may be newer than that and not older.
func (db *DB) lookupEach(ctx context.Context, ids []record.ID, twins []cold.Twins) (snapshot, error) {
	all, err := db.lookup(ctx, nil, nil)
	ask := func(id record.ID, ids []record.ID, twins []cold.Twins) {
		var one snapshot
		if one, err = db.lookup(ctx, ids, twins); db.damaged(err) {
			one.rows, err = []cold.Row{{ID: id, Damage: db.fail("look up", err)}}, nil
		}
		all.rows = append(all.rows, one.rows...)
	}
	for i := 0; i < len(ids) && err == nil; i++ {
		ask(ids[i], ids[i:i+1], nil)
	}
	for i := 0; i < len(twins) && err == nil; i++ {
		ask(twins[i].ID, nil, twins[i:i+1])
	}
	// An id's damage must outlast a row that another question found for it.
	damaged := slices.DeleteFunc(slices.Clone(all.rows), func(row cold.Row) bool { return row.Damage == nil })
	all.rows = distinct(append(damaged, all.rows...))
	return all, err
}

// lookup asks again if its query turns out to have been made for an earlier schema, since
// that one leaves the checksums out.
func (db *DB) lookup(ctx context.Context, ids []record.ID, twins []cold.Twins) (snapshot, error) {
	// In id order, neighbours share the index's inner pages.
	ids = slices.Clone(ids)
	slices.SortFunc(ids, func(a, b record.ID) int { return bytes.Compare(a[:], b[:]) })
	ids, assumed := slices.Compact(ids), db.schema()
	found, err := db.query(ctx, assumed, ids, twins)
	if err == nil && !assumed.Current() && found.schema.Current() && len(found.rows) > 0 {
		found, err = db.query(ctx, found.schema, ids, twins)
	}
	if err == nil {
		err = db.doubtMisses(ctx, &found)
	}
	if err != nil {
		found.schema = firstSchema // The database may have been restored from before a migration.
	}
	db.seenSchema.Store(int64(found.schema))
	return found, err
}

func (db *DB) query(ctx context.Context, schema Schema, ids []record.ID, twins []cold.Twins) (found snapshot, err error) {
	rows, err := db.engine.Lookup(ctx, schema, ids, twins)
	if err != nil {
		return found, err
	}
	defer rows.Close()
	var copiedAt sql.NullInt64
	var neighbours sql.NullString
	for p := &found.progress; rows.Next(); {
		seq, row, err := scanRow(rows, []any{&found.schema, &p.Identity, &p.Store, &p.CopiedThrough, &copiedAt}, &neighbours)
		if err != nil {
			return found, err
		}
		if neighbours.Valid {
			found.neighbours = neighbours.String
		}
		if seq != 0 {
			found.rows = append(found.rows, row)
		}
	}
	if err := rows.Err(); err != nil {
		return found, err
	}
	if found.progress.Identity == "" {
		return found, cmp.Or(db.engine.CheckWhole(ctx), errNoProgress)
	}
	if copiedAt.Valid {
		found.progress.CopiedAt = fromMicros(copiedAt.Int64)
	}
	found.rows = distinct(found.rows)
	return found, found.schema.check()
}

// Settings implements store.Archive.
func (db *DB) Settings(ctx context.Context) (value []byte, err error) {
	found, err := db.lookup(ctx, nil, nil)
	if err == nil && found.schema.Current() {
		err = db.pools.Reader.QueryRowContext(ctx, db.pools.SQL("SELECT value FROM @settings WHERE one = 1")).Scan(&value)
	}
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return value, db.fail("read the settings", err)
}
