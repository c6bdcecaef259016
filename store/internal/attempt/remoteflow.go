package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// BeginStep is store.Flows.BeginStep.
func (r *Remote) BeginStep(ctx context.Context, id record.ID, token string, step record.StepRequest) (record.StepAnswer, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTimeout)
	defer cancel()
	return r.reporter.Steps(id, tokenOf(token)).Begin(ctx, step)
}

// EndStep is store.Flows.EndStep.
func (r *Remote) EndStep(ctx context.Context, id record.ID, token, name string, v record.StepVerdict) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTimeout)
	defer cancel()
	return r.reporter.Steps(id, tokenOf(token)).End(ctx, name, v)
}

// Resume is store.Flows.Resume.
func (r *Remote) Resume(ctx context.Context, name string, mine func(tenant string) bool, token string, ttl time.Duration) (record.Resumption, error) {
	if token == "" || ttl < 0 {
		return record.Resumption{}, fmt.Errorf("%w: resuming needs a token, and a TTL that is not negative", record.ErrInvalid)
	}
	remote := &remoteRequest{token: tokenOf(token), leases: r.leases, ttl: cmp.Or(ttl, r.desk.cfg.LeaseTTL)}
	flows, err := r.history.Flows(ctx, name)
	if err != nil {
		return record.Resumption{}, err
	}
	flows = slices.DeleteFunc(flows, func(f *state.Record) bool { return !mine(f.Tenant) || !f.HeldBy(remote.token) && !f.Due(r.Now()) })
	// A flow that the token holds comes first, so that a repeat of the call takes no second one.
	slices.SortFunc(flows, func(a, b *state.Record) int {
		return cmp.Or(cmp.Compare(b.Owner, a.Owner), a.ResumeAt.Compare(b.ResumeAt))
	})
	err = record.ErrNotFound
	for _, flow := range flows {
		taken, failure := r.resume(ctx, flow, remote)
		if failure == nil || errors.Is(failure, record.ErrUnavailable) && !errors.Is(failure, errPassedOver) {
			return taken, failure
		}
		if errors.Is(failure, record.ErrOverloaded) {
			err = failure // Another tenant may still have room.
		}
	}
	return record.Resumption{}, err
}

var errPassedOver = errors.New("the flow can't be resumed here")

func (r *Remote) resume(ctx context.Context, flow *state.Record, remote *remoteRequest) (record.Resumption, error) {
	q, err := resumption(flow)
	if err != nil {
		return record.Resumption{}, err
	}
	q.remote = remote
	if res, err := r.claim(ctx, q); err != nil || res.State != record.Processing {
		return record.Resumption{}, cmp.Or(err, errPassedOver)
	}
	steps := r.reporter.Steps(flow.ID, remote.token)
	input, err := steps.Input(ctx)
	if err != nil && steps.known != nil && steps.known.Record.HeldBy(remote.token) {
		// No repeat would help, so the run ends at once. That counts towards its dead letter.
		held := steps.known.Record
		_, _ = r.reporter.Report(ctx, held, r.reporter.Decide(held, record.Verdict{Reason: err.Error()})) // If it fails, the TTL ends the run.
		r.end(ctx, held)
		return record.Resumption{}, errors.Join(errPassedOver, err)
	}
	if err != nil {
		return record.Resumption{}, err
	}
	taken := record.Resumption{Record: steps.known.Record.Record, Input: input}
	taken.Steps = steps.known.Summary()
	return taken, nil
}
