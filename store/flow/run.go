package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// Run is one run of a flow's function. Its steps go one after another, and none inside
// another. Once one has ended without a result, all later ones are
// refused and the flow can't finish, so an ignored error skips nothing.
type Run struct {
	ctx     context.Context
	attempt store.Attempt

	mu    sync.Mutex
	names map[string]bool
	// running is the step that is under way, or that has panicked.
	running string
	stop    *stop
}

// Context ends at the run's deadline. In a run that has a caller, it has the caller's values.
func (r *Run) Context() context.Context { return r.ctx }

// ID is the id of the flow's record.
func (r *Run) ID() store.ID { return r.attempt.ID }

// Key is the key that the flow was started with.
func (r *Run) Key() string { return r.attempt.Key }

// Tenant is the tenant that the flow was started for.
func (r *Run) Tenant() string { return r.attempt.Tenant }

// stop is why a run goes no further. reason is fit for operators, and cause may not be.
type stop struct {
	reason string
	cause  error
}

func (s *stop) Error() string {
	if s.cause == nil {
		return s.reason
	}
	return s.reason + ": " + s.cause.Error()
}

func (s *stop) Is(target error) bool { return target == store.ErrFlowStopped }
func (s *stop) Unwrap() error        { return s.cause }

// stopped returns why the run can't finish its flow, or nil.
func (r *Run) stopped() *stop {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop == nil && r.running != "" {
		r.stop = &stop{reason: fmt.Sprintf("step %q has not returned", r.running)}
	}
	return r.stop
}

// enter returns why a step may not start, or else notes that it does.
func (r *Run) enter(name string) *stop {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.stop != nil:
	case r.running != "":
		r.stop = &stop{reason: fmt.Sprintf("step %q was called while step %q had not returned", name, r.running)}
	case r.names[name]:
		r.stop = &stop{reason: fmt.Sprintf("the step name %q is used twice: give each use its own, such as %q", name, name+" 2")}
	default:
		r.running, r.names[name] = name, true
	}
	return r.stop
}

// leave notes that a step has returned, and why the run stops there if it does.
func (r *Run) leave(why *stop) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running, r.stop = "", cmp.Or(r.stop, why)
}

// action is a step with its types erased.
type action struct {
	record.StepRequest
	// work runs the step, and look finds out how an earlier beginning ended. look may be nil.
	work func(context.Context) (record.StepVerdict, error)
	look func(context.Context) (record.StepVerdict, error)
}

// take gets a step its result, of type T.
func take[T any](r *Run, a action) (value T, err error) {
	if stopped := r.enter(a.Name); stopped != nil {
		return value, stopped
	}
	answer, stopped := r.settle(a)
	if stopped == nil {
		if value, err = decodeResult[T](answer.Result, answer.Declined); err != nil && !answer.Declined {
			stopped = &stop{fmt.Sprintf("the stored result of step %q does not fit %T", a.Name, value), err}
		}
	}
	if r.leave(stopped); stopped != nil {
		return value, stopped
	}
	return value, err
}

// settle asks the journal what to do until the step has a result. It runs the work at most
// once, and looks at most once before that and once after.
func (r *Run) settle(a action) (record.StepAnswer, *stop) {
	journal, mayLook := r.attempt.Journal, a.look != nil
	a.NoLookup = a.look == nil
	var cause error
	halt := func(what string, err error) (record.StepAnswer, *stop) {
		return record.StepAnswer{}, &stop{fmt.Sprintf("step %q %s", a.Name, what), err}
	}
	for ran := false; ; {
		asked := time.Now()
		answer, err := journal.Begin(r.ctx, a.StepRequest)
		var v record.StepVerdict
		switch {
		case err != nil:
			return halt("could not begin", err)
		case answer.Run:
			// The time counts from before the beginning, so the work is over when the waiting rule says.
			v, cause = r.call(a.work, answer, r.attempt.Fence, asked.Add(answer.MaxExecution))
			ran, mayLook = true, a.look != nil
		case !answer.InDoubt:
			return answer, nil
		case !mayLook:
			return halt("is in doubt", cause)
		default:
			var lookErr error
			mayLook = false
			v, lookErr = r.call(a.look, answer, answer.Fence, asked.Add(lookTimeout))
			// After its own work, a run does not begin a step again.
			if v.Ticket = answer.Ticket; v.Outcome == store.Unknown || v.Outcome == store.NoEffect && (ran || !v.Fenced && v.Ticket == "") {
				return halt("is in doubt", errors.Join(cause, lookErr))
			}
		}
		if err := journal.End(r.ctx, a.Name, v); err != nil {
			return halt("could not be recorded", err)
		}
		switch {
		case answer.Run && v.Outcome == store.Executed:
			return record.StepAnswer{Result: v.Result, Declined: v.Declined}, nil
		case answer.Run && v.Outcome == store.NoEffect:
			return halt("did not run", cause)
		}
	}
}

// lookTimeout bounds one look-up.
const lookTimeout = 30 * time.Second

// call calls a step's work or look-up, with the step as its context's attempt.
func (r *Run) call(f func(context.Context) (record.StepVerdict, error), step record.StepAnswer, fence int64, deadline time.Time) (record.StepVerdict, error) {
	about := r.attempt
	about.ID, about.Fence, about.Rerun, about.Journal = step.ID, fence, step.Rerun, nil
	ctx, cancel := context.WithDeadline(record.WithAttempt(r.ctx, about), deadline)
	defer cancel()
	// After a pause, the timer that ends a context may not have fired yet.
	if end, _ := ctx.Deadline(); step.Run && !time.Now().Before(end) {
		return record.StepVerdict{Outcome: store.NoEffect, Reason: "its time was over before it could start"}, context.DeadlineExceeded
	}
	return f(ctx)
}
