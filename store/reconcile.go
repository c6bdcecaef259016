package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

// Bounds on asking one reconciler.
const (
	maxQuestions    = 32 // at once
	questionTimeout = 30 * time.Second
	firstAskPause   = 500 * time.Millisecond
	maxAskPause     = 5 * time.Minute
	dueInterval     = 100 * time.Millisecond
)

// deadLetter is what the reconciling process remembers of one. Its times are on
// this process's monotonic clock.
type deadLetter struct {
	record    *Record
	seen, due time.Time
	asking    bool
	pauses    *backoff.ExponentialBackOff
}

// docket holds the dead letters of one reconciler, by attempt.
type docket struct {
	mu      sync.Mutex
	letters map[docketKey]*deadLetter
	added   chan struct{}
}

type docketKey struct {
	id    ID
	fence int64
}

// reconcile is the elected job that asks one reconciler about its dead letters.
func (r *Runner) reconcile(ctx context.Context, reconciler Reconciler) error {
	d := &docket{added: make(chan struct{}, 1)}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return sweep(ctx, r.store.notify(ctx, r.store.keys.doubts), func() error { return d.reload(ctx, r.store, reconciler.Name) })
	})
	limiter := rate.NewLimiter(rate.Limit(r.cfg.ReconcileRate), 1+int(r.cfg.ReconcileRate/10))
	var questions errgroup.Group
	questions.SetLimit(maxQuestions)
	for ctx.Err() == nil {
		for _, letter := range d.takeDue() {
			if limiter.Wait(ctx) != nil {
				break
			}
			questions.Go(func() error {
				d.reschedule(letter, r.ask(ctx, reconciler, letter))
				return nil
			})
		}
		select {
		case <-d.added:
		case <-time.After(dueInterval):
		case <-ctx.Done():
		}
	}
	_ = questions.Wait() // they return no errors
	return group.Wait()
}

func (d *docket) reload(ctx context.Context, s *Store, reconciler string) error {
	var records []*Record
	for record, err := range s.openRecords(ctx) {
		if err != nil {
			return err
		}
		if record.State == InDoubt && record.Reconciler == reconciler {
			records = append(records, record)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	letters, now := make(map[docketKey]*deadLetter, len(records)), time.Now()
	for _, record := range records {
		key := docketKey{record.ID, record.Fence}
		if letters[key] = d.letters[key]; letters[key] == nil {
			letters[key] = &deadLetter{record: record, seen: now, due: now, pauses: newBackoff(firstAskPause, maxAskPause)}
		}
		// An attempt that has ended need not be waited for as long.
		if letter := letters[key]; !letter.asking && record.NoEffectWait() < letter.record.NoEffectWait() {
			letter.record, letter.due = record, now
		}
	}
	d.letters = letters
	select {
	case d.added <- struct{}{}:
	default:
	}
	return nil
}

// takeDue returns the dead letters to ask about now, those never asked about first.
func (d *docket) takeDue() []*deadLetter {
	d.mu.Lock()
	defer d.mu.Unlock()
	var fresh, again []*deadLetter
	now := time.Now()
	for _, letter := range d.letters {
		switch {
		case letter.asking || letter.due.After(now):
		case letter.due.Equal(letter.seen):
			fresh = append(fresh, letter)
		default:
			again = append(again, letter)
		}
	}
	// A short round lets a new dead letter pass thousands that stay pending.
	due := append(fresh, again...)
	due = due[:min(len(due), 8*maxQuestions)]
	for _, letter := range due {
		letter.asking = true
	}
	return due
}

func (d *docket) reschedule(letter *deadLetter, pause time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	letter.asking, letter.due = false, time.Now().Add(pause)
}

// ask puts one question and stores the verdict. It returns when to ask again.
func (r *Runner) ask(ctx context.Context, reconciler Reconciler, letter *deadLetter) time.Duration {
	record := letter.record
	tooEarlyBy := record.NoEffectWait() - time.Since(letter.seen)
	v, err := reconciler.ask(ctx, record)
	var g guards
	if err == nil && v.Outcome == NoEffect && reconciler.Fences {
		g, err = r.store.refresh(ctx)
	}
	switch {
	case err != nil:
	case v.Outcome == NoEffect && !reconciler.Fences && tooEarlyBy > 0:
		r.metrics.verdicts.WithLabelValues(reconciler.Name, "too_early").Inc()
		return min(letter.pauses.NextBackOff(), record.NoEffectWait()-time.Since(letter.seen))
	case g.meta != nil && g.meta.distrusts(record):
		r.metrics.verdicts.WithLabelValues(reconciler.Name, "distrusted").Inc()
	case v.Outcome == Executed || v.Outcome == NoEffect:
		if v.Reason == "" {
			v.Reason = "the reconciler answered: " + v.Outcome.String()
		}
		var applied bool
		if _, applied, err = r.store.settle(ctx, record, v, "reconciler "+reconciler.Name); applied {
			r.log.Info("dead letter settled", "id", record.ID, "fence", record.Fence, "reconciler", reconciler.Name, "verdict", v.Outcome.String())
		}
		if err == nil {
			r.metrics.verdicts.WithLabelValues(reconciler.Name, v.Outcome.String()).Inc()
			return maxAskPause // the next reload drops it
		}
	default:
		r.metrics.verdicts.WithLabelValues(reconciler.Name, "pending").Inc()
	}
	if err != nil && ctx.Err() == nil {
		r.metrics.verdicts.WithLabelValues(reconciler.Name, "error").Inc()
		r.reconcileLog.Do(func() {
			r.log.Warn("cannot settle a dead letter", "id", record.ID, "reconciler", reconciler.Name, "error", err)
		})
	}
	return letter.pauses.NextBackOff()
}

// ask calls the user's function with a time limit, and survives its panic.
func (r Reconciler) ask(ctx context.Context, record *Record) (v Verdict, err error) {
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the reconciler panicked with a %T", value)
		}
	}()
	return r.Ask(ctx, *record)
}
