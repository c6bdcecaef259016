package tables

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

const (
	expireResponses = `DELETE FROM @responses WHERE seq IN
		(SELECT seq FROM @responses WHERE finished_at < $1 ORDER BY finished_at LIMIT $2)`
	oldLogValues = `(id, fence, kind) IN (SELECT id, fence, kind FROM @log_values WHERE at < $1 ORDER BY at LIMIT $2)`
	// unsettled matches the copy of a dead letter that is still open, by the rule of
	// state.Unsettled. A reopen needs it however old it is. SQLite's index is on the substr.
	unsettled = `(v.kind = 'doubt'
		AND NOT EXISTS (SELECT 1 FROM @receipts r WHERE substr(r.id, 1, 12) = substr(v.id, 1, 12) AND r.id = v.id)
		AND NOT EXISTS (SELECT 1 FROM @log l WHERE l.id = v.id AND (l.fence > v.fence AND l.kind = 'doubt'
			OR l.fence = v.fence AND (l.kind = 'no_effect' OR l.kind = 'late'
				AND NOT EXISTS (SELECT 1 FROM @log n WHERE n.id = l.id AND n.fence = l.fence AND n.kind = 'rerun')))))`
	// Such a copy is dated a day on, and looked at again then. Otherwise each step would pass over them all.
	putOffLogValues = `UPDATE @log_values AS v SET at = $3 WHERE ` + oldLogValues + ` AND ` + unsettled
	expireLogValues = `DELETE FROM @log_values AS v WHERE ` + oldLogValues + ` AND NOT ` + unsettled
)

// Expire implements store.Archive. It goes by Row.FinishedAt and LogRow.At, oldest
// first, and counts rows and log rows together.
func (db *DB) Expire(ctx context.Context, before time.Time, limit int) (int, error) {
	if limit < 1 {
		return 0, fmt.Errorf("archive: %w: the limit of an expiry step is %d and must be positive", record.ErrInvalid, limit)
	}
	var responses, logs, putOff int64
	err := db.write(ctx, func(tx *sql.Tx) (err error) {
		responses, err = db.pools.Exec(ctx, tx, expireResponses, ceilMicros(before), limit)
		if err != nil {
			return err
		}
		logs, err = db.pools.Exec(ctx, tx, expireLogValues, ceilMicros(before), limit)
		if err != nil {
			return err
		}
		putOff, err = db.pools.Exec(ctx, tx, putOffLogValues, ceilMicros(before), limit, ceilMicros(before.Add(24*time.Hour)))
		return err
	})
	if err != nil {
		return 0, db.fail("expire", err)
	}
	return int(responses + logs + putOff), nil
}

// recallDoubts undoes putOffLogValues for the keys that have a new log row, which may have settled
// them. Their copies would otherwise outlast a retention of less than a day.
func (db *DB) recallDoubts(ctx context.Context, tx *sql.Tx, logs []cold.LogRow) error {
	const perUpdate = 500
	news := slices.DeleteFunc(slices.Clone(logs), func(row cold.LogRow) bool { return row.Kind == record.LogDoubt })
	for chunk := range slices.Chunk(news, perUpdate) {
		latest := slices.MaxFunc(chunk, func(a, b cold.LogRow) int { return a.At.Compare(b.At) })
		args, ids := []any{latest.At.UnixMicro()}, []string(nil)
		for _, row := range chunk {
			args = append(args, row.ID[:])
			ids = append(ids, fmt.Sprint("$", len(args)))
		}
		if _, err := db.pools.Exec(ctx, tx, "UPDATE @log_values SET at = $1 WHERE kind = 'doubt' AND at + 0 > $1 AND id IN ("+strings.Join(ids, ", ")+")", args...); err != nil {
			return err
		}
	}
	return nil
}
