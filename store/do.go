package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/idem/idem/store/record"
)

// MaxScope bounds the bytes of a request's tenant, endpoint and key together.
const MaxScope = 32 << 10

// Do runs work once for the request's key, and gives every later call with that
// key the same response.
//
// The work gets ctx's values and an Attempt. Neither ctx's end nor a lost lease
// cancels it, since that would turn a knowable outcome into an unknown one; only
// MaxExecution does. Its verdict, Unknown too, is returned with a nil error once
// it is stored. If etcd is down the verdict is returned after a short wait, and
// stored when etcd is back.
//
// If the work panics or outlasts MaxExecution, Do returns ErrInDoubt at once. The
// work may then still be running, and its verdict is stored when it comes. A rerun
// that had no effect is ErrInDoubt too, since the attempt before it is still unknown.
func (r *Runner) Do(ctx context.Context, req Request, work func(context.Context) Verdict) (res Result, err error) {
	defer func() { r.metrics.count(res, err) }()
	ctx, span := r.trace(ctx, "idem.do")
	defer span.End()
	c, err := r.newClaim(req)
	if err != nil {
		return Result{ID: c.record.ID}, err
	}
	c.record.token, c.record.Listen = newToken(), max(r.cfg.ListenTime, c.record.MaxExecution)
	record, err := r.claimOrWait(ctx, c, req.Wait)
	if err != nil || !c.won {
		return r.answer(c, record, err)
	}
	return r.run(ctx, c, record, work)
}

func (r *Runner) newClaim(req Request) (*claim, error) {
	reconciler, known := r.store.Reconciler(req.Reconciler)
	c := &claim{slots: r.attempts, noStart: req.NoStart, rerunWindow: req.RerunWindow, record: Record{
		ID: NewID(req.Tenant, req.Endpoint, req.Key), State: Processing, Fingerprint: req.Fingerprint,
		Tenant: req.Tenant, Endpoint: req.Endpoint, Key: req.Key,
		MaxExecution: cmp.Or(req.MaxExecution, DefaultMaxExecution),
		Reconciler:   req.Reconciler, fenced: reconciler.Fences, discard: req.Discard,
	}}
	if reconciler.Fences {
		c.record.Route = clip(req.Route)
	}
	switch {
	case req.Key == "":
		return c, fmt.Errorf("%w: the key is empty", ErrInvalid)
	case len(req.Tenant)+len(req.Endpoint)+len(req.Key) > MaxScope:
		return c, fmt.Errorf("%w: the tenant, endpoint and key have more than %d bytes", ErrInvalid, MaxScope)
	case req.MaxExecution < 0 || req.Wait < 0 || req.RerunWindow < 0:
		return c, fmt.Errorf("%w: MaxExecution, Wait and RerunWindow can't be negative", ErrInvalid)
	case req.Reconciler != "" && !known:
		return c, fmt.Errorf("%w: reconciler %q is not in Config.Reconcilers", ErrInvalid, req.Reconciler)
	}
	return c, nil
}

// claimOrWait returns the record that c won, or the one that answers it.
func (r *Runner) claimOrWait(ctx context.Context, c *claim, wait time.Duration) (*Record, error) {
	if record := r.cache.get(c.record.ID); record != nil && !r.expired(record) {
		return record, nil
	}
	giveUp := time.Now().Add(wait)
	for {
		if err := ctx.Err(); err != nil {
			return nil, unavailable(err)
		}
		record, err := r.claimShared(ctx, c)
		if err != nil || c.won || record.State != Processing || record.Fingerprint != c.record.Fingerprint {
			return record, err
		}
		next, err := r.await(ctx, record, giveUp)
		if err != nil {
			return record, err
		}
		if next != nil && next.Finished() {
			return next, nil
		}
	}
}

func (r *Runner) expired(record *Record) bool {
	return r.store.cfg.Now().Sub(record.FinishedAt) > r.cfg.Retention
}

// answer is the reply to a request that ran nothing.
func (r *Runner) answer(c *claim, record *Record, err error) (Result, error) {
	res := Result{ID: c.record.ID}
	if record == nil {
		return res, err
	}
	if record.Finished() {
		r.cache.put(record)
	}
	if record.Fingerprint != c.record.Fingerprint {
		res.State = record.State
		return res, ErrMismatch
	}
	res.Fence, res.State = record.Fence, record.State
	if err != nil {
		return res, err
	}
	if record.State == InDoubt {
		return res, ErrInDoubt
	}
	res.Outcome, res.Response.Status, res.Replayed = Executed, record.Status, true
	switch {
	case r.store.archive != nil && r.expired(record):
		return res, ErrResponseExpired
	case errors.Is(record.ResponseErr, ErrResponseExpired), errors.Is(record.ResponseErr, ErrResponseNotKept):
		return res, record.ResponseErr
	case record.ResponseErr != nil:
		r.log.Error("cannot replay a stored response", "id", record.ID, "error", record.ResponseErr)
		return Result{ID: record.ID}, unavailable(record.ResponseErr)
	}
	res.Response = *record.Response
	return res, nil
}

const causeOverdue = "the work outlasted its max execution"

// ending is how the work's goroutine ended.
type ending struct {
	Verdict
	broke bool // it gave no verdict
}

var overdue = ending{Verdict{Reason: causeOverdue}, true}

// then adds to an ending the response that the work gave after it, for operators.
func (e ending) then(late ending) ending {
	if e.Response, e.Discard = late.Response, late.Discard; e.Response.Status != 0 && late.Reason != "" {
		e.Reason += ", and " + late.Reason
	}
	return e
}

func withAttempt(ctx context.Context, r *Record, deadline time.Time) context.Context {
	attempt := Attempt{
		ID: r.ID, Tenant: r.Tenant, Endpoint: r.Endpoint, Key: r.Key, Fingerprint: r.Fingerprint, Fence: r.Fence,
		Rerun: r.rerun, ListenUntil: deadline.Add(r.Listen),
	}
	if r.fenced {
		attempt.FencedBy = r.Reconciler
	}
	return record.WithAttempt(ctx, attempt)
}

// run owns c's slot, and gives it back once the attempt's last word is stored.
func (r *Runner) run(ctx context.Context, c *claim, record *Record, work func(context.Context) Verdict) (Result, error) {
	ctx = context.WithoutCancel(ctx)
	if !time.Now().Before(c.deadline) {
		// A verdict of no effect may be on its way, so the work must not start.
		r.conclude(ctx, record, Verdict{Outcome: NoEffect}, nil)
		return Result{ID: record.ID}, unavailable(errors.New("the claim took longer than the max execution"))
	}
	workCtx, cancel := context.WithDeadline(withAttempt(ctx, record, c.deadline), c.deadline)
	defer cancel()
	started, ended := time.Now(), make(chan ending, 1)
	go r.work(workCtx, record, work, ended)

	var end ending
	var late <-chan ending
	select {
	case end = <-ended:
		if end.Outcome == Unknown && workCtx.Err() != nil {
			end = overdue.then(end)
		}
	case <-workCtx.Done():
		end, late = overdue, ended
	}
	stored := r.conclude(ctx, record, end.Verdict, late)
	r.metrics.lockHold.Observe(time.Since(started).Seconds())

	res := Result{ID: record.ID, Fence: record.Fence, Verdict: end.Verdict}
	switch {
	case stored != nil && stored.Fingerprint == record.Fingerprint && stored.Response != nil && stored.State > InDoubt:
		// Only a record read back has Response set: someone else finished it first,
		// or this finish landed unheard. Either way, it is what every retry gets.
		if ours := stored.token == record.token && end.Outcome == Executed && sameResponse(stored.Response, &end.Response); !ours {
			return r.answer(c, stored, nil)
		}
		res.State = stored.State
	case end.Outcome == Executed:
		res.State = finishedState(end.Response.Status)
	case end.Outcome != NoEffect || record.rerun:
		res.State = InDoubt
	}
	if end.broke {
		return res, fmt.Errorf("%w: %s", ErrInDoubt, end.Reason)
	}
	if end.Outcome == NoEffect && record.rerun {
		res.Verdict = Verdict{}
		return res, fmt.Errorf("%w: this rerun had no effect, but the attempt before it may have", ErrInDoubt)
	}
	return res, nil
}

// work has a goroutine of its own, so that neither runtime.Goexit nor a hang can
// take the caller along.
func (r *Runner) work(ctx context.Context, record *Record, work func(context.Context) Verdict, ended chan<- ending) {
	ctx, span := r.span(ctx, "idem.work", record.ID)
	end := ending{Verdict{Reason: "the work exited without a verdict"}, true}
	defer func() {
		if value := recover(); value != nil {
			// The value may quote a body, so only its type is logged.
			r.log.Error("the work panicked", "id", record.ID, "type", fmt.Sprintf("%T", value), "stack", string(debug.Stack()))
			end.Reason = "the work panicked"
		}
		span.End()
		ended <- end
	}()
	end = ending{Verdict: work(ctx)}
	r.checkTrace(ctx, record, end.Verdict)
}
