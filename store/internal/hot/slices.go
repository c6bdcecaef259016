package hot

import (
	"context"
	"fmt"
	"iter"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// LettersFrom is Letters from an id on, for a caller that stops early. Given roughly their
// total, it slices them without the counts for which etcd walks every key.
func (s Scans) LettersFrom(ctx context.Context, from record.ID, total int) iter.Seq2[*state.Record, error] {
	digits := 1
	for digits < maxSliceDigits && total>>(4*digits) > 4*pageSize {
		digits++
	}
	start := recordKey(s.keys.letters, from)
	first, _ := strconv.ParseUint(from.String()[:digits], 16, 64) // An id's digits are hex.
	return decoded(s.conn, func(yield func(*mvccpb.KeyValue, error) bool) {
		for slice := first; slice < 1<<(4*digits); slice++ {
			for kv, err := range s.pages(ctx, fmt.Sprintf("%s%0*x", s.keys.letters, digits, slice)) {
				if (err != nil || string(kv.Key) >= start) && (!yield(kv, err) || err != nil) {
					return
				}
			}
		}
	}, s.decode)
}
