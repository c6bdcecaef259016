// Package flow runs a series of effects, such as a checkout, so that each happens once and
// the series finishes, through crashes and with nobody retrying.
//
// A flow is a function whose effects are all inside [Step] or [TxStep]. Each step is recorded
// before it starts, and its result when it ends. If the process dies, any process that has
// the flow runs the function again, and each step that has a result returns it at once. A step
// that was cut off is never simply run again: it is in doubt until its [Lookup], its
// transaction, its [Rerun] window or an operator says how it ended.
//
// So between steps the function must have no effect, and must choose its steps only by its
// input and their results. Inputs and results are stored as JSON, and the function always gets
// them from that, also on its first run.
package flow

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store"
)

// Flow is a registered flow, with input In and result Out. It is safe for concurrent use.
type Flow[In, Out any] struct {
	runner   *store.Runner
	function func(*Run, In) (Out, error)
	// request has all that its requests share.
	request store.Request
}

// Option tunes a flow.
type Option func(*store.Request)

// MaxExecution bounds each run of the flow (60 s). A run that takes longer is resumed.
func MaxExecution(d time.Duration) Option { return func(r *store.Request) { r.MaxExecution = d } }

// Wait is how long a duplicate waits for a run that is under way (10 s).
func Wait(d time.Duration) Option { return func(r *store.Request) { r.Wait = d } }

// New registers a flow. From then on the runner resumes unfinished flows of that name, so the
// name must mean the same function in every process, and in later versions of it.
func New[In, Out any](runner *store.Runner, name string, function func(*Run, In) (Out, error), options ...Option) (*Flow[In, Out], error) {
	f := &Flow[In, Out]{runner: runner, function: function, request: store.Request{Flow: name, Endpoint: "flow " + name, Wait: store.DefaultWait}}
	for _, apply := range options {
		apply(&f.request)
	}
	return f, runner.Flows().Register(name, f.verdict)
}

// For returns the flow for one tenant. Each tenant has its own keys.
func (f *Flow[In, Out]) For(tenant string) *Flow[In, Out] {
	scoped := *f
	scoped.request.Tenant = tenant
	return &scoped
}

// ID returns the id of a key's record.
func (f *Flow[In, Out]) ID(key string) store.ID {
	return store.NewID(f.request.Tenant, f.request.Endpoint, key)
}

// Run runs the flow once for a key, resumes it if it is unfinished, or returns the result
// that it had. The error is nil only if the flow has run to its end. Otherwise it is:
//
//   - a [*Declined], which is as final as a result;
//   - store.ErrInDoubt if the flow is unfinished. It goes on by itself, and a later Run with
//     the same key gets its result;
//   - the function's own error, if it began no step. The key is then free;
//   - or another of store.Runner.Do's errors, with which this call started nothing.
//
// The flow goes on if ctx ends.
func (f *Flow[In, Out]) Run(ctx context.Context, key string, input In) (out Out, err error) {
	request := f.request
	request.Key = key
	if request.Input, request.Fingerprint, err = encodeInput(input); err != nil {
		return out, err
	}
	var failure atomic.Pointer[error] // The work can outlive Do.
	res, err := f.runner.Do(ctx, request, func(ctx context.Context) store.Verdict {
		v, err := f.work(ctx)
		failure.Store(&err)
		return v
	})
	own := errEndedEarly
	if stored := failure.Load(); stored != nil && *stored != nil {
		own = *stored
	}
	switch {
	case errors.Is(err, store.ErrInDoubt):
		return out, &unfinished{store: err, own: own, deadLetter: res.State == store.InDoubt}
	case err != nil:
		return out, err
	case res.Outcome != store.Executed:
		return out, neverAcked(own)
	}
	return decodeResult[Out](res.Response.Body, res.Response.Status >= http.StatusBadRequest)
}

var errEndedEarly = errors.New("the flow panicked or ran out of time before its first step")

// unfinished tells why a run ended, and is only the store's error. The run's own may be a
// decline or a mismatch of some step, and a caller must not take it for the flow's.
type unfinished struct {
	store, own error
	deadLetter bool
}

func (u *unfinished) Error() string {
	if u.own == errEndedEarly { //nolint:errorlint // It is never wrapped.
		return u.store.Error()
	}
	return fmt.Sprintf("%v (%v)", u.store, u.own)
}

func (u *unfinished) Unwrap() error { return u.store }

// verdict is work for a run whose error no caller gets.
func (f *Flow[In, Out]) verdict(ctx context.Context) store.Verdict {
	v, _ := f.work(ctx)
	return v
}

// work is one run. The error is why it gave no result.
func (f *Flow[In, Out]) work(ctx context.Context) (store.Verdict, error) {
	attempt, _ := store.AttemptFrom(ctx)
	run := &Run{ctx: ctx, attempt: attempt, names: map[string]bool{}}
	stored, err := attempt.Journal.Input(ctx)
	if err != nil {
		return store.Verdict{}, err
	}
	var input In
	if err := json.Unmarshal(stored, &input); err != nil {
		return store.Verdict{Reason: "its stored input does not fit the flow's type"}, err
	}
	out, err := f.function(run, input)
	if stop := run.stopped(); stop != nil {
		return store.Verdict{Reason: stop.reason}, stop
	}
	body, declined, err := encodeResult(out, err)
	switch {
	case err != nil:
		// The error's text may hold anything, and a reason is shown to operators.
		return store.Verdict{Reason: "the flow's function returned an error"}, err
	case len(body) > store.MaxResponseBody:
		reason := fmt.Sprintf("the flow's result has more than %d bytes", store.MaxResponseBody)
		return store.Verdict{Reason: reason}, fmt.Errorf("%w: %s", store.ErrInvalid, reason)
	}
	response := store.Response{Status: statusOf(out, declined), Header: headerOf(out, declined), Body: body}
	return store.Verdict{Outcome: store.Executed, Response: response}, nil
}
