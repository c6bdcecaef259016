package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/internal/batch"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/observe"
	"github.com/idem/idem/store/internal/recovery"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/testhook"
	"github.com/idem/idem/store/internal/tiers"
)

// process wires one runner's parts together, and owns their goroutines.
type process struct {
	store     *Store
	pair      *tiers.Pair
	cfg       RunnerConfig
	info      OwnerInfo
	limits    attempt.Config
	observer  observe.Observer
	owner     *hot.Owner
	monitor   *tiers.Monitor
	shares    *tiers.Shares
	retention *tiers.Retention
	hooks     testhook.Hooks
	scrubber  *tiers.Scrubber
	mover     tiers.Mover
	backlog   recovery.Backlog
	upstreams observe.Upstreams
	callers   callers

	// life ends with Shutdown, and with it every job and every retried write.
	life       context.Context
	stop       context.CancelFunc
	jobs       sync.WaitGroup
	unregister func()
}

func newProcess(s *Store, cfg RunnerConfig) *process {
	host, _ := os.Hostname() // It is only shown to people.
	retention := tiers.NewRetention(s.pair, cfg.Retention)
	p := &process{
		store: s, pair: s.pair, cfg: cfg, retention: retention, callers: callers{jobs: map[string]caller{}},
		info:     OwnerInfo{Host: host, PID: os.Getpid(), Region: cfg.Region, StartedAt: s.pair.Now()},
		observer: observe.Observer{Metrics: observe.NewMetrics(), Spans: observe.Spans{Tracer: cfg.TracerProvider.Tracer("github.com/idem/idem")}},
		limits: attempt.Config{
			Reconcilers: s.reconcilers.nameable,
			Attempts:    attempt.NewSlots("open attempts", cfg.MaxOpen, cfg.MaxOpenPerTenant),
			Claims:      attempt.NewSlots("open claims", cfg.MaxOpen, cfg.MaxOpenPerTenant),
			Waiters:     attempt.NewSlots("waiting duplicates", cfg.MaxWaiters, cfg.MaxWaitersPerTenant),
			Retention:   retention.Known, ListenTime: cfg.ListenTime, LeaseTTL: cfg.LeaseTTL, CacheBytes: cfg.CacheBytes,
		},
	}
	p.life, p.stop = context.WithCancel(context.Background())
	p.owner = p.pair.Hot.Join(p.life, p.info, cfg.LeaseTTL, p.pair.Log)
	p.monitor = tiers.NewMonitor(p.pair, p.owner, tiers.NewRoom(p.pair, p.limits.Attempts.Count))
	stay := cfg.Retention
	if p.pair.Cold.Keeps() {
		stay = min(stay, cfg.HotWindow)
	}
	p.shares = tiers.NewShares(p.monitor, stay, p.limits.Attempts, p.limits.Claims)
	p.monitor.Disk = tiers.NewDisk(p.pair, s.etcdDir, p.monitor.Room)
	p.mover = tiers.Mover{Pair: p.pair, Room: p.monitor.Room, Retention: retention, HotWindow: cfg.HotWindow}
	p.scrubber = &tiers.Scrubber{Pair: p.pair, Interval: cfg.CheckInterval}
	return p
}

func (p *process) ports() *attempt.Ports {
	return &attempt.Ports{
		Flows: p.pair.Hot.Records, Timers: p.pair.Hot.Timers, Yielding: batch.Yielding,
		Records: p.pair.Hot.Records, Archive: p.pair.Cold, Settings: p.pair.Settings, Door: p.shares,
		Sealer: p.pair.Responses, Observer: p.observer, Await: p.pair.Hot.Watches.Await, Term: attempt.Terms(p.owner.Term),
		Now: p.pair.Now, Sleep: retry.Sleep, Life: p.life, Name: fmt.Sprintf("%s:%d", p.info.Host, p.info.PID), Log: p.pair.Log,
	}
}

// awaitLease lets a process start without a lease only on a full etcd, which
// grants none but can still replay.
func (p *process) awaitLease(ctx context.Context) error {
	return retry.Until(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
		if err := p.owner.Await(ctx); !errors.Is(err, state.ErrFull) {
			return err
		}
		return nil
	})
}

// startJobs makes each regular check once before it returns, so that the first request
// finds their results.
func (p *process) startJobs(ctx context.Context) {
	every := func(interval time.Duration, check func(context.Context)) {
		check(ctx)
		p.jobs.Go(func() { retry.Every(p.life, interval, check) })
	}
	every(tiers.RoomInterval, p.monitor.Measure)
	every(tiers.RoomInterval, p.monitor.Disk.Measure)
	every(tiers.MonitorInterval, func(ctx context.Context) { _ = p.retention.Publish(ctx) }) // The next one makes up for a failure.
	every(tiers.MonitorInterval, p.monitor.Check)
	every(tiers.SharesInterval, p.shares.Update)

	p.elect(p.life, hot.RecoveryJob, p.recover)
	p.elect(p.life, "tiers", p.mover.Run)
	p.elect(p.life, "check", p.scrubber.Run)
	p.staffCallers(p.cfg)
}

// recover marks dead letters, and beside that keeps their census.
func (p *process) recover(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var census sync.WaitGroup
	defer census.Wait()
	defer stop()
	census.Go(func() { tiers.KeepCensus(ctx, p.pair, p.monitor.Room) })
	return recovery.Marker{Pair: p.pair, Backlog: &p.backlog}.Run(ctx)
}

func (p *process) elect(life context.Context, name string, job func(context.Context) error) {
	p.jobs.Go(func() { p.lead(life, name, job) })
}

// lead runs a job whenever this process is elected to it, until life ends.
func (p *process) lead(life context.Context, name string, job func(context.Context) error) {
	p.owner.Lead(life, name, func(ctx context.Context) {
		// The settings change with every start of a process, which is no cause for a warning.
		if err := job(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, state.ErrSettingsChanged) {
			p.pair.Log.Warn("a background job stopped and will start again", "job", name, "error", err)
		}
	})
}

func (p *process) close() {
	p.callers.mu.Lock()
	p.stop()
	p.callers.mu.Unlock()
	p.jobs.Wait()
	p.owner.Close()
	p.unregister()
}
