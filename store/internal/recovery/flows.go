package recovery

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

// maxResumptions is how many flows of one name a resumer runs at once.
const maxResumptions = 256

// Resumer is the elected job that resumes the flows of one name when they are due.
type Resumer struct {
	Pair *tiers.Pair
	Name string
	// Resume takes a flow over and runs it. A failure leaves it due, for the next sweep.
	Resume func(context.Context, *state.Record)
}

// Run does the job until ctx ends, or until it has to start over. It does not wait for the
// runs that it has started, which go on like any other work.
func (r Resumer) Run(ctx context.Context) error {
	var runs errgroup.Group
	runs.SetLimit(maxResumptions)
	var running sync.Map
	return sweep(ctx, r.Pair.Hot.Watches.Suspensions(ctx), func() error {
		due, err := r.Due(ctx)
		for _, flow := range due {
			if _, busy := running.LoadOrStore(flow.Attempt(), nil); busy {
				continue
			}
			if !runs.TryGo(func() error {
				defer running.Delete(flow.Attempt())
				r.Resume(ctx, flow)
				return nil
			}) {
				running.Delete(flow.Attempt())
			}
		}
		return err
	})
}

// Due returns the flows to resume now.
func (r Resumer) Due(ctx context.Context) (due []*state.Record, err error) {
	flows, err := tiers.Reader{Pair: r.Pair}.Flows(ctx, r.Name)
	for _, flow := range flows {
		if flow.Due(r.Pair.Now()) {
			due = append(due, flow)
		}
	}
	return due, err
}

// changeFlow decides on a flow as it is and makes that change, until one lands or decide gives
// none. It returns the flow from before the change, and from after it.
func changeFlow(ctx context.Context, p *tiers.Pair, id record.ID, decide func(*state.Flow) (state.Change, error)) (before, after *state.Flow, err error) {
	after, err = p.Hot.Records.ReadFlow(ctx, id)
	for applied := false; !applied && err == nil; {
		before = after
		change, refusal := decide(before)
		if refusal != nil || change.Flow == nil {
			return before, before, refusal
		}
		after, applied, err = p.Hot.Records.ApplyFlow(ctx, before, change)
	}
	return before, after, state.Unavailable(err)
}

// abandonFlow frees, suspends or parks the flow of a run that is over.
func abandonFlow(ctx context.Context, p *tiers.Pair, marked *state.Record) error {
	before, after, err := changeFlow(ctx, p, marked.ID, func(f *state.Flow) (state.Change, error) {
		change, _ := state.AbandonFlow(f, marked)
		return change, nil
	})
	if err == nil && after != before && after.Record != nil && after.Record.IsDeadLetter() {
		p.Log.Warn("dead letter", "id", marked.ID, "fence", marked.Fence, "flow", marked.Flow, "cause", after.Record.Cause)
	}
	return err
}

func resolveFlow(ctx context.Context, p *tiers.Pair, id record.ID, res record.Resolution) (record.Record, error) {
	if res.Outcome == record.Executed {
		if err := p.Settings.MayStoreResponses(p.Settings.Current()); err != nil {
			return record.Record{}, err
		}
	}
	return shown(p)(changeFlow(ctx, p, id, func(f *state.Flow) (state.Change, error) {
		change, err := state.ResolveFlow(f, res, p.Now(), p.Responses)
		if res.DryRun {
			return state.Change{}, err
		}
		return change.SignedBy(res.Authenticated), err
	}))
}

// Wake is store.Store.Resume.
func Wake(ctx context.Context, p *tiers.Pair, id record.ID) (record.Record, error) {
	if _, err := (tiers.Reader{Pair: p}).Get(ctx, id); err != nil {
		return record.Record{}, err
	}
	return shown(p)(changeFlow(ctx, p, id, func(f *state.Flow) (state.Change, error) { return state.Wake(f, p.Now()) }))
}

// shown turns the results of changeFlow into the record as an operator sees it: as it now
// is, or as it was before its key was freed.
func shown(p *tiers.Pair) func(before, after *state.Flow, err error) (record.Record, error) {
	return func(before, after *state.Flow, err error) (record.Record, error) {
		for _, f := range []*state.Flow{after, before} {
			if f != nil && f.Record != nil {
				r := f.Shown()
				p.Responses.Open(&r)
				return r.Record, err
			}
		}
		return record.Record{}, err
	}
}
