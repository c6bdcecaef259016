package recovery

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

const (
	// maxQuestions is how many are put to one reconciler at once.
	maxQuestions = 32
	dueInterval  = 100 * time.Millisecond
)

// Asker is the elected job that asks one reconciler about its dead letters.
type Asker struct {
	Pair       *tiers.Pair
	Reconciler record.Reconciler
	// Rate bounds the questions per second.
	Rate float64
	// Count is told what became of each question.
	Count func(reconciler, answer string)
	// Waited is how long each dead letter counts as seen already. It is 0 outside tests.
	Waited time.Duration
}

// Run does the job until ctx ends, or until it has to start over.
func (a Asker) Run(ctx context.Context) error {
	d := newDocket()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return sweep(ctx, a.Pair.Hot.Watches.Doubts(ctx), func() error {
			letters, err := a.Letters(ctx)
			if err == nil {
				d.replace(letters)
			}
			return err
		})
	})
	limiter := rate.NewLimiter(rate.Limit(a.Rate), 1+int(a.Rate/10))
	failureLog := rate.Sometimes{Interval: 10 * time.Second}
	var questions errgroup.Group
	questions.SetLimit(maxQuestions)
	for ctx.Err() == nil {
		for _, c := range d.takeDue() {
			if limiter.Wait(ctx) != nil {
				break
			}
			questions.Go(func() error {
				ruling, err := a.Ask(ctx, c.letter, c.seen)
				if err != nil && ctx.Err() == nil {
					a.Count(a.Reconciler.Name, "error")
					failureLog.Do(func() {
						a.Pair.Log.Warn("cannot settle a dead letter", "id", c.letter.ID, "reconciler", a.Reconciler.Name, "error", err)
					})
				}
				d.reschedule(c, ruling)
				return nil
			})
		}
		select {
		case <-d.added:
		case <-time.After(dueInterval):
		case <-ctx.Done():
		}
	}
	_ = questions.Wait() // They return no errors.
	return group.Wait()
}

// Letters returns the dead letters that name the reconciler.
func (a Asker) Letters(ctx context.Context) (letters []*state.Record, err error) {
	for open, err := range a.Pair.Hot.Scans.Open(ctx, nil) {
		if err != nil {
			return nil, err
		}
		if open.IsDeadLetter() && open.Reconciler == a.Reconciler.Name {
			letters = append(letters, open)
		}
	}
	return letters, nil
}

// answers labels the rulings that settle nothing.
var answers = map[state.Ruling]string{state.Pending: "pending", state.TooEarly: "too_early", state.Distrusted: "distrusted"}

// Ask puts one question, and stores the verdict if it is believed. seen is when this
// process first saw the dead letter, on its monotonic clock. After an error the ruling
// is Pending.
func (a Asker) Ask(ctx context.Context, letter *state.Record, seen time.Time) (state.Ruling, error) {
	waited := time.Since(seen) + a.Waited
	v, err := ask(ctx, a.Reconciler, letter)
	if err == nil && v.Outcome == record.NoEffect && a.Reconciler.Fences {
		_, err = a.Pair.Settings.Refresh(ctx)
	}
	if err != nil {
		return state.Pending, err
	}
	ruling := state.Weigh(letter, state.Testimony{Outcome: v.Outcome, Fences: a.Reconciler.Fences, Waited: waited}, a.Pair.Settings.Current())
	if ruling == state.Believed {
		v.Reason = cmp.Or(v.Reason, "the reconciler answered: "+v.Outcome.String())
		if _, applied, err := settle(ctx, a.Pair, letter, v, "reconciler "+a.Reconciler.Name); err != nil {
			return state.Pending, err
		} else if applied {
			a.Pair.Log.Info("dead letter settled", "id", letter.ID, "fence", letter.Fence, "reconciler", a.Reconciler.Name, "verdict", v.Outcome.String())
		}
	}
	a.Count(a.Reconciler.Name, cmp.Or(answers[ruling], v.Outcome.String()))
	return ruling, nil
}
