package sim

import (
	"context"
	"fmt"
	"iter"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// keyPages is how many calls a listing of keys takes, so that copies and faults fall within it.
const keyPages = 4

var _ cold.KeyLister = archiveLink{}

func (l archiveLink) Dir() string { return when(l.task.world.archiveIsFile, "simulated") }

// Edition never changes, since no simulated index is damaged or rebuilt.
func (l archiveLink) Edition(ctx context.Context) (cold.Edition, error) {
	return 0, l.do(ctx, "archive edition", func(*archive) error { return nil })
}

func (l archiveLink) End(ctx context.Context) (int64, error) {
	return call(ctx, l.task, "archive end", "", func() (int64, error) { return int64(len(l.task.world.archive.rows)), nil })
}

// Keys fails, as SQLite's does, if a page comes from an archive that has lost some of the rows.
func (l archiveLink) Keys(ctx context.Context, last int64) iter.Seq2[[]cold.KeyHash, error] {
	return func(yield func([]cold.KeyHash, error) bool) {
		for page := range byte(keyPages) {
			keys, err := call(ctx, l.task, "archive keys", "", func() (keys []cold.KeyHash, _ error) {
				rows := l.task.world.archive.rows
				if int64(len(rows)) < last {
					return nil, record.ErrDamaged
				}
				for id := range rows {
					if id[0]%keyPages == page {
						keys = append(keys, cold.KeyHash(id.KeyPrefix()))
					}
				}
				return keys, nil
			})
			if !yield(keys, err) || err != nil {
				return
			}
		}
	}
}

// lookUps is the archive as a request sees it. It checks each answer that took no query at once,
// since few wrong ones would go on to charge twice.
type lookUps struct {
	cold.Tier
	task *task
}

func (l lookUps) LookUp(ctx context.Context, id record.ID, need state.Need) (state.Sighting, error) {
	queries := l.task.queries
	seen, err := l.Tier.LookUp(ctx, id, need)
	if err != nil || l.task.queries > queries {
		return seen, err
	}
	w := l.task.world
	w.result.Seen["look-up that the filter answered"]++
	if k := w.byID[id]; k != nil && k.final != nil && int64(k.final.Version) <= int64(seen.Through) {
		w.fail(k, "a look-up misses no record", fmt.Sprintf("the filter lacks one from before %d", seen.Through))
	}
	return seen, nil
}
