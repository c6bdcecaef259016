package tables

import (
	"context"
	"database/sql"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Erase implements cold.Details.
func (db *DB) Erase(ctx context.Context, attempts []state.Attempt) error {
	return db.fail("erase", db.write(ctx, func(tx *sql.Tx) error {
		// Appends hold this row's lock too, so the two can't deadlock.
		if _, err := db.pools.Exec(ctx, tx, "UPDATE @progress SET one = 1 WHERE one = 1"); err != nil {
			return err
		}
		return db.erase(ctx, tx, attempts)
	}))
}

func erasures(logs []cold.LogRow) (attempts []state.Attempt) {
	for _, row := range logs {
		if row.Kind == record.LogErased {
			attempts = append(attempts, state.Attempt{ID: row.ID, Fence: state.Fence(row.Fence)})
		}
	}
	return attempts
}

// erase goes by fences, since a freed key may have been used again after its erasure. A log row
// whose reason is taken out loses its checksum with it.
func (db *DB) erase(ctx context.Context, tx *sql.Tx, attempts []state.Attempt) error {
	for _, a := range attempts {
		id, fence := a.ID[:], int64(a.Fence)
		if _, err := db.pools.Exec(ctx, tx, `DELETE FROM @responses WHERE seq =
			(SELECT max(r.seq + 0) FROM @receipts r WHERE `+db.engine.HasPrefix()+` AND r.fence <= $3)`, id, id, fence); err != nil {
			return err
		}
		for _, statement := range []string{
			"DELETE FROM @labels WHERE id = $1 AND fence <= $2",
			"DELETE FROM @log_values WHERE id = $1 AND fence <= $2",
			"UPDATE @log SET reason = substr(reason, 1, 0), checksum = NULL WHERE id = $1 AND fence <= $2 AND kind != 'erased' AND length(reason) > 0",
		} {
			if _, err := db.pools.Exec(ctx, tx, statement, id, fence); err != nil {
				return err
			}
		}
	}
	return nil
}
