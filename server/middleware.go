// Package server is net/http middleware that runs a retried request once.
//
// It reads the request's key, claims it in the store, runs the handler, and stores
// the response before the caller sees it. A retry gets that response again, and a
// duplicate that comes meanwhile waits for it. If the handler's outcome is unknown,
// the key is held as a dead letter and is never simply run again.
//
// A protected handler differs from a plain one in these ways:
//   - Its context ends at the route's MaxExecution, and not when the caller hangs up.
//   - It runs in a goroutine of its own, and may outlive the request.
//   - Its response is held until it returns, so Flush sends nothing early.
//   - It cannot hijack the connection.
package server

import (
	"errors"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/scoping"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Middleware protects the handlers that it wraps. tenant may be nil only if no
// request needs it. A mistake in config is returned as a *ConfigError.
func Middleware(runner *store.Runner, tenant TenantFunc, config Config) (func(http.Handler) http.Handler, error) {
	if runner == nil {
		return nil, errors.New("the middleware needs a runner: see store.Store.Start")
	}
	p, err := newPolicy(runner, tenant, config)
	if err != nil {
		return nil, err
	}
	m := &middleware{policy: p, runner: runner, log: runner.Logger(), scopingLog: rate.Sometimes{Interval: time.Second}}
	return func(next http.Handler) http.Handler {
		return withCORS(config, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !m.leaveToFlow(w, r, next) {
				m.serve(w, r, next)
			}
		}))
	}, nil
}

// AttemptFrom returns the key, id and fence of the attempt that r is, inside a
// protected handler. For a request that passed unprotected it reports false.
func AttemptFrom(r *http.Request) (store.Attempt, bool) { return store.AttemptFrom(r.Context()) }

type middleware struct {
	*policy
	runner *store.Runner
	log    *slog.Logger
	// scopingLog spaces the reports of a scoping that can't be evaluated.
	scopingLog rate.Sometimes
}

// exchange is one request that may need protection.
type exchange struct {
	*middleware
	match   identity.Match
	route   *route
	w       http.ResponseWriter
	r       *http.Request
	next    http.Handler
	account account
	body    payload
	// evaluation is nil unless the request is protected.
	evaluation *scoping.Evaluation
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	// Wrapped twice, a request would otherwise wait for itself.
	if attempt, ok := AttemptFrom(r); ok && r.Header.Get(HeaderID) == attempt.ID.String() {
		next.ServeHTTP(w, r)
		return
	}
	// A target such as "x:http://host/pay" has no path to match, yet a proxy would
	// send on what follows its colon.
	if r.URL.Opaque != "" {
		m.runner.CountRequest(protocol.AmbiguousPath.Outcome())
		protocol.NewProblem(protocol.AmbiguousPath, "The request's target has no path. Send one that starts with a slash.").Write(w)
		return
	}
	r = withoutReserved(r)
	if r.URL.Path == protocol.StatusPath || r.URL.Path == protocol.CancelPath {
		m.serveSelf(w, r)
		return
	}
	found := m.scheme.Match(r)
	if found.Level == identity.Off {
		next.ServeHTTP(w, r)
		return
	}

	x := &exchange{middleware: m, match: found, route: m.routeOf(found), w: w, r: r, next: next}
	x.account.budget = &m.config.State.budget
	x.account.join()
	defer x.account.leave()

	key, err := x.key()
	if found.Level >= identity.Optional {
		x.evaluation = m.scopings.Evaluate(scopedRequest{x}, found)
		if key == "" && !hidesOutcome(r.Header) && x.evaluation.HasOtherKey() && x.answerByOtherKey() {
			return
		}
	}
	switch {
	case key == "" && err == nil:
		// The tenant is not asked for, since Optional is no trial. A flow refuses the request itself.
		if _, isFlow := next.(unclaimed); !isFlow && found.WouldNeedKey() {
			x.observeRefusal(protocol.MissingKey.Outcome(), "")
		}
		next.ServeHTTP(w, x.rewound())
	case x.match.Level == identity.Observe:
		x.observe(key, err)
	default:
		defer x.startSpan().End()
		var request store.Request
		if err == nil {
			request, err = x.admit(key)
		}
		if err == nil {
			x.run(request)
			return
		}
		x.drain()
		// The rule that an objection upholds may be newer than the request's first try, and a
		// caller that was told to correct a paid request would pay again.
		if o, ok := errors.AsType[*objection](err); !ok || !x.answerIfKnown(request, o.unread) {
			x.turnAway(err)
		}
	}
}
