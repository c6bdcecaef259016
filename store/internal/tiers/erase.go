package tiers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// erasureBatch is how many keys are erased at a time, and maxErasures how many at once.
const (
	erasureBatch = 512
	maxErasures  = 32
)

// Erase is store.Store.Erase.
func Erase(ctx context.Context, p *Pair, e record.Erasure) (record.Erased, error) {
	if err := e.Check(); err != nil {
		return record.Erased{}, err
	}
	if err := p.Settings.MayWriteRecords(ctx); err != nil {
		return record.Erased{}, err
	}
	x := &eraser{
		Reader: Reader{p}, erasure: e, filter: record.Filter{Tenant: e.Tenant, Label: e.Label},
		upTo: map[record.ID]state.Fence{}, done: record.Erased{Open: []record.ID{}},
	}
	err := x.run(ctx)
	// A call that finds nothing announces too, since an earlier one may have been cut short before that.
	if !e.DryRun && (err == nil || x.done.Records > 0) {
		err = cmp.Or(err, x.announce(ctx))
	}
	switch open, bad := x.done.Open, x.done.Damaged; {
	case err != nil:
		return x.done, state.Unavailable(err)
	case len(open) > 0:
		return x.done, fmt.Errorf("%w: %d could not be erased, such as %s: let each finish or settle it, and erase again", record.ErrOpen, len(open), open[0])
	case len(bad) > 0:
		return x.done, fmt.Errorf("%w: %d could not be erased, such as %s: %w", record.ErrDamaged, len(bad), bad[0], record.CheckThenErase)
	case x.done.Records == 0:
		return x.done, fmt.Errorf("a record to erase: %w", record.ErrNotFound)
	}
	return x.done, nil
}

type eraser struct {
	Reader
	erasure record.Erasure
	filter  record.Filter
	events  eventList
	// upTo has the last attempt that is erased of each key so far.
	upTo map[record.ID]state.Fence

	mu   sync.Mutex
	done record.Erased
}

func (x *eraser) run(ctx context.Context) (err error) {
	if x.events, err = x.readEvents(ctx); err != nil {
		return err
	}
	if err := x.eraseChosen(ctx); err != nil || len(x.upTo) == 0 {
		return err
	}
	// A key that was settled after the first read has more events by now.
	if x.events, err = x.readEvents(ctx); err != nil {
		return err
	}
	return x.dropEvents(ctx)
}

// eraseChosen erases the keys that it has found even if it can find no more.
func (x *eraser) eraseChosen(ctx context.Context) error {
	seen, batch := map[record.ID]bool{}, []record.ID(nil)
	for id, err := range x.chosen(ctx) {
		if err != nil {
			return cmp.Or(x.eraseAll(ctx, batch), err)
		}
		if !seen[id] {
			seen[id], batch = true, append(batch, id)
		}
		if len(batch) == erasureBatch {
			if err := x.eraseAll(ctx, batch); err != nil {
				return err
			}
			batch = nil
		}
	}
	return x.eraseAll(ctx, batch)
}

// indexed reports whether the keys come from the indexes of labels, which only suggest them.
func (x *eraser) indexed() bool { return x.erasure.Label.Name != "" && x.Cold.Keeps() }

// chosen streams the ids to erase, some more than once. A freed key is only in the log.
func (x *eraser) chosen(ctx context.Context) iter.Seq2[record.ID, error] {
	notified := infallible(maps.Keys(x.events.notified))
	switch {
	case x.erasure.ID != record.ID{}:
		return infallible(slices.Values([]record.ID{x.erasure.ID}))
	case x.indexed():
		// A late result's entry is in no index until the archive has it. The index is read twice,
		// since a key that is retried meanwhile moves to its start.
		return concat(notified, x.logged(x.Hot.Scans.Entries(ctx, nil)), x.labelled(ctx, x.erasure.Label), x.labelled(ctx, x.erasure.Label))
	}
	listed := func(yield func(record.ID, error) bool) {
		x.List(ctx, x.filter)(func(r record.Record, err error) bool { return yield(r.ID, err) })
	}
	return concat(notified, listed, x.logged(x.entries(ctx, nil)))
}

// logged streams the ids of the entries that the filter selects.
func (x *eraser) logged(entries iter.Seq2[*state.Entry, error]) iter.Seq2[record.ID, error] {
	return func(yield func(record.ID, error) bool) {
		entries(func(e *state.Entry, err error) bool {
			if err != nil {
				return yield(record.ID{}, err)
			}
			return !x.filter.Matches(&e.Attempt.Record) || yield(e.Attempt.ID, nil)
		})
	}
}

// eraseAll erases in etcd first. What it has not erased in the archive when it is cut short,
// the copier does, and a second call finds whatever it has not begun on.
func (x *eraser) eraseAll(ctx context.Context, ids []record.ID) error {
	var entries []*state.Entry
	err := each(ctx, maxErasures, infallible(slices.Values(ids)), func(ctx context.Context, id record.ID) error {
		entry, err := x.plan(ctx, id)
		x.mu.Lock()
		defer x.mu.Unlock()
		if entry != nil {
			entries = append(entries, entry)
		}
		return x.passOver(id, err)
	})
	if err == nil && x.erasure.DryRun {
		x.done.Records += len(entries)
	}
	if err != nil || x.erasure.DryRun || len(entries) == 0 {
		return err
	}
	for _, entry := range entries {
		x.upTo[entry.Attempt.ID] = entry.Attempt.Attempt().Fence
	}
	if err := x.dropEvents(ctx); err != nil {
		return err
	}
	var attempts []state.Attempt
	if err := each(ctx, maxErasures, infallible(slices.Values(entries)), func(ctx context.Context, entry *state.Entry) error {
		err := x.Hot.Records.Erase(ctx, entry)
		x.mu.Lock()
		defer x.mu.Unlock()
		if err == nil {
			x.done.Records, attempts = x.done.Records+1, append(attempts, entry.Attempt.Attempt())
		}
		return x.passOver(entry.Attempt.ID, err)
	}); err != nil {
		return err
	}
	return x.Cold.Erase(ctx, attempts)
}

// passOver notes a key that can't be erased now, so that it stops no other. It returns any other
// error. The caller holds mu.
func (x *eraser) passOver(id record.ID, err error) error {
	switch {
	case errors.Is(err, record.ErrOpen):
		x.done.Open = append(x.done.Open, id)
	case damaged(err):
		x.done.Damaged = append(x.done.Damaged, id)
	default:
		return err
	}
	return nil
}

// plan returns the entry that erases a key, or nil if there is nothing to erase.
//
// It reads the record last, so every attempt that it has seen is over if that is not open. The
// other way round, it could erase the copy of a dead letter that came in between.
func (x *eraser) plan(ctx context.Context, id record.ID) (*state.Entry, error) {
	var log []*state.Entry
	told := x.events.notified[id]
	if told != nil {
		log = append(log, told)
	}
	for e, err := range x.entries(ctx, id[:]) {
		if err != nil {
			return nil, err
		}
		log = append(log, e)
	}
	found, err := x.Get(ctx, id)
	switch {
	case err != nil && !errors.Is(err, record.ErrNotFound):
		return nil, err
	case x.indexed() && told == nil && !x.mayHaveLabel(found, log):
		return nil, nil
	case found != nil && !found.Finished():
		return nil, record.ErrOpen
	}
	e := x.erasure
	return state.ErasureOf(found, log, state.Signature{At: x.Now(), By: e.By, Authenticated: e.Authenticated, Reason: e.Reason}), nil
}

// mayHaveLabel checks what an index has suggested. A stand-in has lost its labels, so for one of
// those the index is believed. found may be nil.
func (x *eraser) mayHaveLabel(found *state.Record, log []*state.Entry) bool {
	has := func(r *state.Record) bool { return x.filter.Matches(&r.Record) || r.Cause == record.CauseDamaged }
	return found != nil && has(found) || slices.ContainsFunc(log, func(e *state.Entry) bool { return has(&e.Attempt) })
}
