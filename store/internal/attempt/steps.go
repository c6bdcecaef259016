package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Flows is the part of the tier that has flows' steps.
type Flows interface {
	ReadFlow(ctx context.Context, id record.ID) (*state.Flow, error)
	// ApplyFlow returns the flow as it now is, and whether that is this change's doing.
	ApplyFlow(ctx context.Context, f *state.Flow, c state.Change) (now *state.Flow, applied bool, err error)
}

// Timers measure the waiting rule's time for a step, in a way that any process can read.
type Timers interface {
	Start(ctx context.Context, d time.Duration) (id int64, err error)
	RanOut(ctx context.Context, id int64) (bool, error)
}

// Steps begins and ends the steps of one run. Each call is safe to repeat. It is not safe
// for concurrent use, but any number of them may serve one run.
type Steps struct {
	reporter *Reporter
	id       record.ID
	token    state.Token
	// fence is the run's if it is in this process, and otherwise 0. begun is the latest step that
	// it was told to run.
	fence int64
	begun string
	// known is the flow as it was last read or written, or nil. It saves a read, since a
	// change that is decided on it lands only if it is still current.
	known *state.Flow
}

// Steps returns the steps of the run that has a token.
func (r *Reporter) Steps(id record.ID, token state.Token) *Steps {
	return &Steps{reporter: r, id: id, token: token}
}

// Input returns the flow's input, if the run holds it.
func (s *Steps) Input(ctx context.Context) ([]byte, error) {
	if s.known == nil {
		f, err := s.reporter.Flows.ReadFlow(ctx, s.id)
		if err != nil {
			return nil, state.Unavailable(err)
		}
		s.known = f
	}
	switch f := s.known; {
	case !f.Record.HeldBy(s.token):
		return nil, record.ErrClaimLost
	case f.Input == nil:
		return nil, fmt.Errorf("%w: %s", record.ErrFlowStopped, state.CauseStepsLost)
	}
	return s.known.Input, state.Unavailable(s.known.InputErr)
}

// Begin says what to do about a step, and begins it if that is to run it.
func (s *Steps) Begin(ctx context.Context, req record.StepRequest) (record.StepAnswer, error) {
	answer, err := s.move(ctx, func(f *state.Flow) state.StepMove { return state.BeginStep(f, s.token, req, s.reporter.Now()) })
	if answer.Run {
		s.begun = req.Name
	}
	if err != nil || !answer.InDoubt {
		return answer, err
	}
	if timer, ticket := s.known.Timer(req.Name); timer != 0 {
		ranOut, err := s.reporter.Timers.RanOut(ctx, timer)
		if ranOut {
			answer.Ticket = ticket
		}
		return answer, state.Unavailable(err)
	}
	return answer, nil
}

// End stores a verdict on a step.
func (s *Steps) End(ctx context.Context, name string, v record.StepVerdict) error {
	r := s.reporter
	d := state.DecideStep(s.id, name, v, r.Name, r.Now(), r.Sealer)
	if d.Local = s.fence != 0; s.begun == name {
		d.Began = s.fence
	}
	_, err := s.move(ctx, func(f *state.Flow) state.StepMove { return state.EndStep(f, s.token, d) })
	if errors.Is(err, record.ErrClaimLost) && s.known != nil && s.known.Record == nil && d.MayConflict() {
		return cmp.Or(state.Unavailable(s.noteInArchived(ctx, d)), err)
	}
	return err
}

// noteInArchived logs a result that comes after its flow has left etcd, if it may be a second one.
// A failure of the archive is not returned, since the run probably has nothing to store.
func (s *Steps) noteInArchived(ctx context.Context, d state.StepDecision) error {
	r := s.reporter
	seen, err := r.Archive.LookUp(ctx, s.id, state.Need{Primary: true})
	if err != nil {
		r.Log.Error("a step succeeded after its flow had ended, and idem cannot check whether it ran twice", "id", s.id, "step", d.Name, "error", err)
		return nil
	}
	return r.note(ctx, state.LateNote(&state.Flow{Record: seen.Record}, s.token, d), seen.Record)
}

// move carries out a decision. A failure to reach the store is record.ErrUnavailable.
func (s *Steps) move(ctx context.Context, decide func(*state.Flow) state.StepMove) (record.StepAnswer, error) {
	r := s.reporter
	for fresh := false; ; fresh = true {
		var move state.StepMove
		if s.known != nil {
			move = decide(s.known)
		}
		var done bool
		var err error
		switch {
		case move.Change.Flow != nil:
			done, err = s.write(ctx, move)
		case fresh:
			done, err = true, r.note(ctx, move.Note, s.known.Record)
		default:
			// Without a write, nothing would show that what is known is out of date.
			s.known, err = r.Flows.ReadFlow(ctx, s.id)
		}
		if err != nil {
			s.known = nil
			return record.StepAnswer{}, state.Unavailable(err)
		}
		if done {
			return move.Answer, move.Err
		}
	}
}

func (s *Steps) write(ctx context.Context, move state.StepMove) (applied bool, err error) {
	if move.Timer > 0 {
		if move.Change.Flow.Step.Timer, err = s.reporter.Timers.Start(ctx, move.Timer); err != nil {
			return false, err
		}
	}
	// The key API's calls for one run may come at once, and through any process.
	move.Change.Flow.Alone = s.fence != 0 && s.known.Record.InFirstRun(s.token)
	s.known, applied, err = s.reporter.Flows.ApplyFlow(ctx, s.known, move.Change)
	return applied, err
}

// reportFlow is Report for a run of a flow. A run that has lost its flow stores nothing: its
// effects are in its steps, and the next run gives the answer. f is the flow as the run last saw
// it, or nil. A change that is decided on it lands only if it is still current.
func (r *Reporter) reportFlow(ctx context.Context, attempt *state.Record, f *state.Flow, d state.Decision) (_ Reported, err error) {
	if f == nil || !f.Record.HeldBy(attempt.Token) {
		f, err = r.Flows.ReadFlow(ctx, attempt.ID)
	}
	for wrote := false; err == nil; {
		change, ok := state.ReportFlow(f, attempt.Token, d)
		if !ok {
			if wrote && f.Record != nil && f.Record.IsDeadLetter() {
				r.Log.Warn("dead letter", "id", attempt.ID, "fence", attempt.Fence, "flow", attempt.Flow, "cause", f.Record.Cause)
			}
			return Reported{Record: f.Record, Wrote: wrote}, nil
		}
		f, wrote, err = r.Flows.ApplyFlow(ctx, f, change)
	}
	return Reported{}, err
}
