package attempt

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Look is store.Runner.Look.
func (d *Desk) Look(ctx context.Context, req record.Request) (record.Result, error) {
	return d.stand(ctx, req, state.ToLook)
}

// Cancel is store.Runner.Cancel. A write that gets no reply needs no cleaning up: if it
// lands after all, the key is cancelled as its caller wished.
func (d *Desk) Cancel(ctx context.Context, req record.Request) (record.Result, error) {
	return d.stand(ctx, req, state.ToCancel)
}

func (d *Desk) stand(ctx context.Context, req record.Request, purpose state.Purpose) (record.Result, error) {
	draft, err := state.DraftQuestion(req)
	if err != nil {
		return record.Result{ID: draft.ID}, err
	}
	t := &Try{Claim: state.NewClaim(purpose, draft.Cancellation(d.Now()), d.Name)}
	switch err := d.claimer.Claim(ctx, t, time.Now().Add(claimTimeout)); {
	case errors.Is(err, record.ErrNotStarted):
		return record.Result{ID: draft.ID}, nil
	case err != nil:
		return record.Result{ID: draft.ID}, err
	}
	met, won := t.Result()
	if won {
		d.Door.NoteResponse(draft.Tenant, 0) // The record counts towards its tenant's share.
	} else if !draft.KnowsMaker(met) {
		if err := d.checkScopings(ctx, &draft, met); err != nil {
			return record.Result{ID: draft.ID}, err
		}
	}
	return state.Standing(&draft, met)
}
