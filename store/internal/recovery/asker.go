package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// JobName names the election of the process that asks a reconciler.
func JobName(reconciler string) string { return "reconcile/" + reconciler }

// Job returns the job, which runs until its context ends or another process should try. If
// this process is then elected again, it goes on with the waits and pauses that it had.
func (a Asker) Job() func(context.Context) error {
	d, tries := newDocket(a.Reconciler), &patience{}
	return func(ctx context.Context) error {
		err := a.run(ctx, d, tries)
		if ctx.Err() != nil {
			d = newDocket(a.Reconciler)
		}
		return err
	}
}

func (a Asker) run(ctx context.Context, d *docket, tries *patience) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1 + maxQuestions)
	group.Go(func() error { return a.Pair.Hot.Watches.Letters(ctx, d) })
	limiter := rate.NewLimiter(rate.Limit(a.Rate), 1+int(a.Rate/10))
	failureLog := rate.Sometimes{Interval: 10 * time.Second}
	for ctx.Err() == nil {
		c := d.takeDue()
		if c == nil {
			select {
			case <-d.added:
			case <-time.After(dueInterval):
			case <-ctx.Done():
			}
			continue
		}
		_ = limiter.Wait(ctx) // If ctx has ended, so does the question.
		group.Go(func() error {
			ruling, err := a.inquire(ctx, c.attempt, d.epoch.Add(c.seen))
			d.reschedule(c, ruling)
			switch {
			case ctx.Err() != nil || errors.Is(err, errMovedOn):
			case err == nil:
				tries.answered()
			default:
				a.Count(a.Reconciler.Name, "error")
				failureLog.Do(func() {
					a.Pair.Log.Warn("cannot settle a dead letter", "id", c.attempt.ID, "reconciler", a.Reconciler.Name, "error", err)
				})
				if tries.failed() {
					return fmt.Errorf("this process gets only errors from the reconciler, so another may try: %w", err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

var errMovedOn = errors.New("it is no longer that attempt's dead letter")

// inquire asks about an attempt's dead letter as it is now.
func (a Asker) inquire(ctx context.Context, attempt state.Attempt, seen time.Time) (state.Ruling, error) {
	letter, err := a.Pair.Hot.Records.Read(ctx, attempt.ID)
	if err != nil || letter == nil || letter.Attempt() != attempt || !letter.IsDeadLetter() {
		return state.Pending, cmp.Or(err, errMovedOn)
	}
	return a.Ask(ctx, letter, seen)
}

// Letters returns the dead letters that the reconciler is asked about.
func (a Asker) Letters(ctx context.Context) (letters []*state.Record, err error) {
	for letter, err := range a.Pair.Hot.Scans.Letters(ctx) {
		if err != nil {
			return nil, err
		}
		if state.Concerns(a.Reconciler, letter) {
			letters = append(letters, letter)
		}
	}
	return letters, nil
}

// answers labels the rulings that settle nothing.
var answers = map[state.Ruling]string{state.Pending: "pending", state.TooEarly: "too_early", state.Distrusted: "distrusted", state.Unnamed: "unnamed"}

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
	testimony := state.Testimony{Outcome: v.Outcome, Fences: a.Reconciler.Fences, Fenced: v.Fenced, Unnamed: letter.Reconciler == "", Waited: waited}
	ruling := state.Weigh(letter, testimony, a.Pair.Settings.Current())
	if note, ok := state.Noted(letter, a.Reconciler.Name, ruling, v.Reason); ok {
		_, _, _ = a.Pair.Hot.Records.Apply(ctx, letter, note) // The next answer makes up for a failure.
	}
	if ruling == state.Believed {
		v.Reason = cmp.Or(v.Reason, "the reconciler answered: "+v.Outcome.String())
		if _, applied, err := settle(ctx, a.Pair, letter, record.Resolution{Verdict: v, By: "reconciler " + a.Reconciler.Name}); err != nil {
			return state.Pending, err
		} else if applied {
			a.Pair.Log.Info("dead letter settled", "id", letter.ID, "fence", letter.Fence, "reconciler", a.Reconciler.Name, "verdict", v.Outcome.String())
		}
	}
	a.Count(a.Reconciler.Name, cmp.Or(answers[ruling], v.Outcome.String()))
	return ruling, nil
}
