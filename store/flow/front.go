package flow

import (
	"context"
	"time"

	"github.com/idem/idem/store"
)

// Prepared is a flow with its input, for a front end that has its own scopes and fingerprints,
// as server.Flow does. Work goes to store.Runner.Do, and the rest into the request.
type Prepared struct {
	Name  string
	Input []byte
	// MaxExecution is 0 unless the flow was given one.
	MaxExecution time.Duration
	Work         func(context.Context) store.Verdict
}

// Prepare encodes an input. It starts nothing.
func (f *Flow[In, Out]) Prepare(input In) (Prepared, error) {
	stored, _, err := encodeInput(input)
	return Prepared{Name: f.request.Flow, Input: stored, MaxExecution: f.request.MaxExecution, Work: f.verdict}, err
}

// Runner returns the runner with which the flow is registered.
func (f *Flow[In, Out]) Runner() *store.Runner { return f.runner }
