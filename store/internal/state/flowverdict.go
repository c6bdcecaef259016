package state

import (
	"cmp"
	"fmt"
	"time"

	"github.com/idem/idem/store/record"
)

// ResolveFlow returns the change that applies an operator's verdict to a flow that nothing
// runs. It is about the step that the flow is stuck at, and about the whole flow only if it
// says so. Otherwise a verdict on a step that was given twice, or after the steps were lost,
// would finish or free the flow.
func ResolveFlow(f *Flow, res record.Resolution, now time.Time, sealer Sealer) (Change, error) {
	if err := f.checkIdle(res.Fence); err != nil {
		return Change{}, err
	}
	r, s := f.Record, cmp.Or(f.unsettled(), f.correctable(res))
	switch {
	case !res.AskedAt.IsZero():
		return Change{}, fmt.Errorf("%w: a reconciler is asked about a flow's id, under which no provider has its steps", record.ErrInvalid)
	case res.Step != "" && res.WholeFlow:
		return Change{}, fmt.Errorf("%w: a verdict is on a step or on the whole flow, not on both", record.ErrInvalid)
	case res.Step != "" && (s == nil || s.Name != res.Step):
		return Change{}, fmt.Errorf("%w: step %q is not in doubt: %s", record.ErrNotInDoubt, res.Step, r.Cause)
	case res.WholeFlow:
		return resolveWhole(f, res, now, sealer)
	case f.Input == nil:
		return Change{}, fmt.Errorf("%w: %s: %w", record.ErrInvalid, CauseStepsLost, record.JudgeWholeFlow)
	case res.Outcome == record.Unknown:
		return Change{}, fmt.Errorf("%w: a step can't be closed by itself: %w", record.ErrInvalid, record.ResumeOrWholeFlow)
	case s == nil && res.Outcome == record.NoEffect:
		return Change{}, errNeverFreed
	case s == nil:
		return Change{}, fmt.Errorf("%w: the flow has no step in doubt (%s): %w", record.ErrNotInDoubt, r.Cause, record.ResumeOrWholeFlow)
	}
	next, kind, err := resolveStep(r, s, res, now, sealer)
	if err != nil {
		return Change{}, err
	}
	c := logged(f.change(woken(r, now), next), kind, r, Signature{At: now, By: clipName(res.By), Reason: clip(fmt.Sprintf("step %q: %s", s.Name, res.Reason))})
	c.Log.Attempt.Fence = s.Fence // A run leaves at most one step in doubt, so this keeps the entries apart.
	if s.State.Ended() {
		c.Log.Attempt.Fence = r.Fence // The verdict that this one corrects keeps its entry.
	}
	return c, nil
}

var errNeverFreed = fmt.Errorf("%w: a flow that has begun a step is never freed, since a retry would run its steps again: resume it, or finish it as executed", record.ErrInvalid)

// correctable returns the step whose result a resolution replaces, or nil. A result that the
// flow can't read would stop it for good. No later step may have acted on it.
func (f *Flow) correctable(res record.Resolution) *Step {
	if len(f.Steps) == 0 || !res.Force || res.Outcome != record.Executed {
		return nil
	}
	if last := f.Steps[len(f.Steps)-1]; last.Name == res.Step && last.State.Ended() {
		return last
	}
	return nil
}

func resolveWhole(f *Flow, res record.Resolution, now time.Time, sealer Sealer) (Change, error) {
	r := f.Record
	d := Decide(r, res.Verdict, res.By, now, sealer)
	switch {
	case d.Outcome == record.Executed:
		return logged(f.finish(d), record.LogExecuted, r, d.Signature), nil
	case d.Outcome == record.Unknown && !r.IsDeadLetter():
		return Change{}, fmt.Errorf("%w: the flow waits to be resumed", record.ErrNotInDoubt)
	case d.Outcome == record.Unknown:
		closed := *r
		closed.FinishedAt = now
		f.sumUp(&closed)
		return logged(f.change(&closed, nil), record.LogClosed, r, d.Signature), nil
	case f.Input != nil:
		return Change{}, errNeverFreed
	}
	if safeFrom := r.Deadline().Add(max(r.Listen, r.Course.Overhang)); !res.Force && now.Before(safeFrom) {
		return Change{}, fmt.Errorf("%w: a step may still be running until %s: %w", record.ErrTooEarly, safeFrom.Format(time.RFC3339), record.WaitOrForce)
	}
	return logged(f.change(nil, nil), record.LogNoEffect, r, d.Signature), nil
}

func resolveStep(r *Record, s *Step, res record.Resolution, now time.Time, sealer Sealer) (*Step, record.LogKind, error) {
	reason := clip("settled by " + cmp.Or(res.Authenticated, res.By))
	d := DecideStep(r.ID, s.Name, record.StepVerdict{Outcome: res.Outcome, Result: res.Response.Body, Declined: res.Response.Status >= 400}, res.By, now, sealer)
	safeFrom := s.BegunAt.Add(s.MaxExecution + max(r.Listen, r.Course.Overhang))
	switch {
	case d.tooLarge():
		return nil, "", fmt.Errorf("%w: a step's result has at most %d bytes", record.ErrInvalid, record.MaxStepResult)
	case res.Outcome == record.Executed:
		return d.ended(s, reason), record.LogStepExecuted, nil
	case s.State.Ended():
		return nil, "", fmt.Errorf("%w: step %q has run, and needs its result", record.ErrInvalid, s.Name)
	case !res.Force && now.Before(safeFrom):
		return nil, "", fmt.Errorf("%w: step %q may still be running until %s: %w", record.ErrTooEarly, s.Name, safeFrom.Format(time.RFC3339), record.WaitOrForce)
	}
	return s.notRun(reason, now), record.LogStepNoEffect, nil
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
