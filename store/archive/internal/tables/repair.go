package tables

import (
	"context"
	"database/sql"

	"github.com/idem/idem/store/internal/cold"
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

// Rewrite implements store.Archive.
func (db *DB) Rewrite(ctx context.Context, rows []cold.Numbered, logs []cold.LogRow) error {
	return db.fail("rewrite", db.write(ctx, func(tx *sql.Tx) error {
		return db.engine.Unguarded(ctx, tx, func() (err error) {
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
				exec("DELETE FROM @responses WHERE seq = $1", r.Seq)
				if len(r.Value) > 0 {
					exec("INSERT INTO @responses (seq, finished_at, value) VALUES ($1, $2, $3)", r.Seq, finished, r.Value)
				}
			}
			for _, l := range logs {
				const where = " WHERE id = $1 AND fence = $2 AND kind = $3"
				id, kind, at := l.ID[:], string(l.Kind), l.At.UnixMicro()
				exec("UPDATE @log SET at = $4, author = $5, reason = $6, checksum = $7"+where, id, l.Fence, kind, at, []byte(l.By), []byte(l.Reason), int64(l.Sum))
				exec("DELETE FROM @log_values"+where, id, l.Fence, kind)
				if len(l.Value) > 0 {
					exec("INSERT INTO @log_values (id, fence, kind, at, value) VALUES ($1, $2, $3, $4, $5)", id, l.Fence, kind, at, l.Value)
				}
			}
			return err
		})
	}))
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
