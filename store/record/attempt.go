package record

import (
	"context"
	"time"
)

// Result is the answer to a Request. With ErrResponseExpired or
// ErrResponseNotKept it still has the original Response.Status. A replayed
// response is shared between callers and must not be changed.
type Result struct {
	ID    ID
	Fence int64
	// State is 0 if the key is free. With ErrMismatch it is the first request's.
	State State
	// Verdict is the work's own, or with Replayed, the stored one.
	Verdict
	// Replayed tells that the answer comes from the record. It is also set when
	// this call's work came too late and a verdict had finished the record.
	Replayed bool
	// Resumed tells that a claim has taken over a flow.
	Resumed bool
}

// Attempt identifies running work. Pass ID to the payment provider as its
// idempotency key, and Fence to anything that can reject a stale writer.
type Attempt struct {
	ID                    ID
	Tenant, Endpoint, Key string
	Fingerprint           Fingerprint
	Fence                 int64
	// Rerun tells that an earlier attempt at this key is of unknown outcome, and may
	// still be running. A provider's refusal may then be about that attempt.
	Rerun bool
	// FencedBy names the request's reconciler if it is one that fences, and is
	// otherwise empty. Naming one declares that all the work's effects are in its
	// database.
	FencedBy string
	// ListenUntil is later than the deadline of the work's context. Work that only
	// waits for an answer from elsewhere should wait until then: its caller has been
	// told that the outcome is unknown, but a late success is still stored.
	ListenUntil time.Time
	// Labeller takes the labels of AddLabel.
	Labeller *Labeller
	// Journal is nil unless the work is a flow.
	Journal Journal
}

type attemptKey struct{}

// WithAttempt returns a context in which AttemptFrom finds the attempt.
func WithAttempt(ctx context.Context, attempt Attempt) context.Context {
	return context.WithValue(ctx, attemptKey{}, attempt)
}

// AttemptFrom returns the attempt that ctx belongs to, inside the work of
// Runner.Do or a protected handler.
func AttemptFrom(ctx context.Context) (Attempt, bool) {
	attempt, ok := ctx.Value(attemptKey{}).(Attempt)
	return attempt, ok
}
