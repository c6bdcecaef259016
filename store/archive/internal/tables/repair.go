package tables

import (
	"context"
	"database/sql"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// Mechanic is the part of an Engine that finds and repairs damage.
type Mechanic interface {
	// Damaged reports whether err is the database's word that its pages are damaged.
	Damaged(err error) bool
	// Unguarded runs change with the triggers that refuse updates turned off.
	Unguarded(ctx context.Context, tx *sql.Tx, change func() error) error
	// Verify, Reindex and Dir are those of cold.Upkeep.
	Verify(ctx context.Context) ([]string, error)
	Reindex(ctx context.Context) error
	Dir() string
}

// Verify implements store.Archive.
func (db *DB) Verify(ctx context.Context) ([]string, error) {
	faults, err := db.engine.Verify(ctx)
	if db.engine.Damaged(err) {
		return append(faults, err.Error()), nil
	}
	return faults, db.fail("verify", err)
}

// Reindex implements store.Archive.
func (db *DB) Reindex(ctx context.Context) error { return db.fail("reindex", db.engine.Reindex(ctx)) }

// Dir implements store.Archive.
func (db *DB) Dir() string { return db.engine.Dir() }

// Rewrite implements store.Archive. An erasure may have come since the rows were read, so it only
// replaces a value or a reason that is still there. It then repeats the logged erasures, which
// can have missed a row whose id or fence was damaged.
func (db *DB) Rewrite(ctx context.Context, rows []cold.Numbered, logs []cold.LogRow) error {
	return db.fail("rewrite", db.write(ctx, func(tx *sql.Tx) error {
		if err := db.excludeAppends(ctx, tx); err != nil {
			return err
		}
		if err := db.engine.Unguarded(ctx, tx, func() error { return db.rewrite(ctx, tx, rows, logs) }); err != nil {
			return err
		}
		var ids []record.ID
		for _, r := range rows {
			ids = append(ids, r.ID)
		}
		for _, l := range logs {
			ids = append(ids, l.ID)
		}
		return db.eraseAgain(ctx, tx, ids)
	}))
}

func (db *DB) rewrite(ctx context.Context, tx *sql.Tx, rows []cold.Numbered, logs []cold.LogRow) (err error) {
	exec := func(statement string, args ...any) {
		if err == nil {
			_, err = db.pools.Exec(ctx, tx, statement, args...)
		}
	}
	for _, r := range rows {
		started, finished := r.StartedAt.UnixMicro(), r.FinishedAt.UnixMicro()
		exec(`UPDATE @receipts SET id = $2, fingerprint = $3, state = $4, status = $5, fence = $6,
			started_at = $7, finished_at = $8, endpoint_sum = $9, checksum = $10 WHERE seq = $1`,
			r.Seq, r.ID[:], r.Fingerprint[:], int64(r.State), int64(r.Status), r.Fence, started, finished, r.EndpointSum, int64(r.Sum))
		exec("UPDATE @spans SET earliest = $2 WHERE span = $1 AND earliest > $2", r.Seq/spanRows, started)
		exec("UPDATE @spans SET latest = $2 WHERE span = $1 AND latest < $2", r.Seq/spanRows, started)
		if len(r.Value) > 0 {
			exec("UPDATE @responses SET finished_at = $2, value = $3 WHERE seq = $1", r.Seq, finished, r.Value)
		} else {
			exec("DELETE FROM @responses WHERE seq = $1", r.Seq)
		}
	}
	for _, l := range logs {
		const where = " WHERE id = $1 AND fence = $2 AND kind = $3"
		id, kind, at := l.ID[:], string(l.Kind), l.At.UnixMicro()
		exec("UPDATE @log SET at = $4, author = $5, checksum = $6"+where, id, l.Fence, kind, at, []byte(l.By), int64(l.SumWithoutReason()))
		// An empty reason may have been erased, so only the bare mark is written over one.
		exec("UPDATE @log SET reason = $4, checksum = $5"+where+" AND (length(reason) > 0 OR $6)",
			id, l.Fence, kind, []byte(l.Reason), int64(l.Sum), l.Reason == cold.GivenUpMark)
		if len(l.Value) > 0 {
			exec("UPDATE @log_values SET at = $4, value = $5"+where, id, l.Fence, kind, at, l.Value)
		} else {
			exec("DELETE FROM @log_values"+where, id, l.Fence, kind)
		}
	}
	return err
}

// Texts returns the one column of a query's rows.
func Texts(ctx context.Context, run func(context.Context, string, ...any) (*sql.Rows, error), query string) (texts []string, _ error) {
	rows, err := run(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var text string
		if err := rows.Scan(&text); err != nil {
			return texts, err
		}
		texts = append(texts, text)
	}
	return texts, rows.Err()
}
