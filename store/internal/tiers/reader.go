package tiers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Reader is the merged read of both tiers. Its failures are record.ErrUnavailable.
type Reader struct{ *Pair }

// Get returns a record, or record.ErrNotFound.
func (r Reader) Get(ctx context.Context, id record.ID) (*state.Record, error) {
	found, err := r.inEtcd(ctx, id)
	if found == nil && err == nil {
		var seen state.Sighting
		seen, err = r.Cold.LookUp(ctx, id, state.Need{Primary: true})
		found = seen.Record
	}
	if found != nil || err != nil {
		return found, state.Unavailable(err)
	}
	return nil, cmp.Or(r.confirmAbsence(ctx), fmt.Errorf("record %s: %w", id, record.ErrNotFound))
}

// inEtcd returns what etcd has for an id, or nil. An open record that is damaged shows as a dead
// letter, so that it can be settled.
func (r Reader) inEtcd(ctx context.Context, id record.ID) (*state.Record, error) {
	found, err := r.Hot.Records.Read(ctx, id)
	if damaged(err) {
		for open, scanErr := range r.Hot.Scans.Open(ctx, id[:]) {
			if scanErr != nil || errors.Is(open.ResponseErr, record.ErrDamaged) {
				return open, scanErr
			}
		}
	}
	return found, err
}

// WithSteps returns a record with its steps, which an unfinished flow keeps beside it.
func (r Reader) WithSteps(ctx context.Context, found record.Record) (record.Record, error) {
	if found.Flow == "" || found.Finished() {
		return found, nil
	}
	f, err := r.Hot.Records.ReadFlow(ctx, found.ID)
	if err != nil || f.Record == nil {
		return found, state.Unavailable(err)
	}
	return f.Shown().Record, nil
}

// Flows returns the flows of a name that are running or suspended.
func (r Reader) Flows(ctx context.Context, name string) (flows []*state.Record, err error) {
	for open, err := range r.Hot.Scans.Running(ctx) {
		if err != nil {
			return nil, state.Unavailable(err)
		}
		if open.Flow == name && open.State == record.Processing {
			flows = append(flows, open)
		}
	}
	return flows, nil
}

// confirmAbsence keeps a tier that has lost data from passing for "not found".
func (r Reader) confirmAbsence(ctx context.Context) error {
	_, _, err := r.Audit(ctx)
	return state.Unavailable(err)
}

// Find returns the records of every scope that used a key, oldest first.
func (r Reader) Find(ctx context.Context, key string) ([]record.Record, error) {
	prefix, found := record.KeyPrefix(key), map[record.ID]record.Record{}
	for next, err := range concat(r.Hot.Scans.Open(ctx, prefix), r.Hot.Scans.Finished(ctx, prefix), r.Cold.Records(ctx, cold.RowQuery{Prefix: prefix})) {
		if err != nil {
			return nil, state.Unavailable(err)
		}
		// A receipt has no key to compare, and is taken on its 64-bit prefix.
		if old, ok := found[next.ID]; (next.Key == key || next.Key == "") && (!ok || !old.Finished()) {
			found[next.ID] = next.Record
		}
	}
	if len(found) == 0 {
		// A listing takes the archive's index on trust, and a look-up does not.
		var near record.ID
		copy(near[:], prefix)
		if _, err := r.Cold.LookUp(ctx, near, state.Need{Primary: true}); err != nil {
			return nil, state.Unavailable(err)
		}
		return nil, r.confirmAbsence(ctx)
	}
	return slices.SortedFunc(maps.Values(found), func(a, b record.Record) int { return cmp.Compare(a.Fence, b.Fence) }), nil
}
