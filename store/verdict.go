package store

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"
)

// Limits of a stored response. A larger one is recorded by its status alone.
const (
	MaxResponseBody   = 1 << 20
	MaxResponseHeader = 256 << 10
)

// Response is the answer that every retry gets. Callers without HTTP can leave
// Status at 0 and Header empty.
type Response struct {
	Status int
	Header map[string][]string
	Body   []byte
}

func sameResponse(a, b *Response) bool {
	return a.Status == b.Status && bytes.Equal(a.Body, b.Body) && maps.EqualFunc(a.Header, b.Header, slices.Equal)
}

// Outcome is what an attempt did.
type Outcome uint8

// The outcomes. The zero value is the safe one.
const (
	Unknown  Outcome = iota // it may have had an effect: the key is held IN_DOUBT
	Executed                // it ran: the response is final
	NoEffect                // it did nothing and never will: the key is freed
)

func (o Outcome) String() string {
	switch o {
	case Executed:
		return "executed"
	case NoEffect:
		return "no_effect"
	default:
		return "unknown"
	}
}

// Verdict says how an attempt ended. The work, reconcilers and operators all
// give one. Its zero value means unknown.
type Verdict struct {
	Outcome Outcome
	// Response is replayed if the outcome is Executed, and kept for the operator
	// if it is Unknown. The store owns it from then on.
	Response Response
	// Discard keeps only the response's status. Retries get ErrResponseNotKept.
	Discard bool
	// Reason is shown to operators. It must hold no body and no credential.
	Reason string
}

// Reconciler finds out how the attempts of dead letters ended.
type Reconciler struct {
	// Name is what Request.Reconciler refers to, and must mean the same in every
	// process. One process per name does the asking.
	Name string
	// Ask is called concurrently. An error or an Unknown verdict leaves the dead
	// letter, and it is asked about again with backoff.
	Ask func(context.Context, Record) (Verdict, error)
	// Fences promises that once Ask has answered NoEffect, the attempt can never
	// take effect. Without it, NoEffect is believed only when asked for at least
	// the record's MaxExecution after the doubt was first seen.
	Fences bool
}

// Request is one try at a key.
type Request struct {
	// The scope. Key must not be empty.
	Tenant, Endpoint, Key string
	Fingerprint           Fingerprint

	// Wait is how long a duplicate waits for the running attempt. With 0 it gets
	// ErrInFlight at once.
	Wait time.Duration
	// MaxExecution cancels the work. The default is DefaultMaxExecution.
	MaxExecution time.Duration
	// Reconciler names one of Config.Reconcilers. By default dead letters are left
	// to an operator.
	Reconciler string
	// RerunWindow, if set, lets a matching retry rerun a dead letter for this long
	// after the first attempt. It is only for work that deduplicates by the
	// record's id, for longer than this plus any skew between your clocks.
	RerunWindow time.Duration
	// Discard keeps only the status of the response, whoever gives the verdict.
	Discard bool
	// NoStart answers from an existing record only. Where work would start, the
	// error is ErrNotStarted.
	NoStart bool
}

// Defaults that the middleware, the key API and the CLI share.
const (
	DefaultWait         = 10 * time.Second
	DefaultMaxExecution = time.Minute
)

// Result is the answer to a Request. With ErrResponseExpired or
// ErrResponseNotKept it still has the original Response.Status. A replayed
// response is shared between callers and must not be changed.
type Result struct {
	ID    ID
	Fence int64
	// State is 0 if the key is free.
	State State
	// Verdict is the work's own, or with Replayed, the stored one.
	Verdict
	// Replayed tells that the answer comes from the record. It is also set when
	// this call's work came too late and a verdict had finished the record.
	Replayed bool
}

// Attempt identifies running work. Pass ID to the payment provider as its
// idempotency key, and Fence to anything that can reject a stale writer.
type Attempt struct {
	ID                    ID
	Tenant, Endpoint, Key string
	Fingerprint           Fingerprint
	Fence                 int64
}

type attemptKey struct{}

// AttemptFrom returns the attempt that ctx belongs to, inside the work of
// Runner.Do or a protected handler.
func AttemptFrom(ctx context.Context) (Attempt, bool) {
	attempt, ok := ctx.Value(attemptKey{}).(Attempt)
	return attempt, ok
}
