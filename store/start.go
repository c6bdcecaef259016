package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/testhook"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

// Start takes a lease and starts the background jobs. ctx bounds only the start:
// the Runner lives until Shutdown. A store of an earlier format is moved on first: see
// RunnerConfig.Upgrade.
func (s *Store) Start(ctx context.Context, cfg RunnerConfig) (*Runner, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(s.pair.Hot.Cluster.RefuseUnsafeRelease(ctx), s.pair.Cold.RefuseReadOnly(ctx)); err != nil {
		return nil, err
	}
	if err := tiers.CheckKeys(ctx, s.pair); err != nil {
		return nil, err
	}
	if err := tiers.Upgrade(ctx, s.pair, cfg.Upgrade); err != nil {
		return nil, err
	}
	if err := s.pair.Settings.Declare(ctx); err != nil {
		return nil, err
	}
	if cfg.AuditRetention != 0 && (cfg.AuditRetention < cfg.Retention || !s.pair.Cold.Keeps()) {
		return nil, fmt.Errorf("%w: AuditRetention needs an archive, and is at least the Retention, %v", ErrInvalid, cfg.Retention)
	}
	if err := tiers.Begin(ctx, s.pair, cfg.Retention, func(settings *state.Settings) {
		settings.AuditRetention, settings.Events = max(settings.AuditRetention, cfg.AuditRetention), settings.Events || cfg.Events != nil
	}); err != nil {
		return nil, err
	}
	if kept := s.pair.Settings.Current().Retention; kept > cfg.Retention {
		s.pair.Log.Warn("the store keeps its longer retention", "retention", kept.String(), "own", cfg.Retention.String(), "advice", record.LowerRetention)
	}
	p := newProcess(s, cfg)
	p.hooks = testhook.From(ctx)
	r := &Runner{store: s, process: p, observer: p.observer}
	r.scopings = &Scopings{pair: s.pair, inherits: s.pair.Settings.Current().Unscoped}
	desk := attempt.NewDesk(p.ports(), p.limits)
	r.local, r.remote = attempt.NewLocal(desk), attempt.NewRemote(desk, s.pair.Hot.Leases(p.info), s.reader)
	r.desk, r.flows = desk, newFlows(r)
	if p.unregister, err = p.observer.Register(cfg.Registerer, r.gauges()); err == nil {
		err = p.awaitLease(ctx)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	p.startJobs(ctx)
	p.jobs.Go(func() { retry.Every(p.life, attempt.SweepInterval, r.remote.Sweep) })
	return r, nil
}
