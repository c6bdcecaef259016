package settle

import (
	"context"
	"fmt"
	"time"

	"github.com/idem/idem/store"
)

// inquiry is one run of FromReconciler. letters and items have an element for each dead letter.
type inquiry struct {
	Options
	store      *store.Store
	reconciler store.Reconciler
	letters    []store.Record
	items      []Item
	// listed is when every attempt in letters was known to have begun.
	listed time.Time
	// distrusts are read again before each round.
	distrusts []store.Distrust
}

// FromReconciler asks about each dead letter that the filter selects, and applies the
// answers under the waiting rule. On a route whose own reconciler is distrusted, it
// refuses "no effect".
//
// The store checks the waiting rule by comparing wall clocks of different hosts, which
// may disagree. So if a "no effect" passes that check, this process also waits the time
// out on its own clock, and then asks again.
func FromReconciler(ctx context.Context, s *store.Store, reconciler store.Reconciler, filter store.Filter, o Options) ([]Item, error) {
	q := &inquiry{Options: o, store: s, reconciler: reconciler, items: []Item{}}
	if err := q.list(ctx, filter); err != nil {
		return nil, err
	}
	if err := q.round(ctx, "asking", q.unreached()); err != nil {
		return q.items, err
	}
	again := q.unreached()
	if len(again) == 0 {
		return q.items, nil
	}
	var wait time.Duration
	for _, i := range again {
		wait = max(wait, q.letters[i].NoEffectWait()-time.Since(q.listed))
	}
	fmt.Fprintf(o.Progress, "waiting %s to confirm %d answers of no effect\n", wait.Round(time.Second), len(again))
	select {
	case <-time.After(wait):
	case <-ctx.Done():
		return q.items, ctx.Err()
	}
	return q.items, q.round(ctx, "confirming", again)
}

func (q *inquiry) list(ctx context.Context, filter store.Filter) error {
	filter.State, filter.OpenOnly = store.InDoubt, true
	for record, err := range q.store.List(ctx, filter) {
		if err != nil {
			return err
		}
		if record.Flow != "" {
			continue // Its effects are under its steps' ids, so "no effect" would mean nothing.
		}
		// Only the question is kept, since a dead letter may hold a large response.
		q.letters = append(q.letters, store.Record{
			ID: record.ID, Fence: record.Fence, Tenant: record.Tenant, Endpoint: record.Endpoint, Key: record.Key, StartedAt: record.StartedAt,
			MaxExecution: record.MaxExecution, Listen: record.Listen, Reconciler: record.Reconciler, Route: record.Route,
			Cause: record.Cause, Status: record.Status, Labels: record.Labels,
		})
		q.items = append(q.items, Item{ID: record.ID, Key: record.Key, Labels: record.Labels, Fence: record.Fence, Result: NotReached})
	}
	q.listed = time.Now()
	return nil
}

// unreached returns the indexes of the dead letters that are still to be asked about.
func (q *inquiry) unreached() (indexes []int) {
	for i, item := range q.items {
		if item.Result == NotReached {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (q *inquiry) round(ctx context.Context, verb string, indexes []int) error {
	status, err := q.store.Status(ctx)
	if err != nil {
		return err
	}
	q.distrusts = status.Distrusted
	return q.each(ctx, verb, len(indexes), func(ctx context.Context, n int) error {
		return q.ask(ctx, &q.letters[indexes[n]], &q.items[indexes[n]])
	})
}

// ask leaves the item NotReached if its "no effect" has to be confirmed later.
func (q *inquiry) ask(ctx context.Context, letter *store.Record, item *Item) error {
	asked := time.Now()
	verdict, err := q.reconciler.Ask(ctx, *letter)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		item.Result, item.Detail = Unanswered, err.Error()
		return nil
	case verdict.Outcome == store.Unknown:
		item.Result = Pending
		return nil
	}
	item.note(verdict)
	if why := Distrusted(q.distrusts, letter); why != "" && verdict.Outcome == store.NoEffect {
		item.Result, item.Detail = Refused, why
		return nil
	}
	verdict.Reason = verdict.Reason[:min(len(verdict.Reason), store.MaxReason)] // Only a person can be asked for a shorter one.
	o := q.Options
	early := verdict.Outcome == store.NoEffect && !verdict.Fenced && !o.Force && !o.DryRun && asked.Sub(q.listed) < letter.NoEffectWait()
	o.DryRun = o.DryRun || early
	err = o.resolve(ctx, q.store, item, store.Resolution{Verdict: verdict, AskedAt: asked})
	if early && item.Result == Settled {
		item.Result, item.Outcome = NotReached, ""
	}
	return err
}
