package record

import "time"

// MaxScope bounds the bytes of a request's tenant, endpoint and key together.
const MaxScope = 32 << 10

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
	// Route names the code that runs, such as an HTTP pattern. It bounds a Distrust and
	// labels a metric, so its values come from a small, fixed set.
	Route string
	// RerunWindow, if set, lets a matching retry rerun a dead letter for this long
	// after the first attempt. It is only for work that deduplicates by the
	// record's id, for longer than this plus any skew between your clocks.
	RerunWindow time.Duration
	// Discard keeps only the status of the response, whoever gives the verdict.
	Discard bool
	// Labels are stored with the claim, as far as Labels.With takes them.
	Labels Labels
	// Flow, if set, makes the work a flow of that name, and Input is stored with its claim.
	// Package flow does this with types.
	Flow  string
	Input []byte
	// Scoped is set by front ends that derive the scope from settings which can change.
	Scoped *Scoped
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
