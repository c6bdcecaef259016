package service

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/server/api"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store"
)

// reloadTimeout bounds a reload's wait for etcd.
const reloadTimeout = 10 * time.Second

// Reloads says when the settings are read again, and with which variables.
type Reloads struct {
	Signals <-chan os.Signal
	Environ []string
}

// reloadMetrics take the start for the first reload, as Prometheus's own do.
type reloadMetrics struct{ successful, succeededAt prometheus.Gauge }

func newReloadMetrics(registry prometheus.Registerer) reloadMetrics {
	gauge := func(name, help string) prometheus.Gauge {
		g := prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
		registry.MustRegister(g)
		return g
	}
	m := reloadMetrics{
		gauge("idem_config_last_reload_successful", "0 if the last reload was refused, so that the files differ from the settings in effect."),
		gauge("idem_config_last_reload_success_timestamp_seconds", "When the settings in effect were read."),
	}
	m.succeeded()
	return m
}

func (m reloadMetrics) succeeded() {
	m.succeededAt.SetToCurrentTime()
	m.successful.Set(1)
}

// reload puts the settings' files into effect, wholly or not at all.
func (s *service) reload(ctx context.Context, b *backend.Backend, runner *store.Runner) {
	next, err := s.Reread(s.reloads.Environ)
	if err == nil {
		err = s.adopt(ctx, b, runner, next)
	}
	if err != nil {
		s.reloaded.successful.Set(0)
		s.log.Error("reload refused: the settings stay as they were", "error", err)
		return
	}
	s.reloaded.succeeded()
	s.log.Info("reloaded")
}

func (s *service) adopt(ctx context.Context, b *backend.Backend, runner *store.Runner, next *config.Plan) error {
	if next.Gateway != nil {
		next.Gateway.State = &s.gatewayState
		if err := next.Gateway.ValidateOn(runner, next.Tenant); err != nil {
			return err
		}
		next.Rules.Succeed(s.Rules)
	}
	// The runner goes first, since a new route may name a new reconciler.
	tune := func(plan *config.Plan) error {
		ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
		defer cancel()
		cfg := plan.Store.Config
		for _, ledger := range b.Ledgers {
			cfg.Reconcilers = append(slices.Clip(cfg.Reconcilers), ledger.Reconciler())
		}
		return runner.Reload(ctx, cfg, plan.Settings.Runner)
	}
	if err := tune(next); err != nil {
		return err
	}
	if err := s.mount(runner, next); err != nil {
		return errors.Join(err, tune(s.Plan))
	}
	s.admin.SetTokens(next.Console)
	for _, p := range s.ports {
		p.configure(next)
	}
	next.Settings.ApplyLogLevel()
	if until := time.Now().Add(s.ShutdownTimeout); until.After(s.earlierWork) {
		s.earlierWork = until
	}
	s.Plan = next
	return nil
}

// mount gives the ports new handlers, which take over the state of those before them. A request
// stays with the handler that it began in.
func (s *service) mount(runner *store.Runner, plan *config.Plan) (err error) {
	handlers := map[*port]http.Handler{}
	if plan.API != nil {
		plan.API.State = &s.apiState
		if handlers[s.api], err = api.New(runner, *plan.API); err != nil {
			return err
		}
	}
	// The gateway is last, since making it changes its state.
	if plan.Gateway != nil {
		plan.Gateway.State = &s.gatewayState
		if handlers[s.gateway], err = gateway.New(runner, plan.Tenant, *plan.Gateway); err != nil {
			return err
		}
	}
	for p, handler := range handlers {
		p.open(handler)
	}
	return nil
}
