package store

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"
)

func sameResponse(a, b *Response) bool {
	return a.Status == b.Status && bytes.Equal(a.Body, b.Body) && maps.EqualFunc(a.Header, b.Header, slices.Equal)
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
	// the record's NoEffectWait after the doubt was first seen.
	Fences bool
	// Finds, which is for a reconciler that fences, reports whether it has the trace of
	// an attempt that has just succeeded. If it has none, the work does not go through
	// it, and it would take any success of that work for "no effect". The store then
	// distrusts it on that route: see Distrust.
	Finds func(context.Context, Attempt) (bool, error)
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
	// Route names the code that runs, such as an HTTP pattern. It bounds a Distrust,
	// so its values come from a small, fixed set.
	Route string
	// RerunWindow, if set, lets a matching retry rerun a dead letter for this long
	// after the first attempt. It is only for work that deduplicates by the
	// record's id, for longer than this plus any skew between your clocks.
	RerunWindow time.Duration
	// Discard keeps only the status of the response, whoever gives the verdict.
	Discard bool
	// NoStart answers from an existing record only. Where work would start, the
	// error is ErrNotStarted. That is not counted in idem_requests_total, since the
	// caller may go on to try without NoStart: see Runner.CountRequest.
	NoStart bool
}

// Defaults that the middleware, the key API and the CLI share.
const (
	DefaultWait         = 10 * time.Second
	DefaultMaxExecution = time.Minute
)
