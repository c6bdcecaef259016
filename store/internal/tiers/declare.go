package tiers

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

// Begin raises the store's retention to this process's, and its fences to the clock. A
// full etcd refuses that, but can still replay. The process then starts all the same, and
// takes no new keys until Monitor.Check has made up for it.
func Begin(ctx context.Context, p *Pair, retention time.Duration, more ...func(*state.Settings)) error {
	begin := func(ctx context.Context) error {
		return p.Settings.edit(ctx, func(s *state.Settings, now state.Position) {
			s.Retention = max(s.Retention, retention)
			s.RaiseFences(now, p.Now())
			for _, edit := range more {
				edit(s)
			}
		})
	}
	return retry.Until(ctx, func(ctx context.Context) error {
		if err := begin(ctx); !errors.Is(err, state.ErrFull) {
			return err
		}
		p.Settings.owed.Store(&begin)
		return nil
	})
}

// Declare records what a process that is going to run work brings, and the store does
// not have yet.
func (a *Agreement) Declare(ctx context.Context) error {
	err := retry.Until(ctx, func(ctx context.Context) error {
		return a.Edit(ctx, func(s *state.Settings) {
			if s.TenantRule == "" {
				s.TenantRule = a.process.TenantRule
			}
			declareKeys(s, state.Process{Keys: *a.keys.Load()})
		})
	})
	if err != nil {
		return err
	}
	return a.MayStoreResponses(a.Current())
}
