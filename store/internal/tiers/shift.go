package tiers

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
)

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
