package tables

import (
	"context"
	"database/sql"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/record"
)

// reducible is a table of values that expire. due selects a value's time, its record's id, the
// value, and a number and a text by which replace finds it again.
type reducible struct {
	due, replace string
	isLog        bool
}

var reducibles = []reducible{
	{
		due: `SELECT v.finished_at, (SELECT id FROM @receipts r WHERE r.seq = v.seq), v.value, v.seq, ''
			FROM @responses v WHERE v.finished_at < $1 ORDER BY v.finished_at LIMIT $2`,
		replace: `UPDATE @responses SET finished_at = $1, value = $2 WHERE seq = $3`,
	},
	{
		// A dead letter's copy has its own rule, and what settles it has its scope too.
		due:     `SELECT at, id, value, fence, kind FROM @log_values WHERE at < $1 AND kind != 'doubt' ORDER BY at LIMIT $2`,
		replace: `UPDATE @log_values SET at = $1, value = $2 WHERE fence = $3 AND id = $4 AND kind = $5`,
		isLog:   true,
	},
}

// Reduce implements cold.Details.
func (db *DB) Reduce(ctx context.Context, before time.Time, keep func(codec.Value) ([]byte, time.Time)) (time.Time, error) {
	reached := before
	err := db.write(ctx, func(tx *sql.Tx) error {
		for _, table := range reducibles {
			replacements, last, err := db.offer(ctx, tx, table, before, keep)
			if err != nil {
				return err
			}
			if last.Before(reached) {
				reached = last
			}
			for _, args := range replacements {
				if _, err := db.pools.Exec(ctx, tx, table.replace, args...); err != nil {
					return err
				}
			}
		}
		return nil
	})
	return reached, db.fail("reduce", err)
}

// offer returns the arguments of each replacement, and the time before which it has seen all values.
func (db *DB) offer(ctx context.Context, tx *sql.Tx, table reducible, before time.Time, keep func(codec.Value) ([]byte, time.Time)) ([][]any, time.Time, error) {
	rows, err := tx.QueryContext(ctx, db.pools.SQL(table.due), ceilMicros(before), reduceRows)
	if err != nil {
		return nil, before, err
	}
	defer rows.Close()
	var replacements [][]any
	var at, number, seen int64
	for rows.Next() {
		var id, value []byte
		var text string
		if err := rows.Scan(&at, &id, &value, &number, &text); err != nil {
			return nil, before, err
		}
		if seen++; len(id) != len(record.ID{}) {
			continue
		}
		if smaller, from := keep(codec.Value{ID: record.ID(id), IsLog: table.isLog, Bytes: value}); smaller != nil {
			args := []any{from.UnixMicro(), smaller, number}
			if table.isLog {
				args = append(args, id, text)
			}
			replacements = append(replacements, args)
		}
	}
	if seen == reduceRows {
		before = fromMicros(at)
	}
	return replacements, before, rows.Err()
}

// reduceRows is how many values of each table one step reads. They are read one at a time.
const reduceRows = 512
