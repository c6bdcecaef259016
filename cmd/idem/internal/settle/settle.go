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
