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
		if err := db.excludeAppends(ctx, tx); err != nil {
			return err
		}
		return db.erase(ctx, tx, attempts)
	}))
}

// excludeAppends takes the lock that appends hold. So they, erasures and repairs take turns, and
// can't deadlock.
func (db *DB) excludeAppends(ctx context.Context, tx *sql.Tx) error {
	_, err := db.pools.Exec(ctx, tx, "UPDATE @progress SET one = 1 WHERE one = 1")
	return err
}

// eraseAgain repeats the latest erasure that the log has of each id.
func (db *DB) eraseAgain(ctx context.Context, tx *sql.Tx, ids []record.ID) error {
	var attempts []state.Attempt
	for _, id := range ids {
		var fence sql.NullInt64
		if err := tx.QueryRowContext(ctx, db.pools.SQL("SELECT max(fence) FROM @log WHERE id = $1 AND kind = 'erased'"), id[:]).Scan(&fence); err != nil {
			return err
		}
		if fence.Valid {
			attempts = append(attempts, state.Attempt{ID: id, Fence: state.Fence(fence.Int64)})
		}
	}
	return db.erase(ctx, tx, attempts)
}

func erasures(logs []cold.LogRow) (attempts []state.Attempt) {
	for _, row := range logs {
		if row.Kind == record.LogErased {
			attempts = append(attempts, state.Attempt{ID: row.ID, Fence: state.Fence(row.Fence)})
		}
	}
	return attempts
}

// erase goes by fences, since a freed key may have been used again after its erasure.
func (db *DB) erase(ctx context.Context, tx *sql.Tx, attempts []state.Attempt) error {
	for _, a := range attempts {
		id, fence := a.ID[:], int64(a.Fence)
		if _, err := db.pools.Exec(ctx, tx, `DELETE FROM @responses WHERE seq =
			(SELECT max(r.seq + 0) FROM @receipts r WHERE `+db.engine.HasPrefix()+` AND r.fence <= $3)`, id, id, fence); err != nil {
			return err
		}
		for _, table := range []string{"@labels", "@log_values"} {
			if _, err := db.pools.Exec(ctx, tx, "DELETE FROM "+table+" WHERE id = $1 AND fence <= $2", id, fence); err != nil {
				return err
			}
		}
		rows, err := db.withReasons(ctx, tx, a)
		if err != nil {
			return err
		}
		for _, row := range rows {
			if _, err := db.pools.Exec(ctx, tx, "UPDATE @log SET reason = $1, checksum = $2 WHERE id = $3 AND fence = $4 AND kind = $5",
				[]byte{}, int64(row.SumWithoutReason()), id, row.Fence, string(row.Kind)); err != nil {
				return err
			}
		}
	}
	return nil
}

// withReasons returns the log rows, up to an attempt, that have a reason to erase.
func (db *DB) withReasons(ctx context.Context, tx *sql.Tx, upTo state.Attempt) (found []cold.LogRow, _ error) {
	rows, err := tx.QueryContext(ctx, db.pools.SQL(`SELECT fence, kind, at, author, reason, coalesce(checksum, 0) FROM @log
		WHERE id = $1 AND fence <= $2 AND kind != 'erased' AND length(reason) > 0`), upTo.ID[:], int64(upTo.Fence))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		row, at := cold.LogRow{ID: upTo.ID}, int64(0)
		if err := rows.Scan(&row.Fence, &row.Kind, &at, &row.By, &row.Reason, &row.Sum); err != nil {
			return nil, err
		}
		row.At = fromMicros(at)
		found = append(found, row)
	}
	return found, rows.Err()
}

// Purge implements cold.Details.
func (db *DB) Purge(ctx context.Context) error { return db.fail("purge", db.engine.Purge(ctx)) }
