package store

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/idem/idem/store/internal/recovery"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/tiers"
)

// Reload changes a running process. Of store it takes Keys and Reconcilers, and of runner
// Events, ReconcileRate and the four bounds on attempts and waiters. It ignores the other
// fields. Open work goes on, and counts against the new bounds.
//
// It refuses keys that Start would refuse, and after any error the runner is as it was.
// It needs etcd only for a key that has not encrypted before, and to turn events on.
func (r *Runner) Reload(ctx context.Context, store Config, runner RunnerConfig) (err error) {
	if store, err = store.withDefaults(); err != nil {
		return err
	}
	if runner, err = runner.withDefaults(); err != nil {
		return err
	}
	p := r.process
	p.callers.mu.Lock()
	defer p.callers.mu.Unlock()
	if p.life.Err() != nil {
		return state.Unavailable(state.ErrShuttingDown)
	}
	for _, next := range store.Reconcilers {
		// Its dead letters were made, and are judged, under the promise that it gave.
		if old, ok := r.store.reconcilers.nameable().Named(next.Name); ok && old.Fences != next.Fences {
			return fmt.Errorf("%w: reconciler %q can't begin or cease to fence: give it another name", ErrInvalid, next.Name)
		}
	}
	if err := tiers.Rekey(ctx, p.pair, store.Keys, func(s *state.Settings) { s.Events = s.Events || runner.Events != nil }); err != nil {
		return err
	}
	p.limits.Attempts.Limit(runner.MaxOpen, runner.MaxOpenPerTenant)
	p.limits.Claims.Limit(runner.MaxOpen, runner.MaxOpenPerTenant)
	p.limits.Waiters.Limit(runner.MaxWaiters, runner.MaxWaitersPerTenant)
	r.store.reconcilers.replace(store.Reconcilers)
	p.staffCallers(runner)
	return nil
}

// callers are the elected jobs that call the app: one for each reconciler, and one for events.
// A reload leaves a job running if it can, since a new one would begin its dead letters' waits again.
type callers struct {
	deliver atomic.Pointer[func(context.Context, Event) error]

	// mu keeps reloads apart from each other, and from the end of the process.
	mu   sync.Mutex
	jobs map[string]caller
}

// caller is the latest job that had a name.
type caller struct {
	rate float64
	// stop is nil once it has been called.
	stop  context.CancelFunc
	ended chan struct{}
}

// staffCallers starts the jobs that are missing, and stops those that are no longer wanted.
func (p *process) staffCallers(cfg RunnerConfig) {
	c := &p.callers
	unwanted := maps.Clone(c.jobs)
	want := func(name string, rate float64, job func(context.Context) error) {
		delete(unwanted, name)
		last := c.jobs[name]
		if last.stop != nil && last.rate == rate {
			return
		} else if last.stop != nil {
			last.stop()
		}
		life, stop := context.WithCancel(p.life)
		next := caller{rate: rate, stop: stop, ended: make(chan struct{})}
		c.jobs[name] = next
		p.jobs.Go(func() {
			defer close(next.ended)
			// Both jobs have one lease, so the last one's resignation would depose this one.
			if last.ended != nil {
				<-last.ended
			}
			p.lead(life, name, job)
		})
	}
	if cfg.Events != nil {
		c.deliver.Store(&cfg.Events)
		want("events", 0, recovery.Teller{Pair: p.pair, Deliver: func(ctx context.Context, e Event) error { return (*c.deliver.Load())(ctx, e) }}.Run)
	}
	for _, reconciler := range p.store.reconcilers.current() {
		want(recovery.JobName(reconciler.Name), cfg.ReconcileRate, recovery.Asker{
			Pair: p.pair, Reconciler: p.store.reconcilers.following(reconciler), Rate: cfg.ReconcileRate, Count: p.observer.Asked, Waited: p.hooks.Waited,
		}.Job())
	}
	for name, job := range unwanted {
		if job.stop != nil {
			job.stop()
			c.jobs[name] = caller{ended: job.ended}
		}
	}
}
