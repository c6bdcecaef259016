package state

import (
	"cmp"
	"fmt"
	"time"

	"github.com/idem/idem/store/record"
)

// StepDecision is a verdict on a step that is ready to be stored.
type StepDecision struct {
	record.StepVerdict
	Name string
	Signature
	Stored []byte
	// Local tells that the run is in this process. Such a run sends no delayed copies, since it
	// decides each write on what it has read.
	Local bool
	// Began is the fence under which that run began the step, if it is local and did.
	Began int64
}

// DecideStep prepares a verdict on a step of the flow with an id. A result that is too large
// is left out, so that the effect is recorded all the same.
func DecideStep(flow record.ID, name string, v record.StepVerdict, by string, at time.Time, sealer Sealer) StepDecision {
	d := StepDecision{StepVerdict: v, Name: name, Signature: Signature{At: at, By: clip(by), Reason: clip(v.Reason)}}
	if v.Outcome == record.Executed {
		d.Stored = sealer.Seal(record.StepID(flow, name), &record.Response{Body: v.Result}, d.tooLarge())
	}
	return d
}

func (d *StepDecision) tooLarge() bool { return len(d.Result) > record.MaxStepResult }

// ended returns s with the decision's result.
func (d *StepDecision) ended(s *Step, reason string) *Step {
	next := s.notRun(reason, d.At)
	next.State, next.Halting, next.Stored, next.Result, next.ResultErr = record.StepDone, false, d.Stored, d.Result, nil
	if d.Declined {
		next.State = record.StepDeclined
	}
	if d.tooLarge() {
		next.Result, next.ResultErr = nil, record.ErrResponseNotKept
	}
	return next
}

// EndStep decides on a verdict from the run with a token. It is safe to repeat.
//
// A verdict is the step's own if that run made its latest beginning. It then counts even
// if the run has lost the flow since. Any other is a look-up's, and only the holder's counts.
func EndStep(f *Flow, token Token, d StepDecision) StepMove {
	s, holds := f.step(d.Name), f.Record.HeldBy(token)
	var next *Step
	var err error
	switch {
	case s == nil && holds:
		err = fmt.Errorf("%w: step %q has not been begun", record.ErrInvalid, d.Name)
	case s != nil && s.Token.Equal(token) && (!holds || s.Fence == f.Record.Fence) && d.Ticket == "" && !d.Fenced:
		next, err = ownVerdict(s, d)
	case s != nil && holds:
		next, err = lookedUp(s, f.Record, d)
	default:
		return StepMove{Err: record.ErrClaimLost, Note: LateNote(f, token, d)}
	}
	move := StepMove{Err: err}
	if d.Outcome == record.Executed && d.tooLarge() && err == nil {
		move.Err = fmt.Errorf("%w: step %q is recorded, but not its result, which has more than %d bytes", record.ErrFlowStopped, d.Name, record.MaxStepResult)
	}
	if next == nil {
		return move
	}
	move.Change = f.change(f.afterVerdict(next, d.At), next)
	return move
}

// afterVerdict returns the flow's record once a step has become s. A verdict that comes late
// has the flow resumed. Only a result is progress, so a late "not now" keeps the count of runs.
func (f *Flow) afterVerdict(s *Step, now time.Time) *Record {
	r := f.Record
	switch {
	case r.Owner != 0 || f.Input == nil:
		return r
	case s.State.Ended():
		return woken(r, now)
	case s.State != record.StepNotRun || !r.Course.Helpless:
		return r
	case r.Course.Stalls >= maxStalls:
		next := *r
		next.Cause, next.Course.Helpless = stalled(fmt.Sprintf("step %q did not run", s.Name)), false
		return &next
	}
	next := woken(r, now.Add(pauseAfter(r.Course.Stalls)))
	next.Course.Stalls = r.Course.Stalls
	return next
}

// ownVerdict returns what a step becomes by its own work's verdict, or nil if it stays.
func ownVerdict(s *Step, d StepDecision) (*Step, error) {
	conclusive := !s.Rerun && (!s.Echoing || d.Local)
	switch {
	case s.State.Ended():
		return nil, nil
	case d.Outcome == record.Executed:
		// Even after a verdict that it had no effect: nothing has begun it again.
		return d.ended(s, ""), nil
	case s.State == record.StepNotRun:
		return nil, nil
	case d.Outcome == record.NoEffect && s.Unknown && conclusive:
		return nil, errNoTicket
	case s.Unknown:
		return nil, nil
	case d.Outcome == record.NoEffect && conclusive:
		next := s.notRun(d.Signature.Reason, d.At)
		next.Halting = true
		return next, nil
	}
	next := *s
	if next.Unknown, next.Reason = true, cmp.Or(d.Signature.Reason, "it could not tell its outcome"); d.Outcome == record.NoEffect && s.Rerun {
		next.Reason = "a rerun had no effect, and the beginning before it is still unknown"
	} else if d.Outcome == record.NoEffect {
		next.Reason = "a verdict of no effect may have been about the beginning before this one"
	}
	return &next, nil
}

var errNoTicket = fmt.Errorf("%w: the step may still take effect, so look again once it has a ticket", record.ErrTooEarly)

// lookedUp returns what a step becomes by the holder's look-up, or nil if it stays. A "no
// effect" names the beginning that it is about, so a delayed copy can't reach the next one.
func lookedUp(s *Step, holder *Record, d StepDecision) (*Step, error) {
	switch {
	case s.State.Ended() || d.Outcome == record.Unknown:
		return nil, nil
	case d.Outcome == record.Executed:
		next := d.ended(s, "a look-up found its result")
		next.Reached = holder.Fence
		return next, nil
	case s.State == record.StepNotRun || s.running(holder):
		return nil, nil
	case d.Fenced && s.Fence < holder.Fence && (!s.Echoing || !s.Token.Equal(holder.Token)), s.Timer != 0 && d.Ticket == s.Ticket():
		next := s.notRun("a look-up found that it had no effect", d.At)
		next.Reached = holder.Fence
		return next, nil
	}
	return nil, errNoTicket
}

// FlowAnswer is the reply to the request whose run has ended without finishing its flow. now
// is the key's record, or nil. wrote tells that this run made it so.
func FlowAnswer(attempt, now *Record, wrote bool, v record.Verdict) (record.Result, error) {
	res := record.Result{ID: attempt.ID, Fence: attempt.Fence, State: record.Processing}
	switch {
	case now == nil && wrote:
		res.State, res.Verdict = 0, record.Verdict{Outcome: record.NoEffect, Reason: v.Reason}
		return res, nil
	case now == nil || now.Token != attempt.Token:
		return res, fmt.Errorf("%w: this run has lost its flow, or could not store its end", record.ErrInDoubt)
	}
	res.State = now.State
	return res, fmt.Errorf("%w: the flow is not finished: %s", record.ErrInDoubt, now.Cause)
}
