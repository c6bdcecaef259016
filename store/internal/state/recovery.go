package state

import (
	"fmt"
	"time"

	"github.com/idem/idem/store/record"
)

// CauseOverdue is the cause of a dead letter whose work passed its deadline.
const CauseOverdue = "the work outlasted its max execution"

// Abandoned returns the change that makes a PROCESSING record a dead letter, if one is
// due. watched is how long the caller has seen the attempt running, on its own monotonic
// clock, so that another host's wrong clock can't put running work in doubt.
func Abandoned(r *Record, ownerAlive bool, watched time.Duration, now time.Time) (Change, bool) {
	switch {
	case r.Suspended():
	case !ownerAlive:
		return doubt(r, Decision{Signature: Signature{At: now, Reason: "its owner was lost"}}), true
	case watched > r.MaxExecution:
		return doubt(r, Decision{Signature: Signature{At: now, Reason: CauseOverdue}, Running: true}), true
	}
	return Change{}, false
}

// Ruling says what a reconciler's answer is worth.
type Ruling uint8

// The rulings.
const (
	// Pending means that it gave no verdict.
	Pending Ruling = iota
	// Believed means that its verdict settles the dead letter.
	Believed
	// TooEarly means that its "no effect" may only mean "not yet".
	TooEarly
	// Distrusted means that its "no effect" may be about work that it never sees.
	Distrusted
	// Unnamed means the same of a reconciler that the dead letter does not name.
	Unnamed
)

// Testimony is a reconciler's answer about a dead letter.
type Testimony struct {
	Outcome record.Outcome
	// Fences is record.Reconciler.Fences.
	Fences bool
	// Fenced is record.Verdict.Fenced, and Unnamed tells that the dead letter names no reconciler.
	Fenced, Unnamed bool
	// Waited is the time from when the doubt was first seen to when the question was put.
	// An answer describes some moment after its question, so the time that it took
	// doesn't count.
	Waited time.Duration
}

// Weigh rules on a testimony. The settings must have been read after it was given.
func Weigh(letter *Record, t Testimony, settings *Settings) Ruling {
	switch {
	case t.Outcome == record.Executed:
		return Believed
	case t.Outcome != record.NoEffect:
		return Pending
	case t.Unnamed:
		return Unnamed
	case t.Fences && settings.distrusts(letter):
		return Distrusted
	case !t.Fences && !t.Fenced && t.Waited < letter.NoEffectWait():
		return TooEarly
	}
	return Believed
}

// MayResolve returns why an operator's verdict does not fit a record. If it does fit, and
// MustFence says so, the record's reconciler has to agree before it is stored.
func MayResolve(r *Record, res record.Resolution, now time.Time) error {
	switch {
	case r.Flow == "" && (res.Step != "" || res.WholeFlow):
		return fmt.Errorf("%w: it is not a flow", record.ErrInvalid)
	case r.State != record.InDoubt:
		return fmt.Errorf("%w: it is %s", record.ErrNotInDoubt, r.State)
	case r.Finished():
		return fmt.Errorf("%w: it was closed for good", record.ErrNotInDoubt)
	case res.Fence != 0 && res.Fence != r.Fence:
		return fmt.Errorf("%w: the dead letter is now attempt %d, not %d", record.ErrNotInDoubt, r.Fence, res.Fence)
	case res.Outcome != record.NoEffect || res.Force || res.Fenced:
		return nil
	}
	// A person is trusted to have looked once the work is over. A reconciler is held to
	// the waiting rule.
	asked, safeFrom := now, r.Deadline()
	if !res.AskedAt.IsZero() {
		asked, safeFrom = res.AskedAt, r.DoubtedAt.Add(r.NoEffectWait())
	} else if !r.Fenced {
		safeFrom = safeFrom.Add(r.Listen)
	}
	if asked.Before(safeFrom) {
		return fmt.Errorf("%w: the attempt may still be running until %s: %w", record.ErrTooEarly, safeFrom.Format(time.RFC3339), record.WaitOrForce)
	}
	return nil
}

// MustFence reports whether an operator's verdict has to go through the dead letter's
// reconciler, which stops the attempt from taking effect after its key is freed.
func MustFence(letter *Record, outcome record.Outcome) bool {
	return letter.Fenced && outcome == record.NoEffect
}

// Settle returns the change that applies a verdict on the dead letter of one attempt. now
// is what etcd has for its key. There is no change if that is anything but this attempt's
// dead letter, so a verdict never reaches a later attempt. The outcome Unknown closes it: it
// is then IN_DOUBT for good, and can leave etcd.
func Settle(attempt Attempt, now *Record, d Decision) (Change, bool) {
	switch {
	case now == nil || now.Attempt() != attempt || !now.IsDeadLetter() || now.Flow != "":
		return Change{}, false
	case d.Outcome == record.Unknown:
		closed := *now
		closed.FinishedAt = d.At
		return logged(Change{Next: &closed}, record.LogClosed, now, d.Signature), true
	case d.Outcome == record.Executed:
		return logged(finish(now, d), record.LogExecuted, now, d.Signature), true
	}
	return logged(Change{}, record.LogNoEffect, now, d.Signature), true
}
