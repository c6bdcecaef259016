package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/record"
)

// A flow is a record whose work is a series of steps, which are stored beside it. Each
// attempt at it is a run. The run whose token and owner the record has is its holder.
//
// An unfinished flow with no holder is suspended, or a dead letter. Either is taken over by
// the next claim, and a suspended one also by a resumer once it is due.

// The pauses before a suspended flow is resumed, and how many runs in a row may end without
// one more result. Together they last about 40 minutes.
const (
	firstResumePause = 250 * time.Millisecond
	maxResumePause   = 5 * time.Minute
	maxStalls        = 18
)

// stepOverhead is roughly what etcd takes for a step, besides its result and reason.
const stepOverhead = 300

// CauseStepsLost is the cause of a flow whose record has outlived its steps.
const CauseStepsLost = "its steps were lost with etcd's data, so any of them may have run"

// Course is what a flow's record remembers of its runs.
type Course struct {
	// Runs counts them. Results is how many steps had ended when the last one did, and
	// Stalls how many in a row have added none.
	Runs, Results, Stalls int
	// Overhang is how long an earlier run that passed its deadline is still listened to.
	Overhang time.Duration
	// Helpless tells that no run can get further, so only a verdict or a late result can.
	Helpless bool
	// Bytes is about what its input and steps took when it last became a dead letter.
	Bytes int
}

// Flow is a flow's record and steps, as they were read.
type Flow struct {
	// Record is nil if etcd has none. If it is finished, the rest is empty.
	Record *Record
	// Steps are in the order of their first beginnings. Like records, they are never changed in place.
	Steps []*Step
	// Input is nil if it was lost, and with it perhaps some steps. InputErr says why it can't be read.
	Input    []byte
	InputErr error
	// At is the version as of which the steps were read.
	At Version
}

// FlowChange is the part of a Change that is about a flow's steps. They are deleted when
// the record is finished or freed.
type FlowChange struct {
	// Since is Flow.At. The change lands only if no step has been written after it.
	Since Version
	// Step, if set, is written. With StepOnly the record is compared and left as it is, so
	// that duplicates which wait on it sleep on.
	Step     *Step
	StepOnly bool
	// Alone tells that whoever writes Step has written all the others, one after another. Only Step is
	// then compared with Since, which spares etcd loading every earlier result for each write.
	Alone bool
	// Resumed tells that the flow has had more than one run.
	Resumed bool
}

// Resumable reports whether r is an unfinished flow that a new run may take over.
func (r *Record) Resumable() bool {
	return r.Flow != "" && !r.Finished() && r.Owner == 0 && !r.Course.Helpless
}

// Due reports whether r is a flow that a resumer should take over now.
func (r *Record) Due(now time.Time) bool { return r.Suspended() && !r.pausing(now) }

// pausing reports whether the flow's pause is still going on. One that would last longer than
// it should was dated by a wrong clock.
func (r *Record) pausing(now time.Time) bool {
	return r.ResumeAt.After(now) && r.ResumeAt.Sub(now) <= pauseAfter(r.Course.Stalls)
}

func pauseAfter(stalls int) time.Duration {
	if stalls == 0 {
		return 0
	}
	return min(firstResumePause<<min(stalls-1, 16), maxResumePause)
}

// HeldBy reports whether the run with this token holds the flow r. r may be nil.
func (r *Record) HeldBy(token Token) bool {
	return r != nil && r.State == record.Processing && r.Owner != 0 && r.Token.Equal(token)
}

// InFirstRun reports whether the run with this token holds the flow r, and no other has. No late
// verdict can then change a step.
func (r *Record) InFirstRun(token Token) bool { return r.HeldBy(token) && r.Course.Runs == 1 }

func mayResume(r, retry *Record) bool {
	return r.Resumable() && r.Flow == retry.Flow && r.Fingerprint == retry.Fingerprint
}

// resume hands the flow r to a new run.
func resume(r, retry *Record) Change {
	next := *retry
	next.Scoping, next.Unknown, next.ResumeAt, next.Input = r.Scoping, r.Unknown, r.ResumeAt, nil
	next.Course, next.Labels = r.Course, r.Labels.With(retry.Labels)
	next.Course.Runs, next.Course.Overhang = r.Course.Runs+1, max(r.Course.Overhang, r.Listen)
	return Change{Next: &next}
}

// change returns a change of the flow that lands only on the steps as they were read.
func (f *Flow) change(next *Record, step *Step) Change {
	return Change{Next: next, Flow: &FlowChange{Since: f.At, Step: step, StepOnly: next == f.Record, Resumed: f.Record.Course.Runs > 1}}
}

// After returns the flow once a change has landed at a version. now is its record then.
func (f *Flow) After(c Change, now *Record, at Version) *Flow {
	next := *f
	next.Record, next.At = now, at
	if step := c.Flow.Step; step != nil {
		if i := slices.IndexFunc(f.Steps, func(s *Step) bool { return s.Name == step.Name }); i >= 0 {
			next.Steps = slices.Clone(f.Steps)
			next.Steps[i] = step
		} else {
			next.Steps = append(slices.Clip(f.Steps), step)
		}
	}
	return &next
}

func (f *Flow) find(is func(*Step) bool) *Step {
	if i := slices.IndexFunc(f.Steps, is); i >= 0 {
		return f.Steps[i]
	}
	return nil
}

func (f *Flow) step(name string) *Step { return f.find(func(s *Step) bool { return s.Name == name }) }

// unsettled returns the step that keeps the flow from going on, or nil. It is one that has
// no result though it was begun, or whose result was not kept.
func (f *Flow) unsettled() *Step {
	return f.find(func(s *Step) bool { return s.State == record.StepBegun || s.lacksResult() })
}

// Summary is what a record shows of the steps.
func (f *Flow) Summary() (steps []record.Step) {
	if f.Input == nil {
		return f.Record.Steps // The finish has put them there, or a reopen has, from the log.
	}
	steps = slices.Grow(steps, len(f.Steps))
	for _, s := range f.Steps {
		steps = append(steps, s.Step)
	}
	return steps
}

// sumUp gives a record what has to outlive the steps.
func (f *Flow) sumUp(r *Record) { r.Steps, r.Overtaken = f.Summary(), f.overtaken() }

// Shown returns the record, with its steps and where it has stopped.
func (f *Flow) Shown() Record {
	r := *f.Record
	if r.Flow == "" || r.Finished() {
		return r
	}
	if r.Steps, r.StepsLost = f.Summary(), f.Input == nil; r.StepsLost {
		r.Cause = CauseStepsLost
	} else if s := f.unsettled(); s != nil && r.Owner == 0 {
		r.StuckAt = s.Name
	}
	return r
}

// Rebuilt returns the copy of a dead letter as it goes back into etcd. A flow's steps don't.
func Rebuilt(letter *Record) *Record {
	next := *letter
	if next.Flow != "" {
		next.Cause, next.Course.Helpless, next.Course.Bytes = CauseStepsLost, true, 0
	}
	return &next
}

// ReportFlow returns the change that ends a run, if that run still holds the flow. Only a
// run that has a result for every step finishes it, whatever it says of itself.
func ReportFlow(f *Flow, token Token, d Decision) (Change, bool) {
	if !f.Record.HeldBy(token) {
		return Change{}, false
	}
	if d.Outcome != record.Executed || f.Input == nil {
		return Suspend(f, d), true
	}
	if blocker, skipped := f.blocker(""); skipped {
		return f.park(f.Record, renamed(blocker), false, d.At), true
	} else if blocker != nil {
		d.Reason = ""
		return Suspend(f, d), true
	}
	return f.finish(d), true
}

func (f *Flow) finish(d Decision) Change {
	next := finish(f.Record, d).Next
	next.Cause, next.ResumeAt, next.Course = "", time.Time{}, Course{}
	f.sumUp(next)
	return f.change(next, nil)
}

// Suspend returns the change for a flow whose holder has stopped, or has been lost. If no
// step was begun it had no effect, and its key is freed.
func Suspend(f *Flow, d Decision) Change {
	switch {
	case f.Input == nil:
		return f.park(f.Record, CauseStepsLost, true, d.At)
	case len(f.Steps) == 0 && d.Remote:
		// The entry is how a repeat of the call is recognised once the record is gone.
		return logged(f.change(nil, nil), record.LogNoEffect, f.Record, d.Signature)
	case len(f.Steps) == 0:
		return f.change(nil, nil)
	}
	next := *f.Record
	if next.Owner, next.Cause = 0, f.describe(d.Reason); !d.Running {
		next.Listen = 0
	}
	next.Course, next.ResumeAt = f.schedule(d.At)
	next.Labels = next.Labels.With(d.Labels)
	switch stuck := f.unsettled(); {
	case stuck != nil && stuck.needsOperator(d.At):
		return f.park(&next, next.Cause, true, d.At)
	case next.Course.Stalls >= maxStalls && !f.waits(d.At):
		return f.park(&next, stalled(next.Cause), false, d.At)
	}
	return f.change(&next, nil)
}

func stalled(cause string) string {
	return clip(fmt.Sprintf("%d runs got no further: %s", maxStalls, cause))
}

// waits reports whether the run that ends now was held up only by the waiting rule. One that
// began the step itself was not, or a provider that always times out would be called for ever.
func (f *Flow) waits(now time.Time) bool {
	s := f.unsettled()
	return s != nil && s.Fence != f.Record.Fence && s.WaitUntil.After(now)
}

// schedule counts the run that ends now, and says when the next is due.
func (f *Flow) schedule(now time.Time) (Course, time.Time) {
	r := f.Record
	course := r.Course
	course.Results = 0
	for _, s := range f.Steps {
		if s.State.Ended() {
			course.Results++
		}
	}
	switch {
	case course.Results > r.Course.Results:
		course.Stalls = 0
	case r.StartedAt.Before(r.ResumeAt):
		// A caller's retry came early. Eager callers must not use up the runs of an outage.
		if r.pausing(now) {
			return course, r.ResumeAt
		}
	default:
		course.Stalls++
	}
	due := now.Add(pauseAfter(course.Stalls))
	if f.waits(now) && f.unsettled().WaitUntil.Before(due) {
		due = f.unsettled().WaitUntil
	}
	return course, due
}

// describe says where the flow stopped, and why.
func (f *Flow) describe(reason string) string {
	s := cmp.Or(f.unsettled(), f.find(func(s *Step) bool { return s.halts(f.Record) }))
	switch {
	case s == nil:
		return clip(fmt.Sprintf("it stopped after step %q: %s", f.Steps[len(f.Steps)-1].Name, cmp.Or(reason, "its run ended")))
	case s.lacksResult():
		return fmt.Sprintf("step %q ran, and its result was not kept: a result has at most %d bytes", s.Name, record.MaxStepResult)
	case s.State == record.StepBegun:
		return clip(fmt.Sprintf("step %q is in doubt: %s", s.Name, cmp.Or(s.Reason, reason, "its run ended")))
	}
	return clip(fmt.Sprintf("step %q did not run: %s", s.Name, cmp.Or(s.Reason, "it said not now")))
}

// park makes the flow a dead letter, starting from the record r. Its copy in the log lists the
// steps, since that is all that is left of them if etcd is lost.
func (f *Flow) park(r *Record, cause string, helpless bool, now time.Time) Change {
	next := doubt(r, Decision{Signature: Signature{At: now, Reason: clip(cause)}, Running: r.Owner == 0}).Next
	next.Owner, next.ResumeAt, next.Course.Helpless = 0, time.Time{}, helpless
	next.Course.Bytes = len(f.Input)
	for _, s := range f.Steps {
		next.Course.Bytes += stepOverhead + len(s.Stored) + len(s.Reason)
	}
	c := f.change(next, nil)
	c.Log = Filed(next).Log
	f.sumUp(&c.Log.Attempt)
	return c
}

// woken returns the record of a flow that has no holder, as one that is due now.
func woken(r *Record, now time.Time) *Record {
	next := *r
	next.State, next.DoubtedAt, next.ResumeAt, next.Cause = record.Processing, time.Time{}, now, "it waits to be resumed"
	next.Course.Stalls, next.Course.Helpless = 0, false
	return &next
}

// AbandonFlow returns the change for a flow whose run Abandoned has found to be over. marked
// is the record that Abandoned gave. There is no change if that run no longer holds the flow.
func AbandonFlow(f *Flow, marked *Record) (Change, bool) {
	if !f.Record.HeldBy(marked.Token) || f.Record.Fence != marked.Fence {
		return Change{}, false
	}
	return Suspend(f, Decision{Signature: Signature{At: marked.DoubtedAt, Reason: marked.Cause}, Running: marked.Listen > 0}), true
}
