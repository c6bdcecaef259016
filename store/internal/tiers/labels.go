package tiers

import (
	"context"
	"errors"
	"iter"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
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

// getLabelled is Get for an id that labelled gave. It gives a stand-in for a damaged record, so
// that this ends no search, and takes the index's word for its label.
func (r Reader) getLabelled(ctx context.Context, id record.ID, label record.Label) (*state.Record, error) {
	found, err := r.Get(ctx, id)
	if damaged(err) {
		found, err = r.standIn(ctx, id)
	}
	if err == nil && errors.Is(found.ResponseErr, record.ErrDamaged) {
		found.Labels = record.Labels{label.Name: label.Value}
	}
	return found, err
}

// standIn returns what a listing shows of a finished record that is damaged.
func (r Reader) standIn(ctx context.Context, id record.ID) (*state.Record, error) {
	for found, err := range concat(r.Hot.Scans.Finished(ctx, id[:]), r.Cold.Records(ctx, cold.RowQuery{Prefix: id[:]})) {
		if !damaged(err) {
			return found, state.Unavailable(err)
		}
	}
	return codec.Salvage(id, nil, true), nil // The archive's index or page is damaged.
}

// listLabelled is List for a filter with a label. The indexes only suggest ids, and each
// record is read and compared.
func (r Reader) listLabelled(ctx context.Context, l *listing) {
	l.sorted(func(yield func(*state.Record, error) bool) {
		found := 0
		for id, err := range r.labelled(ctx, l.filter.Label) {
			var next *state.Record
			if err == nil {
				next, err = r.getLabelled(ctx, id, l.filter.Label)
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
