package tables

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// labelsPerInsert keeps a statement well within either engine's limit on parameters.
const labelsPerInsert = 250

// insertLabels adds to the index. Its statement merges two rows as mergeLabels does.
func (db *DB) insertLabels(ctx context.Context, tx *sql.Tx, rows []cold.LabelRow) error {
	type key struct {
		id  record.ID
		sum int64
	}
	groups := make(map[key][]cold.LabelRow, len(rows))
	for _, row := range rows {
		groups[key{row.ID, row.Sum}] = append(groups[key{row.ID, row.Sum}], row)
	}
	for chunk := range slices.Chunk(slices.Collect(maps.Values(groups)), labelsPerInsert) {
		var values []string
		var args []any
		for _, group := range chunk {
			row, n := mergeLabels(group), len(args)
			values = append(values, fmt.Sprintf("($%d, $%d, $%d, $%d)", n+1, n+2, n+3, n+4))
			args = append(args, row.ID[:], row.Sum, row.Fence, sql.NullInt64{Int64: row.At.UnixMicro(), Valid: !row.At.IsZero()})
		}
		if _, err := db.pools.Exec(ctx, tx, `INSERT INTO @labels AS l (id, sum, fence, at) VALUES `+strings.Join(values, ", ")+`
			ON CONFLICT (id, sum) DO UPDATE SET
				fence = CASE WHEN excluded.fence > l.fence THEN excluded.fence ELSE l.fence END,
				at = CASE WHEN excluded.at < l.at THEN l.at ELSE excluded.at END
			WHERE excluded.fence > l.fence OR excluded.at > l.at OR excluded.fence = l.fence AND l.at IS NULL`, args...); err != nil {
			return err
		}
	}
	return nil
}

// mergeLabels makes one row of those with the same id and sum: see cold.LabelRow.
func mergeLabels(rows []cold.LabelRow) cold.LabelRow {
	merged := slices.MaxFunc(rows, func(a, b cold.LabelRow) int { return cmp.Or(cmp.Compare(a.Fence, b.Fence), a.At.Compare(b.At)) })
	if !merged.At.IsZero() {
		merged.At = slices.MaxFunc(rows, func(a, b cold.LabelRow) int { return a.At.Compare(b.At) }).At
	}
	return merged
}

const labelledSQL = `SELECT fence, id FROM @labels WHERE sum = $1 AND (fence, id) < ($2, $3) ORDER BY fence DESC, id DESC LIMIT $4`

// Labelled implements cold.Details.
func (db *DB) Labelled(ctx context.Context, sum int64) iter.Seq2[record.ID, error] {
	return func(yield func(record.ID, error) bool) {
		fence, id := int64(math.MaxInt64), []byte{}
		stream(ctx, db, yield, func(schema Schema) (page []record.ID, more bool, err error) {
			if !schema.Current() {
				return nil, false, nil // Format 1 has no labels.
			}
			rows, err := db.pools.Reader.QueryContext(ctx, db.pools.SQL(labelledSQL), sum, fence, id, pageRows)
			if err != nil {
				return nil, false, err
			}
			defer rows.Close()
			for rows.Next() {
				if err := rows.Scan(&fence, &id); err != nil {
					return nil, false, err
				}
				if len(id) != len(record.ID{}) {
					return nil, false, fmt.Errorf("the index of labels: %w", record.ErrDamaged)
				}
				page = append(page, record.ID(id))
			}
			return page, len(page) == pageRows, rows.Err()
		})
	}
}

// ExpireLabels implements cold.Details. It looks before it writes, since most stores have none.
func (db *DB) ExpireLabels(ctx context.Context, before time.Time, limit int) (int, error) {
	var due bool
	err := db.pools.Reader.QueryRowContext(ctx, db.pools.SQL("SELECT coalesce(min(at) < $1, false) FROM @labels"), ceilMicros(before)).Scan(&due)
	var dropped int64
	if err == nil && due {
		err = db.write(ctx, func(tx *sql.Tx) (err error) {
			dropped, err = db.pools.Exec(ctx, tx, `DELETE FROM @labels WHERE (id, sum) IN
				(SELECT id, sum FROM @labels WHERE at < $1 ORDER BY at LIMIT $2)`, ceilMicros(before), limit)
			return err
		})
	}
	return int(dropped), db.fail("expire labels", err)
}
