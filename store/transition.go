package store

import (
	"strings"
	"time"
)

// This file decides and does no I/O: each function takes an open record and
// returns the writes that move it on. Store.apply commits them only if the
// record is still the one that they were decided on.

// maxReason bounds the text of a cause, a reason or a name.
const maxReason = 1024

// change is one transition. With next nil, it frees the key.
type change struct {
	next *Record // goes to done/ if it is finished, and else to open/
	log  *LogEntry
}

// decision is a verdict ready to be stored, with who gave it and when.
type decision struct {
	outcome    Outcome
	status     int
	stored     []byte
	by, reason string
	at         time.Time
	remote     bool // from Runner.Finish
	// running tells that the attempt is only overdue, and its owner still listens.
	running bool
}

func decide(r *Record, v Verdict, by string, at time.Time, keys *Keyring) decision {
	d := decision{outcome: v.Outcome, by: clip(by), reason: clip(v.Reason), at: at}
	if v.Outcome != Executed && v.Outcome != NoEffect {
		d.outcome = Unknown
	}
	hasResponse := v.Response.Status != 0 || len(v.Response.Body) > 0
	if d.outcome == Executed || d.outcome == Unknown && hasResponse {
		d.status = v.Response.Status
		d.stored = encodeResponse(r.ID, &v.Response, v.Discard || r.discard, keys)
	}
	return d
}

func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxReason)], "\ufffd")
}

// conclude applies what an attempt says about itself.
func conclude(r *Record, d decision) change {
	var c change
	switch {
	case d.outcome == Executed:
		c = finish(r, d)
	case d.outcome == Unknown:
		return doubt(r, d)
	case r.rerun:
		// This attempt did nothing, but the one that it reran still may have.
		d.reason = "a rerun had no effect, and the attempt before it is still unknown"
		return doubt(r, d)
	}
	d.reason = "reported by the attempt itself"
	if r.State == InDoubt {
		return logged(c, LogLate, r, d)
	}
	if d.remote && d.outcome == NoEffect {
		return logged(c, LogNoEffect, r, d) // so that a repeat of the call is recognised
	}
	return c
}

// settle applies a reconciler's or operator's verdict to a dead letter.
func settle(r *Record, d decision) change {
	if d.outcome == Executed {
		return logged(finish(r, d), LogExecuted, r, d)
	}
	return logged(change{}, LogNoEffect, r, d)
}

// judgeLate decides on an attempt's success that met another record than its own
// open one. If the change has a record, that replaces the open one it met.
func judgeLate(attempt, met *Record, d decision) change {
	same := met.token == attempt.token || met.Fence == attempt.Fence
	// An attempt and its reruns share the end of their window.
	reran := (met.rerun || attempt.rerun) && met.RerunUntil.Equal(attempt.RerunUntil)
	var c change
	kind := LogConflict
	switch {
	case same && met.State == InDoubt:
		kind, d.reason = LogLate, "the attempt succeeded after its dead letter was closed"
	case same && met.Status == d.status:
		return c
	case same:
		d.reason = "the attempt ended with another status than its verdict gave"
	case reran && met.State.Ran() && met.State != finishedState(d.status):
		d.reason = "the attempt's late answer contradicts the one that another run of it stored"
	case reran:
		kind, d.reason = LogLate, "the attempt answered after another run of it had taken the key"
	default:
		d.reason = "the attempt succeeded after another had taken its key, so it may have run twice"
	}
	// Whatever became of the attempt in doubt, the key has now run. Left open, a true
	// "no effect" on that one would free it.
	if met.State == InDoubt && !met.Finished() && met.Fingerprint == attempt.Fingerprint && finishedState(d.status) == Completed {
		c = finish(attempt, d)
	}
	c.log = logged(change{}, kind, answered(attempt, d), d).log
	return c
}

// closeForGood finishes a dead letter as IN_DOUBT, so that it can be archived.
func closeForGood(r *Record, d decision) change {
	next := *r
	next.FinishedAt = d.at
	return logged(change{next: &next}, LogClosed, r, d)
}

func finish(r *Record, d decision) change {
	next := answered(r, d)
	next.State, next.FinishedAt, next.Owner, next.Listen = finishedState(d.status), d.at, 0, 0
	return change{next: next}
}

func finishedState(status int) State {
	if status >= 400 {
		return Failed
	}
	return Completed
}

func doubt(r *Record, d decision) change {
	if d.stored == nil {
		d.status, d.stored = r.Status, r.stored
	}
	next := answered(r, d)
	next.State, next.Cause = InDoubt, d.reason
	if !d.running {
		next.Listen = 0
	}
	if next.Cause == "" {
		next.Cause = "the work could not tell its outcome"
	}
	if next.DoubtedAt.IsZero() {
		next.DoubtedAt = d.at
	}
	return change{next: next}
}

// answered is a copy of r with the decision's response.
func answered(r *Record, d decision) *Record {
	next := *r
	next.Status, next.stored, next.Response, next.ResponseErr = d.status, d.stored, nil, nil
	return &next
}

func logged(c change, kind LogKind, r *Record, d decision) change {
	c.log = &LogEntry{Kind: kind, At: d.at, By: d.by, Reason: d.reason, Attempt: *r}
	if c.next != nil && len(c.next.stored)+len(r.stored) > MaxResponseBody {
		c.log.Attempt.stored = []byte{responseDiscarded} // two large responses don't fit one transaction
	}
	return c
}

// mayRerun reports whether a retry may take over the dead letter r. The whole of
// the new attempt must fit in the window, and a clock that is before the first
// attempt's can't tell whether it does.
func mayRerun(r, retry *Record) bool {
	return r.State == InDoubt && !r.Finished() && r.Fingerprint == retry.Fingerprint &&
		!retry.RerunUntil.IsZero() && !retry.StartedAt.Before(r.StartedAt) && retry.Deadline().Before(r.RerunUntil)
}

// rerun replaces the dead letter r in one step. Freeing it first would let
// another payload in, and lose the doubt if the new attempt never ran.
func rerun(r, retry *Record, by string) change {
	next := *retry
	next.rerun, next.RerunUntil = true, r.RerunUntil
	d := decision{by: by, at: retry.StartedAt, reason: "a matching retry came inside the rerun window"}
	return logged(change{next: &next}, LogRerun, r, d)
}
