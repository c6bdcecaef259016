package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/protocol"
)

// Flow returns a handler that runs a flow, with the request's JSON body as its input. The
// response is the flow's result as JSON, or its decline, and is the same whichever run ends
// the flow. Until one has, callers get OUTCOME_UNKNOWN.
//
// The middleware has to know of the flow before it claims the key. So it must wrap either
// this handler itself, or the *http.ServeMux in which the handler is registered. The route's
// settings apply, but for its statuses and its reconciler, since each step has its own.
func Flow[In, Out any](f *flow.Flow[In, Out]) http.Handler { return FlowFrom(f, DecodeJSON[In]) }

// FlowFrom is Flow with an input that is made from the whole request, such as its path values
// and its caller. A resumed flow has no request, so all that it needs must be in its input.
//
// input runs before the claim, also for retries, and must have no effect. r's body is
// decompressed. Its error is answered like that of a ValidateFunc. Only the first request's
// input is stored: retries are compared by their fingerprint, as on any route.
func FlowFrom[In, Out any](f *flow.Flow[In, Out], input func(r *http.Request) (In, error)) http.Handler {
	return &flowHandler{runner: f.Runner(), prepare: func(r *http.Request) (flow.Prepared, error) {
		in, err := input(r)
		if err != nil {
			return flow.Prepared{}, err
		}
		return f.Prepare(in)
	}}
}

// DecodeJSON reads a request's body as Flow does, for an input function that adds to it.
func DecodeJSON[T any](r *http.Request) (value T, err error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(fingerprint.TrimBOM(body), &value)
	if broken, ok := errors.AsType[*json.SyntaxError](err); ok {
		return value, fmt.Errorf("%w: it is not JSON after byte %d", ErrMalformed, broken.Offset)
	}
	// The decoder's own text names Go types, which mean nothing to a caller.
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return value, fmt.Errorf("%s can't be a JSON %s", cmp.Or(wrong.Field, "the body"), wrong.Value)
	}
	return value, err
}

type flowHandler struct {
	runner  *store.Runner
	prepare func(*http.Request) (flow.Prepared, error)
}

type middlewareKey struct{}

// leaveToFlow reports whether r leads to a flow's handler, and has then been served. That
// handler calls the middleware back, once a ServeMux has set the request's path values.
func (m *middleware) leaveToFlow(w http.ResponseWriter, r *http.Request, next http.Handler) bool {
	target := next
	if mux, ok := next.(*http.ServeMux); ok {
		target, _ = mux.Handler(r)
	}
	_, isFlow := target.(*flowHandler)
	if isFlow {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), middlewareKey{}, m)))
	}
	return isFlow
}

func (h *flowHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m, _ := r.Context().Value(middlewareKey{}).(*middleware)
	switch {
	case r.Header.Get(HeaderID) != "" && recorderOf(r) != nil:
		h.misplaced(w, r, "other middleware of idem's has claimed its key: mount it outside that, or turn that route off")
	case m == nil:
		h.misplaced(w, r, "the middleware must wrap it, or the ServeMux that has it")
	case m.runner != h.runner:
		h.misplaced(w, r, "its middleware has another runner than the flow")
	default:
		m.serve(w, r, unclaimed{h, m})
	}
}

// misplaced answers for a handler that the program has mounted where it can't work.
func (h *flowHandler) misplaced(w http.ResponseWriter, r *http.Request, why string) {
	h.runner.Logger().LogAttrs(r.Context(), slog.LevelError, "a flow's handler can't run: "+why, slog.String("pattern", r.Pattern))
	if recorderOf(r) != nil {
		w.Header().Set(HeaderEffect, "none")
	}
	protocol.NewProblem(protocol.RolledBack, "The service is not set up to run this request, and started nothing. Retry later with the same key.").Write(w)
}

// unclaimed is a flow as the middleware's next handler. It gets only the requests that would
// pass unprotected, and refuses them, since a flow can't run without a record.
type unclaimed struct {
	*flowHandler
	m *middleware
}

func (u unclaimed) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch found := u.m.scheme.Match(r); {
	case found.Rule == nil:
		w.Header().Set("Allow", "POST, PUT, PATCH, DELETE")
		protocol.NewProblem(protocol.MethodNotAllowed, "").Write(w)
	case found.Level < identity.Optional:
		u.misplaced(w, r, "its route's mode must be Required or Optional")
	default:
		u.m.runner.CountOnRoute(u.m.routeOf(found).Pattern, protocol.MissingKey.Outcome())
		found.Rule.MissingKey().Write(w)
	}
}
