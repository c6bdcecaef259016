package record

import "time"

// Record is what the store knows of one key. Records that the store returns may
// be shared between callers and must not be changed.
type Record struct {
	ID          ID
	State       State
	Fingerprint Fingerprint
	// Fence numbers the attempt. A later attempt at the same key has a higher one.
	Fence int64

	// The scope. All three are empty once only the receipt is left.
	Tenant, Endpoint, Key string

	// Labels are gone with the scope.
	Labels Labels
	// Scoping is the name of the one that gave the scope, or empty if the caller did.
	Scoping string

	// Times come from the clock of whichever process wrote them.
	StartedAt  time.Time
	DoubtedAt  time.Time // zero unless it has been IN_DOUBT
	FinishedAt time.Time // zero while it is open

	MaxExecution time.Duration
	// Listen is how long after the deadline the owner goes on waiting for the
	// attempt's answer. It is 0 once the attempt has ended or lost its owner.
	Listen time.Duration
	// Route is Request.Route. It is kept only if the reconciler fences.
	Route string
	// Owner is the etcd lease that locks a PROCESSING record.
	Owner int64
	// Reconciler names who is asked if the outcome is unknown.
	Reconciler string
	// RerunUntil ends the window in which a retry reruns a dead letter.
	RerunUntil time.Time
	// Cause says why it became IN_DOUBT.
	Cause string
	// PendingReason is the reason of a reconciler's latest answer that it can't tell yet.
	PendingReason string
	// NoEffectFrom is a reconciler that the record does not name, and that has answered
	// "no effect". It may never see this work, so that is only shown.
	NoEffectFrom string

	// Flow is the name of the flow, if the record is one's. ResumeAt is when it is due to be
	// resumed, while it is Suspended.
	Flow     string
	ResumeAt time.Time
	// Steps are a flow's. Of an unfinished flow, only Store.Get and Store.Find give them.
	Steps []Step
	// StuckAt is the step that needs a verdict. With StepsLost, the steps are those of the flow's
	// last doubt, if any, and later ones may have run. They are given where Steps are.
	StuckAt   string
	StepsLost bool

	// Status outlives the response. It is 0 if there was no response.
	Status int
	// Response is the stored answer; on a dead letter, the one that raised the
	// doubt. It is nil if there is none or if ResponseErr is set.
	Response *Response
	// ResponseErr is ErrResponseNotKept, ErrResponseExpired, or wraps ErrNoKey. In a listing
	// it can also be ErrDamaged: see CauseDamaged.
	ResponseErr error

	// Archived tells that the record was read from the archive, not from etcd.
	Archived bool
}

// Finished reports whether the record will never change again. An IN_DOUBT
// record is finished once an operator has closed it.
func (r *Record) Finished() bool { return !r.FinishedAt.IsZero() }

// IsDeadLetter reports whether the record is IN_DOUBT and still takes a verdict.
func (r *Record) IsDeadLetter() bool { return r.State == InDoubt && !r.Finished() }

// Suspended reports whether the record is a flow's that nothing runs, and that waits to be resumed.
func (r *Record) Suspended() bool { return r.Flow != "" && r.State == Processing && r.Owner == 0 }

// Deadline is when the attempt's work was or will be cancelled.
func (r *Record) Deadline() time.Time { return r.StartedAt.Add(r.MaxExecution) }

// NoEffectWait is the waiting rule: a reconciler that can't fence is believed about
// "no effect" only if it was asked this long after the doubt began. Until then the
// work may still be running, and "I can't find it" may mean "not yet".
func (r *Record) NoEffectWait() time.Duration { return max(r.MaxExecution, r.Listen) }
