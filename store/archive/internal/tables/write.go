package tables

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// write runs change in a transaction, on a schema that this program knows.
func (db *DB) write(ctx context.Context, change func(*sql.Tx) error) error {
	return db.engine.Write(ctx, func(tx *sql.Tx) error {
		var schema Schema
		if err := tx.QueryRowContext(ctx, db.pools.SQL("SELECT "+versionColumn)).Scan(&schema); err != nil {
			return err
		}
		if err := schema.check(); err != nil {
			return err
		}
		return change(tx)
	})
}

// CheckWritable implements cold.WriteChecker.
func (db *DB) CheckWritable(ctx context.Context) error { return db.engine.CheckWritable(ctx) }

// Bind implements store.Archive.
func (db *DB) Bind(ctx context.Context, identity string) error {
	return db.fail("bind", db.write(ctx, func(tx *sql.Tx) error {
		_, err := db.pools.Exec(ctx, tx, "UPDATE @progress SET store = $1 WHERE one = 1 AND store = ''", identity)
		return err
	}))
}

// Append implements store.Archive.
func (db *DB) Append(ctx context.Context, batch cold.Batch) error {
	if batch.Through < batch.From {
		return fmt.Errorf("archive: %w: a batch cannot go back from revision %d to %d", record.ErrInvalid, batch.From, batch.Through)
	}
	rows := distinct(batch.Rows)
	at := sql.NullInt64{Int64: batch.At.UnixMicro(), Valid: !batch.At.IsZero()}
	return db.fail("append", db.write(ctx, func(tx *sql.Tx) error {
		// This row's lock orders all appends, so seq needs no sequence.
		moved, err := db.pools.Exec(ctx, tx, `UPDATE @progress SET copied_through = $1, copied_at = coalesce($2, copied_at)
			WHERE one = 1 AND copied_through = $3`, batch.Through, at, batch.From)
		if err != nil {
			return err
		}
		if moved == 0 {
			return cold.ErrArchiveMoved
		}
		if batch.Settings != nil {
			const save = `INSERT INTO @settings AS s VALUES (1, $1)
				ON CONFLICT (one) DO UPDATE SET value = excluded.value WHERE s.value != excluded.value`
			if _, err := db.pools.Exec(ctx, tx, save, batch.Settings); err != nil {
				return err
			}
		}
		if len(rows) > 0 || batch.Last != nil {
			last, err := db.lastSeq(ctx, tx.QueryRowContext, "@receipts")
			if err != nil {
				return err
			}
			if batch.Last != nil && *batch.Last != last {
				return cold.ErrArchiveMoved
			}
			if err := db.engine.Insert(ctx, tx, last+1, rows); err != nil {
				return err
			}
		}
		if err := db.engine.InsertLogs(ctx, tx, batch.Logs); err != nil {
			return err
		}
		if err := db.recallDoubts(ctx, tx, batch.Logs); err != nil {
			return err
		}
		if err := db.insertLabels(ctx, tx, batch.Labels); err != nil {
			return err
		}
		return db.erase(ctx, tx, erasures(batch.Logs))
	}))
}

// distinct keeps the first row of each id.
func distinct(rows []cold.Row) []cold.Row {
	seen := make(map[record.ID]bool, len(rows))
	kept := make([]cold.Row, 0, len(rows))
	for _, row := range rows {
		if !seen[row.ID] {
			seen[row.ID], kept = true, append(kept, row)
		}
	}
	return kept
}
