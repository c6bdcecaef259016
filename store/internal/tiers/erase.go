package tiers

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const (
	// erasureBatch is how many keys are erased at a time, and maxErasures how many at once.
	erasureBatch = 512
	maxErasures  = 32
	// copyPatience is how long an erasure waits for its entry to reach the archive.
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
	x := &eraser{Reader: Reader{p}, erasure: e, done: record.Erased{Open: []record.ID{}}}
	err := x.run(ctx)
	if x.through > 0 {
		err = errors.Join(err, x.announce(ctx))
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

	mu   sync.Mutex
	done record.Erased
	// through is the position of the latest entry that has been written.
	through state.Position
}

func (x *eraser) run(ctx context.Context) error {
	seen, batch := map[record.ID]bool{}, map[record.ID]bool{}
	for id, err := range x.chosen(ctx) {
		if err == nil && !seen[id] {
			seen[id], batch[id] = true, true
		}
		if err == nil && len(batch) == erasureBatch {
			err, batch = x.eraseAll(ctx, batch), map[record.ID]bool{}
		}
		if err != nil {
			return err
		}
	}
	return x.eraseAll(ctx, batch)
}

// chosen streams the ids to erase, some more than once. A freed key is only in the log.
func (x *eraser) chosen(ctx context.Context) iter.Seq2[record.ID, error] {
	filter := record.Filter{Tenant: x.erasure.Tenant, Label: x.erasure.Label}
	return func(yield func(record.ID, error) bool) {
		if x.erasure.ID != (record.ID{}) {
			yield(x.erasure.ID, nil)
			return
		}
		for r, err := range x.List(ctx, filter) {
			if !yield(r.ID, err) {
				return
			}
		}
		for e, err := range x.entries(ctx) {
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

func (x *eraser) entries(ctx context.Context, prefix ...byte) iter.Seq2[*state.Entry, error] {
	return concat(x.Hot.Scans.Entries(ctx, prefix), x.Cold.Entries(ctx, prefix))
}

// eraseAll erases in etcd first. What it has not erased in the archive when it is cut short,
// the copier does, and a second call finds whatever it has not begun on.
func (x *eraser) eraseAll(ctx context.Context, ids map[record.ID]bool) error {
	entries := map[record.ID]*state.Entry{}
	err := x.each(ctx, slices.Collect(maps.Keys(ids)), func(ctx context.Context, id record.ID) error {
		entry, err := x.plan(ctx, id)
		x.mu.Lock()
		defer x.mu.Unlock()
		if ids[id] = entry != nil; errors.Is(err, record.ErrOpen) {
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
	if err := x.Hot.Events.Forget(ctx, ids); err != nil {
		return err
	}
	var attempts []state.Attempt
	if err := x.each(ctx, slices.Collect(maps.Keys(entries)), func(ctx context.Context, id record.ID) error {
		at, err := x.Hot.Records.Erase(ctx, entries[id], x.Settings.Current())
		x.mu.Lock()
		defer x.mu.Unlock()
		if err == nil {
			x.done.Records++
			x.through, attempts = max(x.through, at), append(attempts, entries[id].Attempt.Attempt())
		}
		return err
	}); err != nil {
		return err
	}
	return x.Cold.Erase(ctx, attempts)
}

func (*eraser) each(ctx context.Context, ids []record.ID, do func(context.Context, record.ID) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxErasures)
	for _, id := range ids {
		group.Go(func() error { return do(ctx, id) })
	}
	return group.Wait()
}

// plan returns the entry that erases a key, or nil if nothing is stored of it.
func (x *eraser) plan(ctx context.Context, id record.ID) (*state.Entry, error) {
	found, err := x.Get(ctx, id)
	switch {
	case err != nil && !errors.Is(err, record.ErrNotFound):
		return nil, err
	case found != nil && !found.Finished():
		return nil, record.ErrOpen
	}
	var log []*state.Entry
	for e, err := range x.entries(ctx, id[:]...) {
		if err != nil {
			return nil, err
		}
		log = append(log, e)
	}
	e := x.erasure
	return state.ErasureOf(found, log, state.Signature{At: x.Now(), By: e.By, Authenticated: e.Authenticated, Reason: e.Reason}), nil
}

// announce has every process empty its cache, and returns once they have had time to.
//
// A copy of an erased record may have been on its way to the archive. It is erased there when
// the erasure's entry follows it, so the caches are emptied only after that.
func (x *eraser) announce(ctx context.Context) error {
	holders, err := x.Hot.Processes.Holders(ctx)
	if err != nil {
		return err
	}
	var late error
	for giveUp := time.Now().Add(copyPatience); len(holders) > 0 && x.Cold.Keeps() && late == nil; {
		progress, err := x.Cold.Progress(ctx)
		if err == nil && progress.Through() >= x.through {
			break
		}
		if !retry.Sleep(ctx, holdersPoll) || time.Now().After(giveUp) {
			late = errors.Join(errors.New("the erasure is stored, and has not reached the archive yet: erase again to confirm it"), err)
		}
	}
	if err := x.Settings.Edit(ctx, func(s *state.Settings) { s.ErasedThrough = max(s.ErasedThrough+1, x.through) }); err != nil {
		return err
	}
	if len(holders) > 0 && !retry.Sleep(ctx, 2*MonitorInterval) {
		return ctx.Err()
	}
	return late
}
