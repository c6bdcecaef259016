package tiers

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// entryKey is what a log entry has in common with its copy in the other tier.
type entryKey struct {
	state.Attempt
	record.LogKind
}

// entries streams both tiers' log entries of the ids with a prefix. A recent one comes twice.
func (r Reader) entries(ctx context.Context, prefix []byte) iter.Seq2[*state.Entry, error] {
	return concat(r.Hot.Scans.Entries(ctx, prefix), r.Cold.Entries(ctx, prefix))
}

// Log returns the log entries of the ids with a prefix, oldest first, without the copies
// of dead letters.
func (r Reader) Log(ctx context.Context, prefix []byte) ([]*state.Entry, error) {
	found := map[entryKey]*state.Entry{}
	for e, err := range r.entries(ctx, prefix) {
		if err != nil {
			return nil, state.Unavailable(err)
		}
		if e.Kind == record.LogDoubt {
			continue
		}
		key := entryKey{e.Attempt.Attempt(), e.Kind}
		found[key] = cmp.Or(found[key], e)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *state.Entry) int {
		return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Attempt.Fence, b.Attempt.Fence))
	}), nil
}

// Verdicts is store.Store.Verdicts.
func (r Reader) Verdicts(ctx context.Context, f record.Filter) iter.Seq2[record.LogEntry, error] {
	about := record.Filter{Tenant: f.Tenant, Endpoint: f.Endpoint, Label: f.Label}
	return func(yield func(record.LogEntry, error) bool) {
		inEtcd := map[entryKey]bool{}
		for tier, entries := range []iter.Seq2[*state.Entry, error]{r.Hot.Scans.Entries(ctx, nil), r.Cold.Entries(ctx, nil)} {
			for e, err := range entries {
				if err != nil {
					yield(record.LogEntry{}, state.Unavailable(err))
					return
				}
				key := entryKey{e.Attempt.Attempt(), e.Kind}
				if e.Kind == record.LogDoubt || inEtcd[key] || !about.Matches(&e.Attempt.Record) || e.At.Before(f.Since) || !f.Until.IsZero() && !e.At.Before(f.Until) {
					continue
				}
				if tier == 0 {
					inEtcd[key] = true
				}
				if !yield(e.Public(), nil) {
					return
				}
			}
		}
	}
}
