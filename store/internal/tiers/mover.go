package tiers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

// Bounds of expiry.
const (
	expireInterval = time.Second
	maxExpireRows  = 2048 // This many go in one transaction.
)

// Mover is the elected job that copies finished records to the archive, evicts them from
// etcd, and expires their responses. All of its writes are guarded, so two movers at once
// do no harm.
type Mover struct {
	Pair      *Pair
	Room      *Room
	Retention *Retention
	HotWindow time.Duration
}

// Window is how long a finished record now stays in etcd. It shrinks as etcd fills, unless
// there is no archive to take the records.
func (m Mover) Window() time.Duration {
	if !m.Pair.Cold.Keeps() {
		return m.Retention.Known()
	}
	return time.Duration(m.Room.slack() * float64(min(m.HotWindow, m.Retention.own)))
}

// Run does the job until ctx ends, or until it has to start over.
func (m Mover) Run(ctx context.Context) error {
	purges := newPurger()
	for {
		// New settings end a shift, and are no reason to hand the job to another process.
		if err := m.shift(ctx, purges); !errors.Is(err, state.ErrSettingsChanged) || !retry.Sleep(ctx, copyDelay) {
			return err
		}
	}
}

func (m Mover) shift(ctx context.Context, purges *purger) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		marks, _, err := m.Pair.Audit(ctx)
		if err == nil {
			err = m.Pair.Cold.Migrate(ctx) // The archive may have been restored from before the upgrade.
		}
		if err != nil {
			return err
		}
		s := &shift{Pair: m.Pair, settings: marks.Settings, outbox: m.Pair.Hot.Outbox(marks.Settings)}
		// The watch has everything after this position, and the listing the rest.
		deliveries := s.outbox.Follow(ctx, marks.Now)
		backlog, err := s.list(ctx, marks.Now)
		if err != nil {
			return err
		}
		group.Go(func() error { return newEvictor(s, m).run(ctx) })
		group.Go(func() error { return m.expire(ctx) })
		group.Go(func() error { return s.tidy(ctx, m.Room) })
		group.Go(func() error { return purges.run(ctx, s) })
		return (&copier{shift: s, room: m.Room}).run(ctx, backlog, deliveries)
	})
	return group.Wait()
}

// expire drops responses that are past the retention, in bounded steps.
func (m Mover) expire(ctx context.Context) error {
	for {
		retention, err := m.Retention.Agreed(ctx)
		if err != nil {
			return err
		}
		more, err := m.expireStep(ctx, retention)
		if err != nil {
			return err
		}
		if !more && !retry.Sleep(ctx, expireInterval) {
			return ctx.Err()
		}
	}
}

// shift is one run of the mover, under one version of the settings. It is what the copier
// hands to the evictor.
type shift struct {
	*Pair
	settings *state.Settings
	outbox   hot.Outbox
	// through is how far the archive reaches, as this shift last read or set it.
	through atomic.Int64
	large   largeKeys

	mu sync.Mutex
	// copied has what may be evicted, in the order of positions.
	copied []copiedKey
}

type copiedKey struct {
	hot.Key
	since time.Time
	// inherited marks one that an earlier mover is said to have copied.
	inherited bool
}

// audit is Pair.Audit, and also fails if the settings are no longer the shift's.
func (s *shift) audit(ctx context.Context) (state.Marks, state.Position, error) {
	marks, through, err := s.Audit(ctx)
	if err == nil && marks.Settings.Version != s.settings.Version {
		err = state.ErrSettingsChanged
	}
	return marks, through, err
}

// list finds what etcd held at a position, and returns the part that the archive lacks.
func (s *shift) list(ctx context.Context, at state.Position) (backlog []hot.Key, err error) {
	// With no archive, etcd keeps a record for the whole retention. That must not start
	// again with every election, so it counts from the time in the record.
	dated := !s.Cold.Keeps()
	var keys []copiedKey
	for item, err := range s.outbox.List(ctx, dated) {
		k := copiedKey{Key: item.Key, since: time.Now(), inherited: true}
		if err == nil && dated {
			var written time.Time
			if written, err = cold.WrittenAt(item.Value); !written.IsZero() {
				k.since = k.since.Add(-max(0, s.Now().Sub(written)))
			}
		}
		if err != nil {
			return nil, err
		}
		if k.Position <= at {
			keys = append(keys, k)
		}
	}
	slices.SortFunc(keys, func(a, b copiedKey) int { return cmp.Compare(a.Position, b.Position) })
	// A listing can't show what was evicted. It is only complete if the archive has
	// all of that, so the tiers are checked after it.
	_, through, err := s.audit(ctx)
	if err == nil && through > 0 {
		err = s.Cold.Confirm(ctx, through) // The mover that copied it may never have been told that it had.
	}
	if err != nil {
		return nil, err
	}
	s.through.Store(int64(through))
	for _, k := range keys {
		if dated || k.Position <= through {
			s.copied = append(s.copied, k)
		} else {
			backlog = append(backlog, k.Key)
		}
	}
	return backlog, nil
}

// add hands items to the evictor. Those up to before were copied by another mover.
func (s *shift) add(items []hot.Item, before state.Position) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range items {
		s.copied = append(s.copied, copiedKey{Key: item.Key, since: now, inherited: item.Position <= before})
		if item.Position > before && s.Cold.Keeps() {
			s.large.note(item)
		}
	}
}

// due returns the oldest keys that have reached an age, up to a position.
func (s *shift) due(age time.Duration, limit state.Position) []copiedKey {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, now := 0, time.Now()
	for n < min(len(s.copied), maxEvictKeys) && now.Sub(s.copied[n].since) >= age && s.copied[n].Position <= limit {
		n++
	}
	return s.copied[:n]
}

// forget drops the n oldest keys.
func (s *shift) forget(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.copied[:n])
	s.copied = s.copied[n:]
}
