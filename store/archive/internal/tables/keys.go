package tables

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/record"
)

// keysPerPage is about how many keys one query lists.
const keysPerPage = 8192

// keysBetween is for SQLite. It reads only the index, which is what a look-up believes. It leaves
// out no entry for its number, since either number may be damaged.
const keysBetween = `SELECT coalesce(group_concat(hex(substr(entry, 1, 8)), ''), ''), count(*), coalesce(sum(seq <= $3), 0) FROM (
	SELECT substr(id, 1, 12) AS entry, seq FROM receipts INDEXED BY receipts_by_id
	WHERE substr(id, 1, 12) >= $1 AND substr(id, 1, 12) < $2 ORDER BY substr(id, 1, 12))`

var errKeys = fmt.Errorf("%w: the index of receipts is out of order, or lacks some", record.ErrDamaged)

// Edition implements cold.KeyLister, with SQLite's count of changes to the schema.
func (db *DB) Edition(ctx context.Context) (edition cold.Edition, _ error) {
	err := db.pools.Reader.QueryRowContext(ctx, "PRAGMA schema_version").Scan(&edition)
	return edition, db.fail("read the index's edition", err)
}

// Keys implements cold.KeyLister. It rests for as long as it works.
func (db *DB) Keys(ctx context.Context, last int64) iter.Seq2[[]cold.KeyHash, error] {
	return func(yield func([]cold.KeyHash, error) bool) {
		var count int64
		for from, to := range idRanges(last / keysPerPage) {
			began := time.Now()
			keys, upToLast, err := db.keysBetween(ctx, from, to, last)
			if !yield(keys, db.fail("list the keys", err)) || err != nil {
				return
			}
			count += upToLast
			retry.Sleep(ctx, time.Since(began))
		}
		if count != last { // SQLite numbers its rows with no gaps.
			yield(nil, errKeys)
		}
	}
}

// idRanges cuts the ids into n+1 equal ranges, each from its first bound to before its second.
func idRanges(n int64) iter.Seq2[[]byte, []byte] {
	return func(yield func(from, to []byte) bool) {
		from, width := []byte{0}, math.MaxUint32/(n+1)
		for i := range n {
			to := binary.BigEndian.AppendUint32(nil, uint32((i+1)*width))
			if !yield(from, to) {
				return
			}
			from = to
		}
		yield(from, bytes.Repeat([]byte{0xff}, len(record.ID{})+1))
	}
}

func (db *DB) keysBetween(ctx context.Context, from, to []byte, last int64) (keys []cold.KeyHash, upToLast int64, _ error) {
	var digits string
	var entries int
	if err := db.pools.Reader.QueryRowContext(ctx, keysBetween, from, to, last).Scan(&digits, &entries, &upToLast); err != nil {
		return nil, 0, err
	}
	const size = len(cold.KeyHash{})
	all, err := hex.DecodeString(digits)
	if err != nil || len(all) != entries*size {
		return nil, 0, errKeys
	}
	keys = make([]cold.KeyHash, 0, len(all)/size)
	for key := range slices.Chunk(all, size) {
		if bytes.Compare(key, from) < 0 {
			return nil, 0, errKeys
		}
		keys, from = append(keys, cold.KeyHash(key)), key
	}
	return keys, upToLast, nil
}
