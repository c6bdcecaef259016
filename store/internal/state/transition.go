package state

import (
	"cmp"
	"strings"
	"time"

	"github.com/idem/idem/store/record"
)

// Change is one transition of a key. Its record and its log entry land together.
type Change struct {
	// Next is what the record becomes. Nil frees the key.
	Next *Record
	Log  *Entry
	// Flow is set for every change of a flow but a claim.
	Flow *FlowChange
}

// Signature says who decided something, when and why.
type Signature struct {
	At         time.Time
	By, Reason string
	// Authenticated is record.Resolution.Authenticated.
	Authenticated string
}

// Decision is a verdict that is ready to be stored.
type Decision struct {
	Signature
	Outcome record.Outcome
	// Status and Stored are the response. Stored is nil if there is none.
	Status int
	Stored []byte
	Labels record.Labels
	// Remote tells that the attempt gave it through the key API, and may give it again.
	Remote bool
	// Running tells that the attempt is only overdue, and that its owner still listens.
	Running bool
}

// Sealer gives a response its stored form. With discard, that keeps only a mark.
type Sealer interface {
	Seal(id record.ID, response *record.Response, discard bool) []byte
}

// Decide prepares a verdict on the attempt of r.
func Decide(r *Record, v record.Verdict, by string, at time.Time, sealer Sealer) Decision {
	d := Decision{Outcome: v.Outcome, Labels: v.Labels, Signature: Signature{At: at, By: clipName(by), Reason: clip(v.Reason)}}
	if v.Outcome != record.Executed && v.Outcome != record.NoEffect {
		d.Outcome = record.Unknown
	}
	if d.Outcome == record.Unknown {
		v.Response = excerpt(v.Response)
	}
	hasResponse := v.Response.Status != 0 || len(v.Response.Body) > 0
	if d.Outcome == record.Executed || d.Outcome == record.Unknown && hasResponse {
		d.Status, d.Stored = v.Response.Status, sealer.Seal(r.ID, &v.Response, v.Discard || r.Discard)
	}
	return d
}

// clipName also takes out NUL, which parts two names in the archive.
func clipName(name string) string { return strings.ReplaceAll(clip(name), "\x00", "\ufffd") }

// SignedBy returns a change whose log entry names the operator that was authenticated.
func (c Change) SignedBy(authenticated string) Change {
	if c.Log != nil {
		c.Log.Authenticated = clipName(authenticated)
	}
	return c
}

func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), record.MaxReason)], "\ufffd")
}

func finish(r *Record, d Decision) Change {
	next := answered(r, d)
	next.State, next.FinishedAt, next.Owner, next.Listen = finishedState(d.Status), d.At, 0, 0
	next.PendingReason, next.NoEffectFrom = "", ""
	return Change{Next: next}
}

func finishedState(status int) record.State {
	if status >= 400 {
		return record.Failed
	}
	return record.Completed
}

// doubt makes r a dead letter, or adds to one what has been learned since.
func doubt(r *Record, d Decision) Change {
	if d.Stored == nil {
		d.Status, d.Stored = r.Status, r.Stored
	}
	next := answered(r, d)
	next.State, next.Cause = record.InDoubt, cmp.Or(d.Reason, "the work could not tell its outcome")
	if !d.Running {
		next.Listen = 0
	}
	if next.DoubtedAt.IsZero() {
		next.DoubtedAt = d.At
	}
	// New labels are filed too, since the archive indexes a dead letter by its copy.
	if r.State == record.InDoubt && len(next.Labels) == len(r.Labels) {
		return Change{Next: next}
	}
	return Filed(next)
}

// answered is a copy of r with the decision's response.
func answered(r *Record, d Decision) *Record {
	next := *r
	next.Status, next.Stored, next.Response, next.ResponseErr = d.Status, d.Stored, nil, nil
	next.Labels = r.Labels.With(d.Labels)
	return &next
}

// The first byte of a stored response says what follows it.
const (
	ResponsePlain byte = iota
	ResponseSealed
	ResponseDiscarded
	// ResponseExpired is in a record that is kept for longer than its response.
	ResponseExpired
)

// logged adds to c an entry that holds r as it stood.
func logged(c Change, kind record.LogKind, r *Record, by Signature) Change {
	c.Log = &Entry{Kind: kind, Signature: by, Attempt: *r}
	if c.Next != nil && len(c.Next.Stored)+len(r.Stored) > record.MaxResponseBody {
		c.Log.Attempt.Stored = []byte{ResponseDiscarded} // Two large responses don't fit one transaction.
	}
	return c
}

// mayRerun reports whether a retry may take over the dead letter r. The whole of
// the new attempt must fit in the window, and a clock that is before the first
// attempt's can't tell whether it does.
func mayRerun(r, retry *Record) bool {
	return r.IsDeadLetter() && r.Fingerprint == retry.Fingerprint &&
		!retry.RerunUntil.IsZero() && !retry.StartedAt.Before(r.StartedAt) && retry.Deadline().Before(r.RerunUntil)
}

// rerun replaces the dead letter r in one step. Freeing it first would let
// another payload in, and lose the doubt if the new attempt never ran.
func rerun(r, retry *Record, by string) Change {
	next := *retry
	next.Rerun, next.RerunUntil, next.Labels = true, r.RerunUntil, r.Labels.With(retry.Labels)
	return logged(Change{Next: &next}, record.LogRerun, r, Signature{At: retry.StartedAt, By: by, Reason: "a matching retry came inside the rerun window"})
}
