package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/idem/idem/lease"
)

var errShuttingDown = errors.New("this process is shutting down")

// Runner runs work on a Store. It holds the process's lease and stands for
// election to the background jobs. One Runner serves a whole process.
type Runner struct {
	store  *Store
	cfg    RunnerConfig
	log    *slog.Logger
	tracer trace.Tracer
	owner  *lease.Owner
	info   OwnerInfo
	name   string // signs log entries

	// life ends with Shutdown, and with it every job and every retried write.
	life context.Context
	stop context.CancelFunc
	jobs sync.WaitGroup

	attempts, waiters *slots
	remotes           remotes
	cutoffs           cutoffs
	flights           flights
	watches           watches
	cache             cache
	space             space
	metrics           *metrics

	// halted is why no new work may start, as the monitor last found.
	halted                   atomic.Pointer[error]
	replicaDown              atomic.Bool
	lastFinished             atomic.Int64 // the revision of this process's latest finish
	listening                atomic.Int64 // overdue attempts whose dead letter is stored
	refusalLog, reconcileLog rate.Sometimes
}

// Start takes a lease and starts the background jobs. ctx bounds only the start:
// the Runner lives until Shutdown.
func (s *Store) Start(ctx context.Context, cfg RunnerConfig) (*Runner, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := s.declareSettings(ctx); err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // only shown to people
	r := &Runner{
		store: s, cfg: cfg, log: s.cfg.Logger,
		tracer:       cfg.TracerProvider.Tracer("github.com/idem/idem"),
		info:         OwnerInfo{Host: host, PID: os.Getpid(), Region: cfg.Region, StartedAt: s.now()},
		name:         fmt.Sprintf("%s:%d", host, os.Getpid()),
		attempts:     newSlots("open attempts", cfg.MaxOpen, cfg.MaxOpenPerTenant),
		waiters:      newSlots("waiting duplicates", cfg.MaxWaiters, cfg.MaxWaitersPerTenant),
		remotes:      remotes{slots: newSlots("open claims", cfg.MaxOpen, cfg.MaxOpenPerTenant), tenants: map[int64]string{}},
		cache:        cache{limit: cfg.CacheBytes},
		refusalLog:   rate.Sometimes{Interval: time.Second},
		reconcileLog: rate.Sometimes{Interval: 10 * time.Second},
	}
	r.life, r.stop = context.WithCancel(context.Background())
	if r.metrics, err = newMetrics(r); err != nil {
		return nil, err
	}
	r.owner = lease.Start(r.life, s.client, lease.Config{Prefix: s.keys.owners, Value: r.info.encode(), TTL: cfg.LeaseTTL, Logger: r.log})
	if err := r.awaitLease(ctx); err != nil {
		r.close()
		return nil, err
	}
	m := &monitor{Runner: r}
	m.checkSpace(ctx)
	m.checkTiers(ctx)
	r.jobs.Go(func() { every(r.life, spaceInterval, m.checkSpace) })
	r.jobs.Go(func() { every(r.life, auditInterval, m.checkTiers) })
	r.jobs.Go(func() { every(r.life, remoteInterval, r.forgetEndedRemotes) })
	r.elect("recovery", r.recoverAttempts)
	r.elect("tiers", r.moveRecords)
	for _, reconciler := range s.cfg.Reconcilers {
		r.elect("reconcile/"+reconciler.Name, func(ctx context.Context) error { return r.reconcile(ctx, reconciler) })
	}
	return r, nil
}

// declareSettings records the settings that the store does not have yet.
func (s *Store) declareSettings(ctx context.Context) error {
	m, err := patiently(ctx, func(ctx context.Context) (*meta, error) {
		err := s.editMeta(ctx, func(m *meta) {
			if m.TenantRule == "" {
				m.TenantRule = s.cfg.TenantRule
			}
			m.Encrypted = m.Encrypted || s.cfg.Keys != nil
		})
		return s.meta.Load(), err
	})
	if err != nil {
		return err
	}
	return s.checkKeys(m)
}

// awaitLease lets a process start without a lease only on a full etcd, which
// grants none but can still replay.
func (r *Runner) awaitLease(ctx context.Context) error {
	_, err := patiently(ctx, func(ctx context.Context) (*lease.Term, error) {
		ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
		term, err := r.owner.Await(ctx)
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return nil, nil
		}
		return term, err
	})
	return err
}

func (r *Runner) elect(name string, job func(context.Context) error) {
	r.jobs.Go(func() {
		r.owner.Lead(r.life, r.store.keys.elections+name, func(ctx context.Context) {
			if err := job(ctx); err != nil && ctx.Err() == nil {
				r.log.Warn("a background job stopped and will start again", "job", name, "error", err)
			}
		})
	})
}

func every(ctx context.Context, interval time.Duration, do func(context.Context)) {
	for sleep(ctx, interval) {
		do(ctx)
	}
}

// Shutdown refuses new keys, waits until running work has ended and is stored,
// and gives up the lease. If ctx ends first, what is still open becomes IN_DOUBT.
// Stop whatever calls Do first, and allow for the longest MaxExecution and the ListenTime.
func (r *Runner) Shutdown(ctx context.Context) error {
	defer r.close()
	r.remotes.slots.drain() // they outlive this process, so there is nothing to wait for
	select {
	case <-r.attempts.drain():
	case <-ctx.Done():
	}
	if open := r.attempts.count() - int(r.listening.Load()); open > 0 {
		return fmt.Errorf("%d attempts were not stored and will become dead letters: %w", open, ctx.Err())
	}
	return nil
}

func (r *Runner) close() {
	r.stop()
	r.jobs.Wait()
	r.owner.Close()
	r.metrics.unregister()
}

// Store returns the store that the runner was started on.
func (r *Runner) Store() *Store { return r.store }

// Tracer returns the tracer of the runner's spans.
func (r *Runner) Tracer() trace.Tracer { return r.tracer }

// Logger returns Config.Logger.
func (r *Runner) Logger() *slog.Logger { return r.log }

// OwnerInfo describes the holder of a lease.
type OwnerInfo struct {
	// Lease is in hex, as etcdctl shows it.
	Lease     string    `json:"lease,omitempty"`
	Host      string    `json:"host"`
	PID       int       `json:"pid"`
	Region    string    `json:"region,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Remote marks the lease of one claim of the key API. Host granted it.
	Remote bool `json:"remote,omitempty"`
}

func (o OwnerInfo) encode() string {
	value, _ := json.Marshal(o) // only strings, numbers and a time
	return string(value)
}
