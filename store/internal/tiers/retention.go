package tiers

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// maxCutoffInterval is the longest that the store's clocks go without being written.
const maxCutoffInterval = time.Minute

// Retention works out how long things are kept.
//
// Dropping a response and forgetting a key can't be undone. So they
// go by neither this process's setting nor its clock, but by the store's retention and the
// slowest of the store's clocks: see state.Clocks.
type Retention struct {
	pair *Pair
	own  time.Duration
	// last may be replaced by a slow read of an earlier version. That only delays expiry.
	last atomic.Pointer[sighting]
}

// sighting is one version of the store's clocks.
type sighting struct {
	clocks   state.Clocks
	settings *state.Settings
	// since is when this process first saw that version. The clocks move on from then, so
	// expiry goes on in a full etcd, which refuses to store them.
	since time.Time
}

// NewRetention takes this process's own setting.
func NewRetention(p *Pair, own time.Duration) *Retention { return &Retention{pair: p, own: own} }

// length is the store's retention.
func (r *Retention) length(s *state.Settings) time.Duration {
	if s.Retention == 0 || r.pair.Settings.owed.Load() != nil {
		return max(r.own, s.Retention)
	}
	return s.Retention
}

// Publish writes the store's clocks if that is due, or if this process's is slower.
func (r *Retention) Publish(ctx context.Context) error {
	for {
		seen, err := r.read(ctx)
		if err != nil {
			return err
		}
		at, now := time.Now(), r.pair.Now()
		length, passed := r.length(seen.settings), at.Sub(seen.since)
		interval := min(max(length/100, MonitorInterval), maxCutoffInterval)
		slower := seen.clocks.Current.Add(passed).Sub(now) > interval
		if passed < interval && !slower && !seen.clocks.WrittenAt.IsZero() {
			return nil
		}
		next := seen.clocks.After(passed, length, now)
		err = r.pair.Hot.Marks.SaveClocks(ctx, seen.settings, &next)
		if err == nil {
			r.last.Store(&sighting{next, seen.settings, at})
		}
		if !errors.Is(err, state.ErrSettingsChanged) {
			return err
		}
	}
}

func (r *Retention) read(ctx context.Context) (*sighting, error) {
	clocks, marks, err := r.pair.Hot.Marks.ReadClocks(ctx)
	if err != nil {
		return nil, err
	}
	if marks.Settings == nil {
		return nil, r.pair.Settings.Adopt(nil, nil)
	}
	seen := &sighting{clocks, marks.Settings, time.Now()}
	if last := r.last.Load(); last != nil && last.clocks.Version == clocks.Version {
		seen.clocks, seen.since = last.clocks, last.since
	} else if clocks.WrittenAt.IsZero() {
		// The store is new, restored or upgraded. Its archive has the last clock that it saw.
		progress, err := r.pair.Cold.Progress(ctx)
		if err != nil {
			return nil, err
		}
		if seen.clocks.Current = progress.CopiedAt; progress.CopiedAt.IsZero() {
			seen.clocks.Current = r.pair.Now()
		}
		seen.clocks.Previous, seen.since = seen.clocks.Current, time.Now()
	}
	r.last.Store(seen)
	return seen, nil
}

// Agreed is the age, by this process's clock, past which a record has outlived the retention.
func (r *Retention) Agreed(ctx context.Context) (time.Duration, error) {
	seen, err := r.read(ctx)
	return r.limit(seen), err
}

// Known is Agreed as of the last read. Before the first, nothing has expired.
func (r *Retention) Known() time.Duration { return r.limit(r.last.Load()) }

func (r *Retention) limit(seen *sighting) time.Duration {
	if seen == nil {
		return forever
	}
	now, length := r.pair.Now(), r.length(seen.settings)
	return now.Sub(seen.clocks.After(time.Since(seen.since), length, now).Slowest().Add(-length))
}

// forever is longer than any record has been kept, and far from overflowing.
const forever = 100 * 365 * 24 * time.Hour

// NoteClock is for a tool that is about to date a record. Its clock may be slow too.
func NoteClock(ctx context.Context, p *Pair) error {
	err := NewRetention(p, forever).Publish(ctx)
	if errors.Is(err, state.ErrFull) {
		return nil // A verdict that frees a key may be just what makes room.
	}
	return state.Unavailable(err)
}

// LastWritten is store.Store.LastWritten.
func (r Reader) LastWritten(ctx context.Context) (time.Time, error) {
	clocks, _, err := r.Hot.Marks.ReadClocks(ctx)
	if err != nil {
		return time.Time{}, state.Unavailable(err)
	}
	progress, err := r.Cold.Progress(ctx)
	if progress.CopiedAt.After(clocks.WrittenAt) {
		return progress.CopiedAt.UTC(), nil
	}
	if clocks.WrittenAt.IsZero() && !errors.Is(err, record.ErrNoStore) {
		return time.Time{}, state.Unavailable(err)
	}
	return clocks.WrittenAt, nil
}
