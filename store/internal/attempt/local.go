package attempt

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// finishTimeout is how long a caller waits for its result to be durable. It
// covers an election in etcd.
const finishTimeout = 3 * time.Second

// Work is what runs once for a key.
type Work = func(context.Context) record.Verdict

// Local runs work in this process.
type Local struct {
	*Ports
	desk     *Desk
	reporter *Reporter
	traces   *traceCheck
	// listening counts the overdue attempts whose dead letter is stored.
	listening atomic.Int64
}

// NewLocal returns the desk's local side.
func NewLocal(d *Desk) *Local {
	return &Local{Ports: d.Ports, desk: d, reporter: d.reporter, traces: newTraceCheck(d.reporter, d.cfg.Reconcilers)}
}

// Do is store.Runner.Do.
func (l *Local) Do(ctx context.Context, req record.Request, work Work) (record.Result, error) {
	q := &request{Request: req}
	var err error
	if q.draft, err = state.Draft(req, l.desk.cfg.Reconcilers()); err != nil {
		return record.Result{ID: q.draft.ID}, err
	}
	return l.do(ctx, q, work)
}

// Resume runs a flow's work if it can take the flow over.
func (l *Local) Resume(ctx context.Context, flow *state.Record, work Work) (record.Result, error) {
	q, err := resumption(flow)
	if err != nil {
		return record.Result{ID: flow.ID}, err
	}
	return l.do(ctx, q, work)
}

func (l *Local) do(ctx context.Context, q *request, work Work) (record.Result, error) {
	q.draft.Listen = max(l.desk.cfg.ListenTime, q.draft.MaxExecution)
	attempt, held, err := l.desk.claimOrWait(ctx, q)
	if held == nil {
		return l.desk.answer(q, attempt, err)
	}
	ctx = context.WithoutCancel(ctx)
	if !time.Now().Before(held.deadline) {
		// A verdict of no effect may be on its way, so the work must not start.
		l.conclude(ctx, attempt, held, record.Verdict{Outcome: record.NoEffect}, nil)
		return record.Result{ID: attempt.ID}, state.Unavailable(errors.New("the claim took longer than the max execution"))
	}

	if attempt.Flow != "" {
		held.journal = newJournal(l.reporter, attempt, q.draft.Input)
	}
	if attempt.Course.Runs > 1 {
		l.Observer.Resumed()
	}
	started := time.Now()
	end, late := l.run(ctx, attempt, held, work)
	reported := l.conclude(ctx, attempt, held, end.Verdict, late)
	l.Observer.LockHeld(time.Since(started))
	if attempt.Flow != "" {
		return l.answerFlow(q, attempt, reported, end.Verdict)
	}
	if !reported.Wrote && state.Overruled(attempt, reported.Record, end.Verdict) {
		return l.desk.answer(q, reported.Record, nil)
	}
	res, err := state.OwnAnswer(attempt, end.Verdict)
	if end.broke {
		err = fmt.Errorf("%w: %s", record.ErrInDoubt, end.Reason)
	}
	return res, err
}

// answerFlow gives a run's own verdict only once it is stored. Until then another run may
// yet end the flow in another way.
func (l *Local) answerFlow(q *request, attempt *state.Record, reported Reported, v record.Verdict) (res record.Result, err error) {
	switch now := reported.Record; {
	case now == nil || !now.Finished():
		res, err = state.FlowAnswer(attempt, now, reported.Wrote, v)
	case reported.Wrote:
		res, err = state.OwnAnswer(attempt, v)
	default:
		res, err = l.desk.answer(q, now, nil)
	}
	res.Resumed = attempt.Course.Runs > 1
	return res, err
}

// ending is how the work's goroutine ended.
type ending struct {
	record.Verdict
	// broke tells that it gave no verdict in time.
	broke bool
}

// overdue is the ending of work that passed its deadline. It keeps for operators any
// response that the work gave after that.
func overdue(late record.Verdict) ending {
	late.Outcome, late.Reason = record.Unknown, state.CauseOverdue+andThen(late)
	return ending{late, true}
}

func andThen(late record.Verdict) string {
	if late.Response.Status == 0 || late.Reason == "" {
		return ""
	}
	return ", and " + late.Reason
}

// run waits for the work until its deadline. If it is still running then, late will bring
// its ending.
func (l *Local) run(ctx context.Context, attempt *state.Record, held *holding, work Work) (end ending, late <-chan ending) {
	about := record.Attempt{
		ID: attempt.ID, Tenant: attempt.Tenant, Endpoint: attempt.Endpoint, Key: attempt.Key, Fingerprint: attempt.Fingerprint,
		Fence: attempt.Fence, Rerun: attempt.Rerun, ListenUntil: held.deadline.Add(attempt.Listen), Labeller: &held.labeller,
	}
	if attempt.Fenced {
		about.FencedBy = attempt.Reconciler
	}
	if held.journal != nil {
		about.Journal = held.journal
	}
	ctx, held.cancel = context.WithDeadline(record.WithAttempt(ctx, about), held.deadline)
	ended := make(chan ending, 1)
	go l.work(ctx, attempt, work, ended)
	select {
	case end = <-ended:
		if end.Outcome == record.Unknown && ctx.Err() != nil {
			end = overdue(end.Verdict)
		}
		return end, nil
	case <-ctx.Done():
		return overdue(record.Verdict{}), ended
	}
}

// work has a goroutine of its own, so that neither runtime.Goexit nor a hang can
// take the caller along.
func (l *Local) work(ctx context.Context, attempt *state.Record, work Work, ended chan<- ending) {
	ctx, endSpan := l.Observer.Span(ctx, "idem.work", attempt.ID)
	end := ending{record.Verdict{Reason: "the work exited without a verdict"}, true}
	defer func() {
		if value := recover(); value != nil {
			// The value may quote a body, so only its type is logged.
			l.Log.Error("the work panicked", "id", attempt.ID, "type", fmt.Sprintf("%T", value), "stack", string(debug.Stack()))
			end.Reason = "the work panicked"
		}
		endSpan()
		ended <- end
	}()
	end = ending{Verdict: work(ctx)}
	l.traces.check(ctx, attempt, end.Verdict)
}

// conclude stores an attempt's verdict, and waits up to finishTimeout for that. In the
// background it goes on trying, stores the ending from late if that is not nil, and
// then releases the holding.
func (l *Local) conclude(ctx context.Context, attempt *state.Record, held *holding, v record.Verdict, late <-chan ending) Reported {
	ctx, end := l.Observer.Span(ctx, "idem.finish", attempt.ID)
	defer end()
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	v.Labels = held.labeller.Labels().With(v.Labels)
	d := l.reporter.Decide(attempt, v)
	d.Running = late != nil
	held.journal.amend(&d)
	if d.Outcome == record.Unknown && attempt.Flow == "" {
		l.Log.Warn("an attempt's outcome is unknown", "id", attempt.ID, "fence", attempt.Fence, "cause", d.Reason)
	}
	reported, err := l.report(ctx, attempt, held.journal, d)
	if err == nil && late == nil {
		held.release(l.Life)
		return reported
	}
	stored := make(chan Reported, 1)
	go func() {
		defer held.release(l.Life)
		if err != nil {
			reported = l.reporter.Insist(attempt, d)
		}
		if late == nil {
			stored <- reported
			return
		}
		l.listening.Add(1)
		stored <- reported
		l.listen(attempt, held, late)
	}()
	select {
	case reported := <-stored:
		return reported
	case <-ctx.Done():
		return Reported{}
	}
}

// report is a verdict's first try. For a flow it starts from what the run's steps have written.
func (l *Local) report(ctx context.Context, attempt *state.Record, j *journal, d state.Decision) (Reported, error) {
	if j == nil {
		return l.reporter.Report(ctx, attempt, d)
	}
	return l.reporter.reportFlow(ctx, attempt, j.known(), d)
}

// listen stores the ending of overdue work. Even an unknown outcome is stored, since it
// tells reconcilers that there is nothing more to wait for.
func (l *Local) listen(attempt *state.Record, held *holding, late <-chan ending) {
	select {
	case end := <-late:
		l.listening.Add(-1)
		if end.Outcome == record.Unknown {
			end = overdue(end.Verdict)
		}
		end.Labels = held.labeller.Labels().With(end.Labels)
		l.reporter.Insist(attempt, l.reporter.Decide(attempt, end.Verdict))
	case <-l.Life.Done():
	}
}

// Drain refuses new work, and waits until all running work has ended and is stored, or
// until ctx ends. It fails if an attempt then has neither its verdict nor its dead
// letter stored.
func (l *Local) Drain(ctx context.Context) error {
	attempts := l.desk.cfg.Attempts
	select {
	case <-attempts.drain():
	case <-ctx.Done():
	}
	if open := attempts.Count() - int(l.listening.Load()); open > 0 {
		return fmt.Errorf("%d attempts were not stored and will become dead letters: %w", open, ctx.Err())
	}
	return nil
}
