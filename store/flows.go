package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/internal/recovery"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Resume has a flow that nothing runs resumed now, also if it is a dead letter. It is for
// when whatever stopped the flow has been put right. It returns the flow's record.
func (s *Store) Resume(ctx context.Context, id ID) (Record, error) {
	return recovery.Wake(ctx, s.pair, id)
}

// Flows is a runner's side of flows, in bytes. Package flow adds the types, and the key API
// the HTTP. A flow starts with Runner.Do or Runner.Claim: see Request.Flow.
type Flows struct {
	local   *attempt.Local
	remote  *attempt.Remote
	process *process

	mu    sync.Mutex
	names map[string]bool
	// resuming ends when the runner begins to shut down.
	resuming context.Context
	stop     context.CancelFunc
}

func newFlows(r *Runner) *Flows {
	f := &Flows{local: r.local, remote: r.remote, process: r.process, names: map[string]bool{}}
	f.resuming, f.stop = context.WithCancel(r.process.life)
	return f
}

// Flows returns the runner's side of flows.
func (r *Runner) Flows() *Flows { return r.flows }

// Register makes this process one that resumes the unfinished flows of a name, with no caller.
// work finds its flow's input and steps in Attempt.Journal.
func (f *Flows) Register(name string, work func(context.Context) Verdict) error {
	if err := state.CheckName(name); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.names[name]:
		return fmt.Errorf("%w: this runner already has a flow named %q", ErrInvalid, name)
	case f.resuming.Err() != nil:
		return state.Unavailable(state.ErrShuttingDown)
	}
	f.names[name] = true
	p := f.process
	p.elect(f.resuming, "flow/"+name, recovery.Resumer{Pair: p.pair, Name: name, Resume: func(ctx context.Context, flow *state.Record) {
		ctx, end := p.observer.About(ctx, "idem.resume", flow.ID)
		defer end()
		res, err := f.local.Resume(ctx, flow, p.hooks.Wrap(work))
		if res.Resumed {
			p.pair.Log.Info("resumed a flow", "id", flow.ID, "flow", name, "state", res.State.String())
		} else if errors.Is(err, ErrOverloaded) {
			p.pair.Log.Debug("cannot resume a flow yet", "id", flow.ID, "flow", name, "error", err)
		}
	}}.Run)
	return nil
}

// drain leaves the resuming to other processes.
func (f *Flows) drain() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stop()
}

// BeginStep is Journal.Begin for the run that Runner.Claim or Resume gave to a token. It is
// safe to repeat, on any runner. It fails with ErrClaimLost if that run no longer holds the
// flow, and with ErrFlowStopped if it may begin no more.
func (f *Flows) BeginStep(ctx context.Context, id ID, token string, step record.StepRequest) (record.StepAnswer, error) {
	return f.remote.BeginStep(ctx, id, token, step)
}

// EndStep is Journal.End in the same way. A step's own verdict is stored even after its run has
// lost the flow, unless the step has been begun again.
func (f *Flows) EndStep(ctx context.Context, id ID, token, name string, v record.StepVerdict) error {
	return f.remote.EndStep(ctx, id, token, name, v)
}

// Resume is Runner.Claim for one of the flows of a name that are due, among the tenants that
// mine accepts. It returns ErrNotFound if there is none.
func (f *Flows) Resume(ctx context.Context, name string, mine func(tenant string) bool, token string, ttl time.Duration) (record.Resumption, error) {
	return f.remote.Resume(ctx, name, mine, token, ttl)
}
