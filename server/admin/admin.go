// Package admin serves the admin port: health probes, metrics, and a console in
// which support looks up payments and on-call settles dead letters.
//
// The probes and metrics need no token, and tell nothing of any key or tenant.
//
// The console is served from the binary and loads nothing else. It sends its token in a header and
// sets no cookie, and a typed token lasts until the tab closes. Calls from other sites are refused.
// Callers' text is shown as text, with control and direction characters spelled out. Every verdict
// names the fence that the page was loaded with, so it never meets a later attempt.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/singleflight"

	"github.com/idem/idem/store"
)

const (
	// quorumTimeout is short enough for a load balancer's health check.
	quorumTimeout = 2 * time.Second
	maxScrapes    = 8
)

// Config says what the admin port serves.
type Config struct {
	// Gatherer has the metrics, for /metrics and the console's plot. The default is
	// prometheus.DefaultGatherer.
	Gatherer prometheus.Gatherer
	// Tokens turns the console on.
	Tokens *Tokens
	// TokensAdvice tells a visitor how to turn the console on while Tokens is nil. The
	// default names that field.
	TokensAdvice string
	// Logger gets verdicts and the store's errors. The default is slog.Default().
	Logger *slog.Logger
}

// Handler serves /healthz, /readyz, /quorumz, /metrics, and the console at /. It can
// listen before the store is open, so that a slow start is not taken for a hang.
type Handler struct {
	config   Config
	mux      *http.ServeMux
	store    atomic.Pointer[store.Store]
	runner   atomic.Pointer[store.Runner]
	tokens   atomic.Pointer[Tokens]
	draining atomic.Bool
	probes   singleflight.Group
	links    links
	queries  chan struct{} // one element for each running query
}

// New returns a handler that is alive but not yet ready.
func New(config Config) *Handler {
	config.Gatherer = cmp.Or(config.Gatherer, prometheus.DefaultGatherer)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	h := &Handler{config: config, mux: http.NewServeMux(), queries: make(chan struct{}, maxQueries)}
	h.mux.HandleFunc("GET /healthz", probe(func() string { return "" }))
	h.mux.HandleFunc("GET /readyz", probe(h.unready))
	h.mux.HandleFunc("GET /quorumz", probe(h.noQuorum))
	h.mux.Handle("GET /metrics", promhttp.HandlerFor(config.Gatherer, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: maxScrapes,
	}))
	h.SetTokens(config.Tokens)
	h.routeConsole()
	return h
}

// SetTokens replaces Config.Tokens, from the next call on. Nil turns the console off.
func (h *Handler) SetTokens(tokens *Tokens) { h.tokens.Store(tokens) }

// Ready gives the handler its store and makes /readyz pass.
func (h *Handler) Ready(s *store.Store) { h.store.Store(s) }

// Follow is Ready for a process that runs work. /readyz and /quorumz also fail while the
// runner's own settings keep it from taking new keys: see store.Runner.Ready.
func (h *Handler) Follow(runner *store.Runner) {
	h.runner.Store(runner)
	h.Ready(runner.Store())
}

// Drain makes /readyz and /quorumz fail from now on. The rest goes on working.
func (h *Handler) Drain() { h.draining.Store(true) }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.mux.ServeHTTP(w, r) }

// probe answers 200, or 503 with the fault if there is one.
func probe(fault func() string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if text := fault(); text != "" {
			http.Error(w, text, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

func (h *Handler) unready() string {
	switch {
	case h.draining.Load():
		return "draining"
	case h.store.Load() == nil:
		return "starting"
	}
	// The reason can name internal addresses, and probes need no token.
	if runner := h.runner.Load(); runner != nil && runner.Ready() != nil {
		return "this instance disagrees with the store: see its log"
	}
	return ""
}

// noQuorum shares one check between concurrent probes, so they can't load etcd.
func (h *Handler) noQuorum() string {
	if fault := h.unready(); fault != "" {
		return fault
	}
	_, err, _ := h.probes.Do("quorum", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), quorumTimeout)
		defer cancel()
		return nil, h.store.Load().Quorum(ctx)
	})
	if err != nil {
		return "no quorum"
	}
	return ""
}
