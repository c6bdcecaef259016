package store

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/internal/closing"
	"github.com/idem/idem/store/internal/observe"
)

// Runner runs work on a Store. It holds the process's lease and stands for
// election to the background jobs. One Runner serves a whole process.
type Runner struct {
	store    *Store
	desk     *attempt.Desk
	local    *attempt.Local
	remote   *attempt.Remote
	observer observe.Observer
	process  *process
	scopings *Scopings
	flows    *Flows
	// closed guards RunnerConfig.Closers.
	closed sync.Once
}

// Do runs work once for the request's key, and gives every later call with that
// key the same response.
//
// The work gets ctx's values and an Attempt. Neither ctx's end nor a lost lease
// cancels it, since that would turn a knowable outcome into an unknown one; only
// MaxExecution does. Its verdict, Unknown too, is returned with a nil error once
// it is stored. If etcd is down the verdict is returned after a short wait, and
// stored when etcd is back. So a nil error does not mean that the work ran: a queue
// consumer should use flow.Once.
//
// If the work panics or outlasts MaxExecution, Do returns ErrInDoubt at once. The
// work may then still be running, and its verdict is stored when it comes. A rerun
// that had no effect is ErrInDoubt too, since the attempt before it is still unknown.
func (r *Runner) Do(ctx context.Context, req Request, work func(context.Context) Verdict) (Result, error) {
	ctx, end := r.observer.Call(ctx, "idem.do")
	defer end()
	res, err := r.local.Do(ctx, req, r.process.hooks.Wrap(work))
	r.observer.Answered(req.Route, res, err)
	return res, err
}

// Claim claims a key for work that runs elsewhere. If the result's State is
// Processing and the error is nil, the caller runs the work, calls Heartbeat
// within every ttl, and then Finish. Any other answer is as from Do.
//
// The caller invents a random token for each attempt. With it, all three calls
// are safe to repeat, on any runner. The work must end within MaxExecution of the
// moment that the caller first sent the claim.
// A ttl of 0 means RunnerConfig.LeaseTTL.
func (r *Runner) Claim(ctx context.Context, req Request, token string, ttl time.Duration) (Result, error) {
	ctx, end := r.observer.Call(ctx, "idem.do")
	defer end()
	res, err := r.remote.Claim(ctx, req, token, ttl)
	r.observer.Answered(req.Route, res, err)
	return res, err
}

// Heartbeat starts a claim's TTL again. After ErrClaimLost the caller should stop
// if it safely can, and still report what it did with Finish.
func (r *Runner) Heartbeat(ctx context.Context, id ID, token string) error {
	return r.remote.Heartbeat(ctx, id, token)
}

// Finish stores the verdict of a claim's work, also after the claim has lapsed.
// It returns ErrClaimLost if another attempt has the key. If the record was
// finished already, the result has the stored response, with Replayed set.
func (r *Runner) Finish(ctx context.Context, id ID, token string, v Verdict) (Result, error) {
	ctx, end := r.observer.About(ctx, "idem.finish", id)
	defer end()
	return r.remote.Finish(ctx, id, token, v)
}

// Look says where the key of a request's tenant, endpoint and key stands. The result has its
// State, which is 0 if it is free, and its Response.Status if it has run. A free key's request
// may still be on its way: only Cancel makes sure that it never runs.
func (r *Runner) Look(ctx context.Context, req Request) (Result, error) { return r.desk.Look(ctx, req) }

// Cancel is Look, after making a free key Cancelled for good. Its request then gets
// ErrCancelled. Any other state is left as it is. It is safe to repeat.
func (r *Runner) Cancel(ctx context.Context, req Request) (Result, error) {
	return r.desk.Cancel(ctx, req)
}

// Shutdown refuses new keys, waits until running work has ended and is stored,
// and gives up the lease. If ctx ends first, what is still open becomes IN_DOUBT.
// Stop whatever calls Do first, and allow for the longest MaxExecution and the ListenTime.
func (r *Runner) Shutdown(ctx context.Context) error {
	r.flows.drain()
	r.remote.Drain()
	err := r.local.Drain(ctx)
	r.process.close()
	r.closed.Do(func() { err = errors.Join(err, closing.All(r.process.cfg.Closers)) })
	return err
}

// closeMargin is the time that Close allows for storing the last results.
const closeMargin = 15 * time.Second

// Close is Shutdown with time enough for work of the default MaxExecution: 135 s with the
// default ListenTime. It returns at once if no work is open.
func (r *Runner) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), DefaultMaxExecution+max(DefaultMaxExecution, r.process.cfg.ListenTime)+closeMargin)
	defer cancel()
	return r.Shutdown(ctx)
}

// Ready returns why this runner's own settings or version keep it from taking new keys,
// so that its traffic should go to another. It is nil in an outage that all runners share,
// since they still replay. It does no I/O, and is at most about a second out of date.
func (r *Runner) Ready() error { return cmp.Or(r.store.pair.Settings.Objection(), r.scopings.check()) }

// CountRequest adds to idem_requests_total a request that reached neither Do nor
// Claim, which count their own. outcome must come from a small, fixed set.
func (r *Runner) CountRequest(outcome string) { r.CountOnRoute("", outcome) }

// CountOnRoute is CountRequest for a request whose Request.Route is known.
func (r *Runner) CountOnRoute(route, outcome string) { r.observer.Request(route, outcome) }

// ExpectRoute starts a route's series in idem_requests_total at 0, since Prometheus sees no
// increase in a series' first sample.
func (r *Runner) ExpectRoute(route string) { r.observer.Expect(route) }

// Upstream tells the metrics how a front end finds what it protects.
type Upstream = observe.Upstream

// WatchUpstream adds u to idem_upstream_down and idem_breakers_open, for as long as the
// caller keeps the pointer. It is safe to repeat.
func (r *Runner) WatchUpstream(u *Upstream) { r.process.upstreams.Add(u) }

// Store returns the store that the runner was started on.
func (r *Runner) Store() *Store { return r.store }

// Tracer returns the tracer of the runner's spans.
func (r *Runner) Tracer() trace.Tracer { return r.observer.Tracer }

// Logger returns Config.Logger.
func (r *Runner) Logger() *slog.Logger { return r.store.pair.Log }
