package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

const (
	// maxDeliveries is how many events are under way at once. A pass ends after that many
	// failures in a row, so a receiver that is down gets no more than this a second.
	maxDeliveries = 16
	// The pauses before an event that was not taken is sent again.
	firstDeliveryPause = time.Second
	maxDeliveryPause   = time.Minute
)

// Teller is the elected job that tells the app of events. It removes one only after it has
// been taken, so each is sent at least once. No request waits for it.
type Teller struct {
	Pair    *tiers.Pair
	Deliver func(context.Context, record.Event) error
}

// setback is what is remembered of an event that was not taken.
type setback struct {
	pause time.Duration
	due   time.Time
}

// round is one pass over the events.
type round struct {
	Teller
	failureLog *rate.Sometimes
	before     map[string]setback

	mu       sync.Mutex
	setbacks map[string]setback
	inARow   int
}

// Run does the job until ctx ends, or until it has to start over. Each event has its own
// pause, so one that the receiver always refuses holds up no other.
func (t Teller) Run(ctx context.Context) error {
	failureLog, setbacks := &rate.Sometimes{Interval: 10 * time.Second}, map[string]setback{}
	var restUntil time.Time
	return sweep(ctx, t.Pair.Hot.Watches.Events(ctx), func() error {
		if time.Now().Before(restUntil) {
			return nil
		}
		r := &round{Teller: t, failureLog: failureLog, before: setbacks, setbacks: map[string]setback{}}
		whole, err := r.run(ctx)
		if whole {
			clear(setbacks) // The rest are of events that are gone.
		} else {
			restUntil = time.Now().Add(firstDeliveryPause)
		}
		maps.Copy(setbacks, r.setbacks)
		return err
	})
}

// run reports whether it came to the last event.
func (r *round) run(ctx context.Context) (whole bool, err error) {
	var deliveries errgroup.Group
	deliveries.SetLimit(maxDeliveries)
	defer func() { err = errors.Join(err, deliveries.Wait()) }()
	for pending, err := range r.Pair.Hot.Events.All(ctx) {
		if err != nil || r.receiverIsDown() {
			return false, err
		}
		if last := r.before[pending.Key]; time.Now().Before(last.due) {
			r.remember(pending.Key, last, 0)
			continue
		}
		deliveries.Go(func() error { return r.deliver(ctx, pending) })
	}
	return true, nil
}

func (r *round) deliver(ctx context.Context, pending hot.Pending) error {
	if pending.Err != nil {
		r.Pair.Log.Error("dropping an event that is damaged", "error", pending.Err)
	} else if err := r.call(ctx, pending.Event); err != nil {
		if ctx.Err() == nil {
			r.failureLog.Do(func() {
				r.Pair.Log.Warn("cannot deliver an event", "id", pending.Record.ID, "type", pending.Type, "error", err)
			})
		}
		pause := min(max(2*r.before[pending.Key].pause, firstDeliveryPause), maxDeliveryPause)
		r.remember(pending.Key, setback{pause, time.Now().Add(pause)}, 1)
		return nil
	}
	r.mu.Lock()
	r.inARow = 0
	r.mu.Unlock()
	return r.Pair.Hot.Events.Remove(ctx, pending.Key)
}

// call calls the user's function with a time limit, and survives its panic.
func (t Teller) call(ctx context.Context, e record.Event) (err error) {
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the receiver panicked with a %T", value)
		}
	}()
	return t.Deliver(ctx, e)
}

func (r *round) remember(key string, s setback, failures int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setbacks[key], r.inARow = s, r.inARow+failures
}

func (r *round) receiverIsDown() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inARow >= maxDeliveries
}
