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
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const (
	// erasureBatch is how many keys are erased at a time, and maxErasures how many at once.
	erasureBatch = 512
	maxErasures  = 32
	// copyPatience is how long an erasure waits for its entry to reach the archive and its replicas.
	copyPatience = 30 * time.Second
)

// Erase is store.Store.Erase.
func Erase(ctx context.Context, p *Pair, e record.Erasure) (record.Erased, error) {
	if err := e.Check(); err != nil {
		return record.Erased{}, err
	}
	if err := p.Settings.MayWriteRecords(ctx); err != nil {
		return record.Erased{}, err
	}
	x := &eraser{Reader: Reader{p}, erasure: e, notified: map[record.ID]*state.Entry{}, done: record.Erased{Open: []record.ID{}}}
	err := x.run(ctx)
	// A call that finds nothing announces too, since an earlier one may have been cut short before that.
	if !e.DryRun && (err == nil || x.done.Records > 0) {
		err = cmp.Or(err, x.announce(ctx))
	}
	switch open := x.done.Open; {
	case err != nil:
		return x.done, state.Unavailable(err)
	case len(open) > 0:
		return x.done, fmt.Errorf("%w: %d could not be erased, such as %s: let each finish or settle it, and erase again", record.ErrOpen, len(open), open[0])
	case x.done.Records == 0:
		return x.done, fmt.Errorf("a record to erase: %w", record.ErrNotFound)
	}
	return x.done, nil
}

type eraser struct {
	Reader
	erasure record.Erasure
	// notified has, for each chosen key that has events waiting, the latest attempt that they tell
	// of. An event can outlast all else that is stored of its key.
	notified map[record.ID]*state.Entry

	mu   sync.Mutex
	done record.Erased
}

func (x *eraser) run(ctx context.Context) error {
	if err := x.noteEvents(ctx); err != nil {
		return err
	}
	seen, batch := map[record.ID]bool{}, []record.ID(nil)
	for id, err := range x.chosen(ctx) {
		if err == nil && !seen[id] {
			seen[id], batch = true, append(batch, id)
		}
		if err == nil && len(batch) == erasureBatch {
			err, batch = x.eraseAll(ctx, batch), nil
		}
		if err != nil {
			return err
		}
	}
	return x.eraseAll(ctx, batch)
}

func (x *eraser) filter() *record.Filter {
	return &record.Filter{Tenant: x.erasure.Tenant, Label: x.erasure.Label}
}

func (x *eraser) noteEvents(ctx context.Context) error {
	for event, err := range x.Hot.Events.After(ctx, "") {
		if err != nil {
			return err
		}
		r, only := &event.Record, x.erasure.ID
		if event.Err != nil || only != (record.ID{}) && only != r.ID || !x.filter().Matches(r) {
			continue
		}
		if known := x.notified[r.ID]; known == nil || known.Attempt.Fence < r.Fence {
			x.notified[r.ID] = &state.Entry{Attempt: *(&state.Record{Record: *r}).Erased()}
		}
	}
	return nil
}

// chosen streams the ids to erase, some more than once. A freed key is only in the log.
func (x *eraser) chosen(ctx context.Context) iter.Seq2[record.ID, error] {
	filter := x.filter()
	return func(yield func(record.ID, error) bool) {
		if x.erasure.ID != (record.ID{}) {
			yield(x.erasure.ID, nil)
			return
		}
		for id := range x.notified {
			if !yield(id, nil) {
				return
			}
		}
		for r, err := range x.List(ctx, *filter) {
			if !yield(r.ID, err) {
				return
			}
		}
		for e, err := range x.entries(ctx, nil) {
			if err != nil {
				yield(record.ID{}, err)
				return
			}
			if filter.Matches(&e.Attempt.Record) && !yield(e.Attempt.ID, nil) {
				return
			}
		}
	}
}

// eraseAll erases in etcd first. What it has not erased in the archive when it is cut short,
// the copier does, and a second call finds whatever it has not begun on.
func (x *eraser) eraseAll(ctx context.Context, ids []record.ID) error {
	entries := map[record.ID]*state.Entry{}
	err := each(ctx, maxErasures, infallible(slices.Values(ids)), func(ctx context.Context, id record.ID) error {
		entry, err := x.plan(ctx, id)
		x.mu.Lock()
		defer x.mu.Unlock()
		if errors.Is(err, record.ErrOpen) {
			x.done.Open, err = append(x.done.Open, id), nil
		} else if entry != nil {
			entries[id] = entry
		}
		return err
	})
	if err == nil && x.erasure.DryRun {
		x.done.Records += len(entries)
	}
	if err != nil || x.erasure.DryRun || len(entries) == 0 {
		return err
	}
	if err := x.dropEvents(ctx, entries); err != nil {
		return err
	}
	var attempts []state.Attempt
	if err := each(ctx, maxErasures, infallible(maps.Values(entries)), func(ctx context.Context, entry *state.Entry) error {
		err := x.Hot.Records.Erase(ctx, entry)
		x.mu.Lock()
		defer x.mu.Unlock()
		if err == nil {
			x.done.Records, attempts = x.done.Records+1, append(attempts, entry.Attempt.Attempt())
		}
		return err
	}); err != nil {
		return err
	}
	return x.Cold.Erase(ctx, attempts)
}

// dropEvents spares those of a later attempt, since a freed key may have been used again.
func (x *eraser) dropEvents(ctx context.Context, entries map[record.ID]*state.Entry) error {
	for event, err := range x.Hot.Events.After(ctx, "") {
		if upTo := entries[event.Record.ID]; err == nil && upTo != nil && event.Record.Fence <= upTo.Attempt.Fence {
			err = x.Hot.Events.Remove(ctx, event.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// plan returns the entry that erases a key, or nil if nothing is stored of it.
//
// It reads the record last, so every attempt that it has seen is over if that is not open. The
// other way round, it could erase the copy of a dead letter that came in between.
func (x *eraser) plan(ctx context.Context, id record.ID) (*state.Entry, error) {
	var log []*state.Entry
	if told := x.notified[id]; told != nil {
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
	case found != nil && !found.Finished():
		return nil, record.ErrOpen
	}
	e := x.erasure
	return state.ErasureOf(found, log, state.Signature{At: x.Now(), By: e.By, Authenticated: e.Authenticated, Reason: e.Reason}), nil
}

// announce has every process empty its cache, and returns once they have had time to.
//
// A copy of an erased record may have been on its way to the archive, and a replica has its own.
// Each is erased when the erasure's entry follows it, so the caches are emptied only after that.
func (x *eraser) announce(ctx context.Context) error {
	holders, err := x.Hot.Processes.Holders(ctx)
	if err != nil {
		return err
	}
	through, err := x.Hot.Scans.LastErasure(ctx, x.Settings.Current())
	if err != nil {
		return err
	}
	var late error
	for giveUp := time.Now().Add(copyPatience); len(holders) > 0 && x.Cold.Keeps() && late == nil; {
		reached, err := x.reachedEverywhere(ctx)
		if err == nil && reached >= through {
			break
		}
		if !retry.Sleep(ctx, holdersPoll) || time.Now().After(giveUp) {
			late = errors.Join(errors.New("the erasure is stored, and has not reached the archive or one of its replicas yet: erase again to confirm it"), err)
		}
	}
	if err := x.Settings.Edit(ctx, func(s *state.Settings) { s.ErasedThrough = max(s.ErasedThrough+1, through) }); err != nil {
		return err
	}
	if len(holders) > 0 && !retry.Sleep(ctx, 2*MonitorInterval) {
		return ctx.Err()
	}
	return late
}

// reachedEverywhere is how far the archive and all its replicas in use have come.
func (x *eraser) reachedEverywhere(ctx context.Context) (state.Position, error) {
	progress, err := x.Cold.Progress(ctx)
	if err != nil {
		return 0, err
	}
	slowest, err := x.Hot.Processes.SlowestReplica(ctx)
	return min(progress.Through(), slowest), err
}
