package attempt

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// journal is the record.Journal of a run in this process.
type journal struct {
	// mu is held for a whole call, which may wait for etcd.
	mu    sync.Mutex
	steps *Steps
	// started is the latest step whose work was allowed to start.
	started string
	failure atomic.Pointer[error]
}

// newJournal takes the input of the request, which is the flow's if this run is its first.
func newJournal(r *Reporter, attempt *state.Record, input []byte) *journal {
	j := &journal{steps: r.Steps(attempt.ID, attempt.Token)}
	j.steps.fence = attempt.Fence
	if attempt.Course.Runs == 1 {
		j.steps.known = &state.Flow{Record: attempt, Input: input, At: attempt.Version}
	}
	return j
}

// call makes a call unless one has failed.
func (j *journal) call(call func() error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if failure := j.failure.Load(); failure != nil {
		return *failure
	}
	err := call()
	if err != nil {
		j.failure.Store(&err)
	}
	return err
}

// insist repeats a try while the store is unavailable, until ctx ends or the process stops.
func (j *journal) insist(ctx context.Context, try func(context.Context) error) error {
	return j.steps.reporter.repeat(ctx, try, func(err error) bool {
		return errors.Is(err, record.ErrOverloaded) || errors.Is(err, record.ErrUnavailable) && !errors.Is(err, record.ErrNoKey) && !state.Lasting(err)
	})
}

func (j *journal) Input(ctx context.Context) (input []byte, err error) {
	read := func(ctx context.Context) (err error) {
		input, err = j.steps.Input(ctx)
		return err
	}
	err = j.call(func() error { return j.insist(ctx, read) })
	return input, err
}

// Begin refuses once the run's time is over. The waiting rule counts on no step's work
// starting after that.
func (j *journal) Begin(ctx context.Context, req record.StepRequest) (answer record.StepAnswer, err error) {
	err = j.call(func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := j.insist(ctx, func(ctx context.Context) (err error) {
			answer, err = j.steps.Begin(ctx, req)
			return err
		})
		if ctx.Err() != nil && j.started != req.Name {
			// The beginning may have landed. Left like that, work that never started would be in doubt.
			_ = j.end(req.Name, record.StepVerdict{Outcome: record.NoEffect, Reason: "its run's time was over before it could start"})
		}
		if err = cmp.Or(err, ctx.Err()); err == nil && answer.Run {
			j.started = req.Name
		}
		return err
	})
	return answer, err
}

func (j *journal) End(_ context.Context, name string, v record.StepVerdict) error {
	return j.call(func() error { return j.end(name, v) })
}

func (j *journal) end(name string, v record.StepVerdict) error {
	return j.insist(j.steps.reporter.Life, func(ctx context.Context) error { return j.steps.End(ctx, name, v) })
}

// known returns the flow as the run last saw it. It is nil before a resumed run's first read, after
// a failure, and while overdue work is in a call.
func (j *journal) known() *state.Flow {
	if !j.mu.TryLock() {
		return nil
	}
	defer j.mu.Unlock()
	return j.steps.known
}

// amend keeps a run from finishing its flow after a failure, since its code may have gone
// on without a step. j is nil for work that is no flow.
func (j *journal) amend(d *state.Decision) {
	if j == nil {
		return
	}
	if failure := j.failure.Load(); failure != nil {
		d.Outcome, d.Reason = record.Unknown, cmp.Or(d.Reason, (*failure).Error())
	}
}
