package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/record"
)

// StepDecision is a verdict on a step that is ready to be stored.
type StepDecision struct {
	record.StepVerdict
	Name string
	Signature
	Stored []byte
	// Run is the fence of the run that gives it, if that is known.
	Run int64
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
		return StepMove{Err: record.ErrClaimLost, Note: f.lateNote(s, d)}
	}
	move := StepMove{Err: err}
	if d.Outcome == record.Executed && d.tooLarge() && err == nil {
		move.Err = fmt.Errorf("%w: step %q is recorded, but not its result, which has more than %d bytes", record.ErrFlowStopped, d.Name, record.MaxStepResult)
	}
	if next == nil {
		return move
	}
	if move.Change = f.change(f.Record, next); f.Record.Owner == 0 && next.State != record.StepBegun && f.Input != nil {
		move.Change = f.change(woken(f.Record, d.At), next)
	}
	return move
}

// ownVerdict returns what a step becomes by its own work's verdict, or nil if it stays.
func ownVerdict(s *Step, d StepDecision) (*Step, error) {
	switch {
	case s.State.Ended():
		return nil, nil
	case d.Outcome == record.Executed:
		// Even after a verdict that it had no effect: nothing has begun it again.
		return d.ended(s, ""), nil
	case s.State == record.StepNotRun:
		return nil, nil
	case d.Outcome == record.NoEffect && s.Unknown && !s.Rerun:
		return nil, errNoTicket
	case s.Unknown:
		return nil, nil
	case d.Outcome == record.NoEffect && !s.Rerun:
		next := s.notRun(d.Signature.Reason, d.At)
		next.Halting = true
		return next, nil
	}
	next := *s
	if next.Unknown, next.Reason = true, cmp.Or(d.Signature.Reason, "it could not tell its outcome"); d.Outcome == record.NoEffect {
		next.Reason = "a rerun had no effect, and the beginning before it is still unknown"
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
	case d.Fenced && s.Fence < holder.Fence, s.Timer != 0 && d.Ticket == s.Ticket():
		return s.notRun("a look-up found that it had no effect", d.At), nil
	}
	return nil, errNoTicket
}

// lateNote returns the log entry for a result that comes after another run has begun its step
// again, or nil. s is nil once the flow has finished.
func (f *Flow) lateNote(s *Step, d StepDecision) *Entry {
	if d.Outcome != record.Executed || f.Record == nil {
		return nil
	}
	if i := slices.IndexFunc(f.Record.Steps, func(s record.Step) bool { return s.Name == d.Name }); i >= 0 && d.Run != 0 && f.Record.Steps[i].Fence > d.Run {
		s = &Step{Step: f.Record.Steps[i], Beginnings: 2}
	}
	if s == nil || s.Beginnings < 2 {
		return nil
	}
	note := &Entry{Kind: record.LogConflict, Signature: d.Signature, Attempt: *f.Record}
	note.Reason = fmt.Sprintf("step %q succeeded after another run had begun it again, so it may have run twice", s.Name)
	if s.Rerun {
		note.Kind, note.Reason = record.LogLate, fmt.Sprintf("step %q answered after a rerun had begun it again", s.Name)
	}
	note.Attempt.Fence = s.Fence
	return note
}

// ResolveFlow returns the change that applies an operator's verdict to a flow that nothing
// runs. It is about the step that the flow is stuck at, unless the resolution is for the
// whole flow or there is no such step.
func ResolveFlow(f *Flow, res record.Resolution, now time.Time, sealer Sealer) (Change, error) {
	r, s := f.Record, f.unsettled()
	if err := f.checkIdle(res.Fence); err != nil {
		return Change{}, err
	}
	if res.Step != "" && (s == nil || s.Name != res.Step) {
		return Change{}, fmt.Errorf("%w: step %q is not in doubt: %s", record.ErrNotInDoubt, res.Step, r.Cause)
	}
	d := Decide(r, res.Verdict, res.By, now, sealer)
	if s == nil || res.WholeFlow || f.Input == nil {
		switch {
		case d.Outcome == record.Executed:
			return logged(f.finish(d), record.LogExecuted, r, d.Signature), nil
		case f.Input == nil:
			return logged(f.change(nil, nil), record.LogNoEffect, r, d.Signature), nil
		}
		return Change{}, fmt.Errorf("%w: a flow that has begun a step is never freed, since a retry would run its steps again: resume it, or finish it as executed", record.ErrInvalid)
	}
	next, kind, err := resolveStep(r, s, res, now, sealer)
	if err != nil {
		return Change{}, err
	}
	d.Reason = clip(fmt.Sprintf("step %q: %s", s.Name, d.Reason))
	c := logged(f.change(woken(r, now), next), kind, r, d.Signature)
	c.Log.Attempt.Fence = s.Fence // A run leaves at most one step in doubt, so this keeps the entries apart.
	return c, nil
}

func resolveStep(r *Record, s *Step, res record.Resolution, now time.Time, sealer Sealer) (*Step, record.LogKind, error) {
	reason := "settled by " + res.By
	d := DecideStep(r.ID, s.Name, record.StepVerdict{Outcome: res.Outcome, Result: res.Response.Body, Declined: res.Response.Status >= 400}, res.By, now, sealer)
	safeFrom := s.BegunAt.Add(s.MaxExecution + max(r.Listen, r.Course.Overhang))
	switch {
	case d.tooLarge():
		return nil, "", fmt.Errorf("%w: a step's result has at most %d bytes", record.ErrInvalid, record.MaxStepResult)
	case res.Outcome == record.Executed:
		return d.ended(s, reason), record.LogExecuted, nil
	case s.State.Ended():
		return nil, "", fmt.Errorf("%w: step %q has run, and needs its result", record.ErrInvalid, s.Name)
	case !res.Force && now.Before(safeFrom):
		return nil, "", fmt.Errorf("%w: step %q may still be running until %s: %w", record.ErrTooEarly, s.Name, safeFrom.Format(time.RFC3339), record.WaitOrForce)
	}
	return s.notRun(reason, now), record.LogNoEffect, nil
}

// Wake returns the change that has a flow resumed now, with its count of runs started afresh.
func Wake(f *Flow, now time.Time) (Change, error) {
	if err := f.checkIdle(0); err != nil {
		return Change{}, err
	}
	if f.Input == nil {
		return Change{}, fmt.Errorf("%w: %s", record.ErrInvalid, CauseStepsLost)
	}
	return f.change(woken(f.Record, now), nil), nil
}

// checkIdle returns why the flow is not one that nothing runs. fence, if set, is the run that
// an operator has looked into.
func (f *Flow) checkIdle(fence int64) error {
	switch r := f.Record; {
	case r == nil || r.Finished():
		return fmt.Errorf("%w: it has ended", record.ErrNotInDoubt)
	case r.Flow == "":
		return fmt.Errorf("%w: it is not a flow", record.ErrInvalid)
	case r.Owner != 0:
		return fmt.Errorf("%w: the flow is running", record.ErrNotInDoubt)
	case fence != 0 && fence != r.Fence:
		return fmt.Errorf("%w: the flow's last run is now %d, not %d", record.ErrNotInDoubt, r.Fence, fence)
	}
	return nil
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
