// Package service is the life of a server process: it binds the ports, opens the
// store, serves, reloads its settings, and drains.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/server/api"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store"
)

const (
	slowStart          = time.Second
	ledgerCheckTimeout = 5 * time.Second
)

type service struct {
	// Plan is the one in effect. Only the goroutine of Run uses it.
	*config.Plan
	log      *slog.Logger
	registry *prometheus.Registry
	admin    *admin.Handler
	// ports has the admin port first. gateway and api are among them, or nil.
	ports        []*port
	gateway, api *port
	// failed gets the error of a port that stops by itself.
	failed chan error

	reloads  Reloads
	reloaded reloadMetrics
	// The states outlive each reload.
	gatewayState gateway.State
	apiState     api.State
	// earlierWork is when the requests that began under earlier plans will all have ended.
	earlierWork time.Time
}

// Run serves until ctx ends, and returns nil if all open work was then stored. The
// ports are bound first, so that a busy one is found before a store is created.
func Run(ctx context.Context, plan *config.Plan, version string, reloads Reloads) error {
	if err := backend.CheckDir(plan); err != nil {
		return err
	}
	s := &service{Plan: plan, log: plan.Store.Config.Logger, registry: prometheus.NewRegistry(), failed: make(chan error, 1)}
	s.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.reloads, s.reloaded = reloads, newReloadMetrics(s.registry)
	s.admin = admin.New(admin.Config{TokensAdvice: "Start idem with --admin-tokens FILE to turn it on.", Gatherer: s.registry, Tokens: plan.Console, Logger: s.log})

	tracing, flush, err := startTracing(ctx, version, plan.Settings.Runner.Region, s.log)
	if err != nil {
		return err
	}
	defer flush()
	defer s.closePorts()
	if err := s.bindPorts(); err != nil {
		return err
	}
	// The announcement normally waits for success, so that a failed start prints only its
	// error. A cluster member may wait long for its peers, so it announces itself meanwhile.
	announce := sync.OnceFunc(s.announce)
	if len(plan.Store.Member.Peers) > 0 {
		defer time.AfterFunc(slowStart, announce).Stop()
	}
	b, err := backend.Start(ctx, plan.Store)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer b.Close()
	runnerConfig := plan.Settings.Runner
	runnerConfig.Registerer, runnerConfig.TracerProvider, runnerConfig.Version = s.registry, tracing, version
	runner, err := s.start(ctx, b, runnerConfig)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	if err = s.mount(runner, plan); err == nil {
		announce()
		s.admin.Follow(runner)
		s.log.Info("ready", "version", version, "namespace", plan.Settings.Namespace)
		err = s.await(ctx, b, runner)
	}
	return errors.Join(err, s.drain(runner))
}

// unlessStopped makes a stop during the start as clean as any other.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *service) bindPorts() (err error) {
	adminPort, err := s.bind("admin", "admin-listen", s.Settings.AdminListen)
	if err != nil {
		return err
	}
	adminPort.open(s.admin)
	if s.Gateway != nil {
		if s.gateway, err = s.bind("gateway", "listen", s.Settings.Listen); err != nil {
			return err
		}
	}
	if s.API != nil {
		s.api, err = s.bind("api", "api-listen", s.Settings.APIListen)
	}
	return err
}

func (s *service) announce() {
	for _, p := range s.ports {
		s.log.Info("listening", "listener", p.name, "url", p.url)
	}
}

// await reloads when asked to. It returns nil once ctx ends, or why the process can't go on.
func (s *service) await(ctx context.Context, b *backend.Backend, runner *store.Runner) error {
	for _, ledger := range b.Ledgers {
		// Only a warning: replays and other routes need no ledger.
		check, cancel := context.WithTimeout(ctx, ledgerCheckTimeout)
		if err := ledger.Check(check); err != nil && ctx.Err() == nil {
			s.log.Warn("sqltx cannot settle dead letters until its database answers", "reconciler", ledger.Reconciler().Name, "error", err)
		}
		cancel()
	}
	var etcdStopped <-chan struct{}
	if b.Member != nil {
		etcdStopped = b.Member.Done()
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-s.failed:
			return err
		case <-etcdStopped:
			return cmp.Or(b.Member.Err(), errors.New("etcd stopped"))
		case <-s.reloads.Signals:
			s.reload(ctx, b, runner)
		}
	}
}

// drain leaves the admin port open, for the probes and a last scrape.
func (s *service) drain(runner *store.Runner) error {
	s.admin.Drain()
	timeout := cmp.Or(s.Settings.ShutdownTimeout, max(s.ShutdownTimeout, time.Until(s.earlierWork).Round(time.Second)))
	s.log.Info("draining", "delay", s.Settings.DrainDelay.String(), "timeout", timeout.String())
	time.Sleep(s.Settings.DrainDelay)

	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	public := s.ports[1:]
	results := make(chan error, len(public))
	for _, p := range public {
		go func() { results <- p.shutdown(ctx) }()
	}
	for range public {
		if err := <-results; err != nil {
			s.log.Warn("cutting off the requests that are still open", "error", err)
		}
	}
	if err := runner.Shutdown(ctx); err != nil {
		return fmt.Errorf("shutting down: %w", err)
	}
	s.log.Info("stopped")
	return nil
}

func (s *service) closePorts() {
	for _, p := range s.ports {
		p.close()
	}
}
