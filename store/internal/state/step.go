package state

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/idem/idem/store/record"
)

// timerMargin covers the delay with which a timer is seen to have run out.
const timerMargin = 1500 * time.Millisecond

// Step is a step with the parts that only the store uses.
type Step struct {
	record.Step
	// Place orders the steps. Beginnings counts this one's, and Token is the latest one's run.
	Place, Beginnings int
	Token             Token
	// Overtaken are the other runs that began it, earliest first.
	Overtaken []Beginner
	// Unknown tells that the step's own work could not say how it ended.
	Unknown bool
	// Halting tells that its own work said "not now", which ends that run.
	Halting bool
	// Echoing tells that the token of the latest beginning may have spoken of an earlier one.
	// In the key API, a delayed copy of such a call looks like the step's own verdict.
	Echoing bool
	// Reached is the fence of the latest run that has come to the step.
	Reached int64

	MaxExecution time.Duration
	RerunUntil   time.Time
	NoLookup     bool
	// Timer measures the waiting rule's time for a step in doubt, on no process's wall clock.
	// WaitUntil is about when it runs out.
	Timer     int64
	WaitUntil time.Time

	// Stored is the result as it is stored. Result and ResultErr are what it opens to.
	Stored, Result []byte
	ResultErr      error
	// Later has the stored fields that only a later idem knows.
	Later []byte
}

// running reports whether the flow's holder has begun the step, and said nothing since.
func (s *Step) running(holder *Record) bool {
	return s.State == record.StepBegun && !s.Unknown && s.Fence == holder.Fence
}

func (s *Step) halts(holder *Record) bool { return s.Halting && s.Fence == holder.Fence }

func (s *Step) lacksResult() bool { return errors.Is(s.ResultErr, record.ErrResponseNotKept) }

// mayRerun holds if all of a new beginning fits in the window. A clock that is before the
// latest beginning can't tell.
func (s *Step) mayRerun(now time.Time, maxExecution time.Duration) bool {
	return !now.Before(s.BegunAt) && now.Add(maxExecution).Before(s.RerunUntil)
}

func (s *Step) needsOperator(now time.Time) bool {
	return s.lacksResult() || s.NoLookup && !now.Add(s.MaxExecution).Before(s.RerunUntil)
}

// Ticket shows that its bearer saw the timer of this very beginning run out.
func (s *Step) Ticket() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %d %d %s", s.Token, s.Beginnings, s.Timer, s.Name))
	return hex.EncodeToString(sum[:16])
}

func (s *Step) notRun(reason string, now time.Time) *Step {
	next := *s
	next.State, next.EndedAt, next.Reason = record.StepNotRun, now, clip(reason)
	next.Unknown, next.Timer, next.WaitUntil, next.RerunUntil = false, 0, time.Time{}, time.Time{}
	return &next
}

// CheckName returns why a flow or a step can't have a name.
func CheckName(name string) error {
	if name == "" || len(name) > record.MaxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w: the name of a flow or a step has 1 to %d bytes of UTF-8 and no control character", record.ErrInvalid, record.MaxName)
	}
	return nil
}

// StepMove is what a call about a step comes to. Its answer holds once its change has landed.
type StepMove struct {
	// Change has no Flow if there is nothing to write.
	Change Change
	// Timer, if set, is the length of one to start. Its id goes in the change's step.
	Timer time.Duration
	// Note, if set, is added to the log.
	Note   *Entry
	Answer record.StepAnswer
	Err    error
}

// blocker returns the step that keeps the holder from beginning the one with a name, or with
// no name, from finishing. It is nil if there is none. skipped tells that the holder has not
// come to it. It may then have been renamed in a deploy, and under its new name it would run twice.
func (f *Flow) blocker(name string) (s *Step, skipped bool) {
	holder := f.Record
	if s = f.find(func(s *Step) bool {
		// A delayed copy of a claim makes a new run of a caller that knows nothing of it.
		met := s.Reached == holder.Fence || s.Halting && s.Token.Equal(holder.Token)
		return s.halts(holder) || s.Name != name && met && (s.State == record.StepBegun || s.Halting || s.lacksResult())
	}); s != nil {
		return s, false
	}
	s = f.find(func(s *Step) bool { return s.Name != name && s.Reached != holder.Fence && s.State != record.StepNotRun })
	return s, s != nil
}

func renamed(s *Step) string {
	return fmt.Sprintf("a run went on without coming to the stored step %q, which may have been renamed or removed", s.Name)
}

// refuse is the move that ends the run, and makes its flow a dead letter.
func (f *Flow) refuse(cause string, helpless bool, now time.Time) StepMove {
	return StepMove{Change: f.park(f.Record, cause, helpless, now), Err: fmt.Errorf("%w: %s", record.ErrFlowStopped, cause)}
}

// BeginStep decides what the run with a token is to do about a step. It is safe to repeat.
func BeginStep(f *Flow, token Token, req record.StepRequest, now time.Time) StepMove {
	switch err := CheckName(req.Name); {
	case err != nil:
		return StepMove{Err: err}
	case req.MaxExecution < 0 || req.RerunWindow < 0:
		return StepMove{Err: fmt.Errorf("%w: a step's MaxExecution and RerunWindow can't be negative", record.ErrInvalid)}
	case !f.Record.HeldBy(token):
		return StepMove{Err: record.ErrClaimLost}
	case f.Record.Flow == "":
		return StepMove{Err: fmt.Errorf("%w: only a claim that names a flow has steps", record.ErrInvalid)}
	case f.Input == nil:
		return f.refuse(CauseStepsLost, true, now)
	}
	if req.MaxExecution == 0 || req.MaxExecution > f.Record.MaxExecution {
		req.MaxExecution = f.Record.MaxExecution
	}
	var move StepMove
	switch s := f.step(req.Name); {
	case s == nil || s.State == record.StepNotRun:
		move = f.begin(s, req, now)
	case s.State.Ended():
		move = f.pass(s, now)
	case s.running(f.Record):
		// This is a repeat, and the work's time counts from it.
		next := *s
		next.BegunAt, next.MaxExecution = now, max(s.MaxExecution, req.MaxExecution)
		move = StepMove{Change: f.change(f.Record, &next), Answer: record.StepAnswer{Run: true, Rerun: s.Rerun, MaxExecution: req.MaxExecution}}
	case req.RerunWindow > 0 && s.Fence < f.Record.Fence && s.mayRerun(now, req.MaxExecution):
		move = f.begin(s, req, now)
	default:
		move = f.meetDoubt(s, req, now)
	}
	move.Answer.ID = record.StepID(f.Record.ID, req.Name)
	return move
}

// begin begins a step, which is stored as s or is new.
func (f *Flow) begin(s *Step, req record.StepRequest, now time.Time) StepMove {
	switch blocker, skipped := f.blocker(req.Name); {
	case skipped:
		return f.refuse(renamed(blocker), false, now)
	case blocker != nil:
		return StepMove{Err: fmt.Errorf("%w: step %q has no result", record.ErrFlowStopped, blocker.Name)}
	case s == nil && len(f.Steps) == record.MaxSteps:
		return f.refuse(fmt.Sprintf("a flow has at most %d steps, and %q would be one more", record.MaxSteps, req.Name), false, now)
	case s == nil:
		s = &Step{Place: len(f.Steps)}
	}
	holder := f.Record
	next := &Step{
		Step:  record.Step{Name: req.Name, State: record.StepBegun, Fence: holder.Fence, BegunAt: now, Rerun: s.State == record.StepBegun},
		Place: s.Place, Beginnings: s.Beginnings + 1, Token: holder.Token, Overtaken: s.overtakenBy(holder.Token), Reached: holder.Fence, Later: s.Later,
		MaxExecution: req.MaxExecution, NoLookup: req.NoLookup, Echoing: s.Reached == holder.Fence || s.Token.Equal(holder.Token),
	}
	if next.Rerun {
		// The earlier beginning may still be running, and the waiting rule has to cover it too.
		next.RerunUntil, next.MaxExecution = s.RerunUntil, max(s.MaxExecution, req.MaxExecution)
	} else if req.RerunWindow > 0 {
		next.RerunUntil = now.Add(req.RerunWindow)
	}
	return StepMove{Change: f.change(holder, next), Answer: record.StepAnswer{Run: true, Rerun: next.Rerun, MaxExecution: req.MaxExecution}}
}

// pass gives the holder a step's result, and notes that it has come to that step.
func (f *Flow) pass(s *Step, now time.Time) StepMove {
	switch {
	case s.lacksResult():
		return f.refuse(f.describe(""), true, now)
	case s.ResultErr != nil:
		return StepMove{Err: Unavailable(s.ResultErr)}
	}
	move := StepMove{Answer: record.StepAnswer{Result: s.Result, Declined: s.State == record.StepDeclined}}
	if next := *s; s.Reached != f.Record.Fence {
		next.Reached = f.Record.Fence
		move.Change = f.change(f.Record, &next)
	}
	return move
}

// meetDoubt tells the holder that a step is in doubt, and starts the waiting rule's time.
// The step's work began before this, so it is over when that time is.
func (f *Flow) meetDoubt(s *Step, req record.StepRequest, now time.Time) StepMove {
	move := StepMove{Answer: record.StepAnswer{InDoubt: true, Fence: s.Fence}}
	next := *s
	next.Reached, next.NoLookup = f.Record.Fence, req.NoLookup
	if req.RerunWindow == 0 {
		next.RerunUntil = time.Time{}
	}
	if s.Timer == 0 && !req.NoLookup {
		wait := record.Record{MaxExecution: s.MaxExecution, Listen: f.Record.Course.Overhang}
		move.Timer = wait.NoEffectWait()
		next.WaitUntil = now.Add(move.Timer + timerMargin)
	}
	if move.Timer > 0 || s.Reached != next.Reached {
		move.Change = f.change(f.Record, &next)
	}
	return move
}

// Timer returns the id of the timer that a step in doubt waits for, or 0, and the ticket
// for when that has run out.
func (f *Flow) Timer(name string) (id int64, ticket string) {
	s := f.step(name)
	return s.Timer, s.Ticket()
}
