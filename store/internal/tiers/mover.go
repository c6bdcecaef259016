package tiers

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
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
		keepFilter := m.Pair.Cold.Filter(s.settings, state.Position(s.through.Load()), s.Log)
		group.Go(func() error { keepFilter(ctx); return nil })
		group.Go(func() error { return newEvictor(s, m).run(ctx) })
		group.Go(func() error { return m.expire(ctx) })
		group.Go(func() error { return s.tidy(ctx, m.Room) })
		group.Go(func() error { return purges.run(ctx, s) })
		return (&copier{shift: s, room: m.Room}).run(ctx, backlog, deliveries)
	})
	return group.Wait()
}
