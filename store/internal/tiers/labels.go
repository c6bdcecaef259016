package tiers

import (
	"context"
	"errors"
	"iter"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// labelled streams the ids that have, or have had, a label, each once. It looks in the order in
// which a record moves: running, in etcd's index, in the archive's. Its memory grows with them.
func (r Reader) labelled(ctx context.Context, label record.Label) iter.Seq2[record.ID, error] {
	running := func(yield func(record.ID, error) bool) {
		for open, err := range r.Hot.Scans.Running(ctx) {
			if err != nil {
				yield(record.ID{}, err)
				return
			}
			if open.Labels[label.Name] == label.Value && !yield(open.ID, nil) {
				return
			}
		}
	}
	return func(yield func(record.ID, error) bool) {
		seen := map[record.ID]bool{}
		for id, err := range concat(running, r.Hot.Labels.IDs(ctx, label), r.Cold.Labelled(ctx, label)) {
			if (err != nil || !seen[id]) && (!yield(id, err) || err != nil) {
				return
			}
			seen[id] = true
		}
		if err := r.confirmAbsence(ctx); err != nil {
			yield(record.ID{}, err)
		}
	}
}

// listLabelled is List for a filter with a label. The indexes only suggest ids, and each
// record is read and compared.
func (r Reader) listLabelled(ctx context.Context, l *listing) {
	l.sorted(func(yield func(*state.Record, error) bool) {
		found := 0
		for id, err := range r.labelled(ctx, l.filter.Label) {
			var next *state.Record
			if err == nil {
				next, err = r.Get(ctx, id)
			}
			if errors.Is(err, record.ErrNotFound) || err == nil && (l.filter.OpenOnly && next.Finished() || !l.wants(next)) {
				continue
			}
			if found++; !yield(next, err) || found == l.filter.Limit {
				return
			}
		}
	}, false)
}
