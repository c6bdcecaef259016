// Package api serves the key API, with which code in any language claims a key,
// keeps the claim alive, and finishes it with a verdict. Every call is safe to repeat,
// on any instance. The calls are described in openapi.yaml, which is served at
// /v1/openapi.yaml.
package api

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

//go:embed openapi.yaml
var document []byte

// Config tunes the key API. Only Tokens is required.
type Config struct {
	Tokens *Tokens
	// Reconciler names the one of store.Config.Reconcilers that is asked about claims
	// that lapse. It must not be one that fences. By default none is asked.
	Reconciler string
	// Wait (10 s) and MaxExecution (60 s) are for claims that don't give their own.
	Wait         *time.Duration
	MaxExecution time.Duration
	// MaxBody bounds a call's body (10 MiB).
	MaxBody int64
	// MaxBuffered bounds the bodies that are being read at one time (256 MiB, or
	// MaxBody if that is more). Past it, calls get OVERLOADED.
	MaxBuffered int64
	// State is for a handler that may be replaced by another. By default it has its own.
	State *State
}

// State has the bytes that count against MaxBuffered, in all the handlers that are given it.
// Claims need none of it, since they are the runner's. The zero value is ready for use.
type State struct{ buffered atomic.Int64 }

type service struct {
	runner     *store.Runner
	cfg        Config
	failureLog rate.Sometimes
}

// exchange is one authenticated call.
type exchange struct {
	*service
	w     http.ResponseWriter
	r     *http.Request
	grant grant
}

// New returns the API's handler.
func New(runner *store.Runner, cfg Config) (http.Handler, error) {
	cfg.State = cmp.Or(cfg.State, &State{})
	cfg.Wait = cmp.Or(cfg.Wait, new(store.DefaultWait))
	cfg.MaxExecution = cmp.Or(cfg.MaxExecution, store.DefaultMaxExecution)
	cfg.MaxBody = cmp.Or(cfg.MaxBody, server.DefaultMaxBody)
	cfg.MaxBuffered = max(cmp.Or(cfg.MaxBuffered, server.DefaultMaxBuffered), cfg.MaxBody)
	switch {
	case runner == nil || cfg.Tokens == nil:
		return nil, fmt.Errorf("%w: the key API needs a runner and Tokens", store.ErrInvalid)
	case *cfg.Wait < 0 || cfg.MaxExecution < 0 || cfg.MaxBody < 0:
		return nil, fmt.Errorf("%w: Wait, MaxExecution and MaxBody may not be negative", store.ErrInvalid)
	}
	if reconciler, ok := runner.Store().Reconciler(cfg.Reconciler); cfg.Reconciler != "" && (!ok || reconciler.Fences) {
		return nil, fmt.Errorf("%w: the key API's reconciler %q must be one of the store's, and not one that fences", store.ErrInvalid, cfg.Reconciler)
	}
	s := &service{runner: runner, cfg: cfg, failureLog: rate.Sometimes{Interval: time.Second}}

	mux := http.NewServeMux()
	route := func(method, path string, handler http.HandlerFunc) {
		mux.HandleFunc(method+" "+path, handler)
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", method)
			protocol.NewProblem(protocol.MethodNotAllowed, "").Write(w)
		})
	}
	route(http.MethodPost, "/v1/claims", s.handle((*exchange).claim))
	route(http.MethodPost, "/v1/claims/{id}/heartbeat", s.handle((*exchange).heartbeat))
	route(http.MethodPost, "/v1/claims/{id}/finish", s.handle((*exchange).finish))
	route(http.MethodPost, "/v1/claims/{id}/steps/{name}", s.handle((*exchange).beginStep))
	route(http.MethodPost, "/v1/claims/{id}/steps/{name}/finish", s.handle((*exchange).finishStep))
	route(http.MethodPost, "/v1/flows/{name}/resume", s.handle((*exchange).resume))
	route(http.MethodGet, "/v1/status", s.handle((*exchange).status))
	route(http.MethodPost, "/v1/cancel", s.handle((*exchange).cancel))
	route(http.MethodGet, "/v1/keys/{id}", s.handle((*exchange).get))
	route(http.MethodGet, "/v1/openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(document)
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		protocol.NewProblem(protocol.NotFound, "This is idem's key API. /v1/openapi.yaml lists its calls.").Write(w)
	})
	return mux, nil
}

// handle authenticates a call and answers its error, which is a *protocol.Problem or
// one of the store's.
func (s *service) handle(call func(*exchange) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		granted, err := s.cfg.Tokens.authenticate(r)
		if err == nil {
			ctx := propagation.TraceContext{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header))
			ctx, span := s.runner.Tracer().Start(ctx, r.Pattern, trace.WithSpanKind(trace.SpanKindServer))
			defer span.End()
			if err = call(&exchange{service: s, w: w, r: r.WithContext(ctx), grant: granted}); err == nil {
				return
			}
		}
		p, ok := errors.AsType[*protocol.Problem](err)
		if !ok {
			if p = protocol.ProblemOf(err, store.Result{}); p.Code == protocol.StoreUnavailable && r.Context().Err() == nil {
				s.failureLog.Do(func() { s.runner.Logger().Warn("a call of the key API failed", "call", r.Pattern, "error", err) })
			}
		}
		// The usual advice says that nothing was started, but a worker that calls about an
		// id has done work, and must not take this for leave to do it again.
		if r.PathValue("id") != "" && (p.Code == protocol.StoreUnavailable || p.Code == protocol.Overloaded) {
			p.Detail = "idem cannot serve this call right now. Repeat the same call, and not the work."
		}
		if p.Code == protocol.UnknownTenant {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		p.Write(w)
	}
}

// reply sends a call's answer. It cannot fail but for a caller that has gone.
func reply[T any](w http.ResponseWriter, status int, body T) error {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(server.DefaultClientTimeout))
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
	return nil
}
