package attempt

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// ErrRivalRunning means that a late success has to be reported again later.
var ErrRivalRunning = errors.New("another attempt has the key, and may yet free it")

// Reporter stores what attempts say about themselves.
type Reporter struct {
	*Ports
	claimer  *Claimer
	retryLog rate.Sometimes
}

// NewReporter returns a process's reporter.
func NewReporter(claimer *Claimer) *Reporter {
	return &Reporter{Ports: claimer.Ports, claimer: claimer, retryLog: rate.Sometimes{Interval: time.Second}}
}

// Reported is what has become of a key after a report.
type Reported struct {
	// Record is nil if the key is free.
	Record *state.Record
	// Wrote tells that Record is this report's own doing.
	Wrote bool
}

// Decide prepares an attempt's own verdict.
func (r *Reporter) Decide(attempt *state.Record, v record.Verdict) state.Decision {
	d := state.Decide(attempt, v, r.Name, r.Now(), r.Sealer)
	r.Door.NoteResponse(attempt.Tenant, len(d.Stored))
	return d
}

// Report applies an attempt's decision to whatever has become of its record. It is safe
// to repeat.
func (r *Reporter) Report(ctx context.Context, attempt *state.Record, d state.Decision) (out Reported, err error) {
	if attempt.Flow != "" {
		return r.reportFlow(ctx, attempt, nil, d)
	}
	for out.Record = attempt; !out.Wrote && err == nil; {
		move := state.Report(attempt, out.Record, d)
		if err := r.note(ctx, move.Note, out.Record); err != nil {
			return out, err
		}
		switch move.Action {
		case state.Stop:
			return out, nil
		case state.Wait:
			return out, ErrRivalRunning
		case state.Replace:
			out.Record, out.Wrote, err = r.Records.Apply(ctx, out.Record, move.Change)
		case state.Reclaim:
			t := &Try{Claim: state.LateClaim(move.Change)}
			giveUp, ok := ctx.Deadline()
			if !ok {
				giveUp = time.Now().Add(claimTimeout)
			}
			err = r.claimer.Claim(ctx, t, giveUp)
			out.Record, out.Wrote = t.Result()
		}
	}
	return out, err
}

func (r *Reporter) note(ctx context.Context, e *state.Entry, met *state.Record) error {
	if e == nil {
		return nil
	}
	added, err := r.Records.AddLog(ctx, e)
	if added && e.Kind == record.LogConflict {
		r.Observer.Conflict()
		r.Log.Error("conflict: "+e.Reason, "id", met.ID, "fence", e.Attempt.Fence, "other_fence", met.Fence)
	}
	return err
}

// Insist repeats a report until it is stored or the process stops.
func (r *Reporter) Insist(attempt *state.Record, d state.Decision) (out Reported) {
	r.persist(attempt.ID, func(ctx context.Context) error {
		reported, err := r.Report(ctx, attempt, d)
		if err == nil {
			out = reported
		}
		return err
	})
	return out
}

// Abandon frees the key of an unsettled claim whose request has had another answer, in
// case its write landed. No work was started for it.
func (r *Reporter) Abandon(t *Try) {
	mine := t.Mine()
	r.persist(mine.ID, func(ctx context.Context) error {
		if err := t.term.CutOff(ctx, t.owner.Version); err != nil {
			return err
		}
		for _, id := range mine.IDs() { // A rerun may have been written under any of them.
			found, err := r.Records.Read(ctx, id)
			if err == nil && found != nil && found.Token == mine.Token {
				_, err = r.Report(ctx, found, r.Decide(found, record.Verdict{Outcome: record.NoEffect}))
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// persist repeats a call until it succeeds or the process stops.
func (r *Reporter) persist(id record.ID, try func(context.Context) error) {
	_ = r.repeat(r.Life, try, func(err error) bool {
		r.retryLog.Do(func() { r.Log.Warn("an attempt is not stored yet; trying again", "id", id, "error", err) })
		return true
	})
}

// repeat makes a call again after each error that passes, until ctx ends or the process stops.
func (r *Reporter) repeat(ctx context.Context, try func(context.Context) error, passes func(error) bool) error {
	pauses := retry.NewPauses(25*time.Millisecond, 500*time.Millisecond)
	for {
		if err := try(ctx); err == nil || !passes(err) || r.Life.Err() != nil || !r.Sleep(ctx, pauses.NextBackOff()) {
			return err
		}
	}
}
