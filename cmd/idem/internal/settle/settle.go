// Package settle gives verdicts on many dead letters at once, from a file or from a
// reconciler. A run that is interrupted can be repeated: no verdict ever reaches a
// later attempt than the one it was meant for.
package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

// Options tune a run.
type Options struct {
	// By, Authenticated, Force and DryRun are those of store.Resolution.
	By, Authenticated string
	Force, DryRun     bool
	// Close closes the dead letters whose line in a file is pending.
	Close bool
	// Rate bounds the dead letters handled each second. 0 is no bound.
	Rate        float64
	Concurrency int
	// Progress gets a line each second.
	Progress io.Writer
}

// Result says what became of one dead letter.
type Result string

// The results. With DryRun, Settled means that it would be.
const (
	Settled    Result = "settled"
	Already    Result = "already_settled"
	Pending    Result = "pending"
	Unanswered Result = "unanswered"
	TooEarly   Result = "too_early"
	Refused    Result = "refused"
	NotReached Result = "not_reached"
)

// Results lists every result.
var Results = []Result{Settled, Already, Pending, Unanswered, TooEarly, Refused, NotReached}

// Item is one dead letter of a run.
type Item struct {
	Line    int          `json:"line,omitzero"`
	ID      store.ID     `json:"id"`
	Key     string       `json:"key,omitzero"`
	Labels  store.Labels `json:"labels,omitzero"`
	Fence   int64        `json:"fence,omitzero"`
	Outcome string       `json:"outcome,omitzero"`
	Status  int          `json:"status,omitzero"`
	Result  Result       `json:"result"`
	Detail  string       `json:"detail,omitzero"`
}

// FromFile applies a file's verdicts. If a line names an id that the store never had,
// it changes nothing and returns no items. After any other error, the items tell how
// far it came.
func FromFile(ctx context.Context, s *store.Store, lines []Line, o Options) ([]Item, error) {
	if err := checkIDs(ctx, s, lines, o); err != nil {
		return nil, err
	}
	items := make([]Item, len(lines))
	for i, line := range lines {
		items[i] = Item{Line: line.Number, ID: line.ID, Fence: line.Fence, Result: NotReached}
		items[i].note(line.Verdict)
	}
	return items, o.each(ctx, "settling", len(lines), func(ctx context.Context, i int) error {
		return o.applyLine(ctx, s, &lines[i], &items[i])
	})
}

func checkIDs(ctx context.Context, s *store.Store, lines []Line, o Options) error {
	unknown := make([]bool, len(lines))
	o.Rate = 0 // it only reads
	err := o.each(ctx, "checking", len(lines), func(ctx context.Context, i int) error {
		_, err := s.Get(ctx, lines[i].ID)
		if errors.Is(err, store.ErrNotFound) {
			var log []store.LogEntry
			log, err = s.Log(ctx, lines[i].ID)
			unknown[i] = len(log) == 0
		}
		return err
	})
	var bad badLines
	for i, line := range lines {
		if unknown[i] {
			bad.add(line.Number, errors.New("this store has never had a dead letter with that id"))
		}
	}
	return cmp.Or(err, bad.err())
}

func (o Options) applyLine(ctx context.Context, s *store.Store, line *Line, item *Item) error {
	closes := line.Verdict.Outcome == store.Unknown
	if closes && (!o.Close || line.Blank) {
		item.Result = Pending
		return nil
	}
	// An attempt moves from the record to the log when its key is freed. Reading the record
	// before the log therefore misses no attempt.
	record, err := s.Get(ctx, line.ID)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	free := err != nil
	if item.Key, item.Labels = record.Key, record.Labels; line.Rounding > 0 {
		if pinned, err := pinFence(ctx, s, &record, line, item); !pinned {
			return err
		}
	}
	meant := line.Fence == 0 || line.Fence == record.Fence
	if record.Flow != "" && (!record.Finished() || line.Step != "") {
		return o.applyToFlow(ctx, s, line, item)
	}
	if line.Verdict.Outcome == store.NoEffect {
		log, err := s.Log(ctx, line.ID)
		if err != nil {
			return err
		}
		freed := slices.ContainsFunc(log, func(e store.LogEntry) bool {
			return e.Attempt.Fence != record.Fence && cmp.Or(line.Fence, e.Attempt.Fence) == e.Attempt.Fence
		})
		switch {
		case freed && meant && record.State == store.InDoubt:
			item.Result = Refused
			item.Detail = fmt.Sprintf("the key was freed before, and a later attempt is in doubt: look into that one, and give its fence, %d", record.Fence)
			return nil
		case freed:
			item.Result = Already
			return nil
		}
	} else if meant && record.Finished() && closes == (record.State == store.InDoubt) && (closes || record.Status == line.Verdict.Response.Status) {
		item.Result = Already
		return nil
	}
	if free {
		item.Result, item.Detail = Refused, "the key has been freed: see `idem keys get`"
		return nil
	}
	item.Fence = cmp.Or(line.Fence, record.Fence)
	return o.resolve(ctx, s, item, line.resolution())
}

// FromReconciler asks about each dead letter that the filter selects, and applies the
// answers under the waiting rule. On a route whose own reconciler is distrusted, it
// refuses "no effect".
func FromReconciler(ctx context.Context, s *store.Store, reconciler store.Reconciler, filter store.Filter, o Options) ([]Item, error) {
	filter.State, filter.OpenOnly = store.InDoubt, true
	var letters []store.Record
	items := []Item{}
	for record, err := range s.List(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if record.Flow != "" {
			continue // Its effects are under its steps' ids, so "no effect" would mean nothing.
		}
		// Only the question is kept, since a dead letter may hold a large response.
		letters = append(letters, store.Record{
			ID: record.ID, Fence: record.Fence, Tenant: record.Tenant, Endpoint: record.Endpoint, Key: record.Key, StartedAt: record.StartedAt,
			MaxExecution: record.MaxExecution, Listen: record.Listen, Reconciler: record.Reconciler, Route: record.Route,
			Cause: record.Cause, Status: record.Status, Labels: record.Labels,
		})
		items = append(items, Item{ID: record.ID, Key: record.Key, Labels: record.Labels, Fence: record.Fence, Result: NotReached})
	}
	// The store checks the waiting rule by comparing wall clocks of different hosts, which
	// may disagree. So if a "no effect" passes that check, this process also waits the time
	// out on its own clock, and then asks again.
	listed := time.Now()
	var distrusts []store.Distrust
	ask := func(ctx context.Context, i int) error {
		item, asked, o := &items[i], time.Now(), o
		verdict, err := reconciler.Ask(ctx, letters[i])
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
		if why := Distrusted(distrusts, &letters[i]); why != "" && verdict.Outcome == store.NoEffect {
			item.note(verdict)
			item.Result, item.Detail = Refused, why
			return nil
		}
		verdict.Reason = verdict.Reason[:min(len(verdict.Reason), store.MaxReason)] // Only a person can be asked for a shorter one.
		early := verdict.Outcome == store.NoEffect && !verdict.Fenced && !o.Force && !o.DryRun && asked.Sub(listed) < letters[i].NoEffectWait()
		o.DryRun = o.DryRun || early
		item.note(verdict)
		err = o.resolve(ctx, s, item, store.Resolution{Verdict: verdict, AskedAt: asked})
		if early && item.Result == Settled {
			item.Result, item.Outcome = NotReached, ""
		}
		return err
	}
	round := func(verb string, n int, ask func(context.Context, int) error) error {
		status, err := s.Status(ctx)
		if distrusts = status.Distrusted; err != nil {
			return err
		}
		return o.each(ctx, verb, n, ask)
	}
	if err := round("asking", len(letters), ask); err != nil {
		return items, err
	}
	var again []int
	var wait time.Duration
	for i, item := range items {
		if item.Result == NotReached {
			again, wait = append(again, i), max(wait, letters[i].NoEffectWait()-time.Since(listed))
		}
	}
	if again == nil {
		return items, nil
	}
	fmt.Fprintf(o.Progress, "waiting %s to confirm %d answers of no effect\n", wait.Round(time.Second), len(again))
	select {
	case <-time.After(wait):
	case <-ctx.Done():
		return items, ctx.Err()
	}
	return items, round("confirming", len(again), func(ctx context.Context, i int) error { return ask(ctx, again[i]) })
}

func (item *Item) note(v store.Verdict) {
	if v.Outcome != store.Unknown {
		item.Outcome, item.Status = v.Outcome.String(), v.Response.Status
	}
}

// resolve returns an error only if every other dead letter would fail in the same way. Any
// other failure is recorded in the item.
func (o Options) resolve(ctx context.Context, s *store.Store, item *Item, res store.Resolution) error {
	res.By, res.Authenticated, res.Fence, res.Force, res.DryRun = o.By, o.Authenticated, item.Fence, o.Force, o.DryRun
	_, err := s.Resolve(ctx, item.ID, res)
	is := func(kind error) bool { return errors.Is(err, kind) }
	switch {
	case err == nil:
		item.Result = Settled
	case is(store.ErrTooEarly):
		item.Result, item.Detail = TooEarly, config.Advise(err)
	case !res.AskedAt.IsZero() && (is(store.ErrNotInDoubt) || is(store.ErrNotFound)):
		item.Result, item.Detail = Already, "something else settled it meanwhile"
	case slices.ContainsFunc([]error{store.ErrNotInDoubt, store.ErrNotFound, store.ErrNeedsReconciler, store.ErrInvalid}, is):
		item.Result, item.Detail = Refused, config.Advise(err)
	default:
		return err
	}
	return nil
}

// each calls do for 0 to n-1 within the options' bounds, until the first error.
func (o Options) each(parent context.Context, verb string, n int, do func(context.Context, int) error) error {
	var done atomic.Int64
	defer show.Progress(o.Progress, func() string { return fmt.Sprintf("%s: %d of %d", verb, done.Load(), n) })()
	// A small burst makes up for timers that are coarser than the rate.
	limiter := rate.NewLimiter(cmp.Or(rate.Limit(o.Rate), rate.Inf), 1+int(o.Rate/100))
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(o.Concurrency)
	var stopped error
	for i := range n {
		if stopped = limiter.Wait(ctx); stopped != nil {
			break
		}
		group.Go(func() error {
			defer done.Add(1)
			return do(ctx, i)
		})
	}
	err := group.Wait()
	if err == nil && stopped == nil {
		return nil
	}
	return cmp.Or(parent.Err(), err, stopped)
}
