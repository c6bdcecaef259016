// Package contract is the test suite that every front end must pass.
//
// A front end joins with a Start function, which serves a Work and returns a Caller that
// reaches it. The function says how each Ending is spelled in the front end's protocol,
// and the Caller reads it back. One that serves an http.Handler calls RunHTTP instead,
// which does that for it, and also checks statuses and headers.
package contract

import (
	"context"
	"testing"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Ending is how a run of the work ends.
type Ending int

// The endings. A Reply that holds one of idem's errors has none.
const (
	// Paid is a success.
	Paid Ending = iota + 1
	// Declined is the payment's own refusal.
	Declined
	// TurnedAway is a refusal that came before any effect, and may pass.
	TurnedAway
	// Errored is an error that may have come after an effect.
	Errored
)

// Answer is what the work returns. No two runs have the same Receipt.
type Answer struct {
	Ending  Ending
	Receipt string
}

// Work is the protected operation.
type Work func() Answer

// Call is one request. Its Operation is one word, and its Amount is its whole payload.
type Call struct {
	Tenant, Operation, Key string
	Amount                 int
}

// Reply is the work's answer, or one of idem's errors.
type Reply struct {
	Answer
	Replayed bool
	Code     protocol.Code
	Detail   string
}

// Caller sends a call once. Its error means that no reply came. It is called from many goroutines.
type Caller func(context.Context, Call) (Reply, error)

// Setup is what one instance of a front end is given. A zero MaxExecution is the default.
type Setup struct {
	Runner             *store.Runner
	Work               Work
	Wait, MaxExecution time.Duration
}

// FrontEnd is one way to protect work.
type FrontEnd struct {
	// Start runs an instance until the test ends.
	Start func(*testing.T, Setup) Caller
	// Remote tells that the caller runs the work itself, under a claim that outlives the instance.
	Remote bool
}

// Run checks each behaviour on a store of its own.
func Run(t *testing.T, front FrontEnd) {
	for _, b := range behaviours {
		if b.local && front.Remote {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			b.check(newRig(t, front))
		})
	}
}
