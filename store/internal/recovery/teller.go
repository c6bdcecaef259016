package recovery

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

const (
	// maxDeliveries is how many events are under way at once. A walk ends after that many
	// failures in a row, so a receiver that is down gets only a few dozen a second.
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
	pauses retry.Pauses
	due    time.Time
}

var noSetback = setback{pauses: *retry.NewPauses(firstDeliveryPause, maxDeliveryPause)}

// telling is one run of the job.
type telling struct {
	Teller
	failureLog rate.Sometimes
	// newest is the key of the last event that has had its first try. Retries go round those up to
	// it in laps, and retried is how far this lap has come.
	newest, retried string
	restUntil       time.Time

	mu sync.Mutex
	// setbacks has those of this lap, and earlier those of the last. The rest are of events that are gone.
	setbacks, earlier map[string]setback
	inARow            int
}

// Run does the job until ctx ends, or until it has to start over. New events go before retries,
// and retries take turns, so those that the receiver always refuses shut no other out.
func (t Teller) Run(ctx context.Context) error {
	r := &telling{Teller: t, failureLog: rate.Sometimes{Interval: 10 * time.Second}, setbacks: map[string]setback{}}
	return sweep(ctx, t.Pair.Hot.Watches.Events(ctx), func() error { return r.pass(ctx) })
}

func (r *telling) pass(ctx context.Context) error {
	if time.Now().Before(r.restUntil) {
		return nil
	}
	whole, err := r.walk(ctx, &r.newest, func(string) bool { return true })
	if whole && err == nil {
		whole, err = r.walk(ctx, &r.retried, func(key string) bool { return key <= r.newest })
	}
	if !whole {
		r.restUntil = time.Now().Add(firstDeliveryPause)
		return err
	}
	// newest falls back, so that one event from a clock that is ahead does not make all others seem old.
	r.newest, r.retried, r.earlier, r.setbacks = r.retried, "", r.setbacks, map[string]setback{}
	return err
}

// walk moves a key on through the events that are within a range, and sends those that are due.
// It reports whether it came to the end.
func (r *telling) walk(ctx context.Context, key *string, within func(key string) bool) (whole bool, err error) {
	var deliveries errgroup.Group
	deliveries.SetLimit(maxDeliveries)
	defer func() { err = errors.Join(err, deliveries.Wait()) }()
	r.inARow = 0
	for pending, err := range r.Pair.Hot.Events.After(ctx, *key) {
		if err != nil || r.receiverIsDown() {
			return false, err
		}
		if !within(pending.Key) {
			break
		}
		*key = pending.Key
		if last := r.setbackOf(pending.Key); time.Now().Before(last.due) {
			r.remember(pending.Key, last, 0)
			continue
		}
		deliveries.Go(func() error { return r.deliver(ctx, pending.Key, pending.Event, pending.Err) })
	}
	return true, nil
}

func (r *telling) deliver(ctx context.Context, key string, event record.Event, damage error) error {
	if damage != nil {
		r.Pair.Log.Error("dropping an event that is damaged", "error", damage)
	} else if err := callApp(ctx, "receiver", func(ctx context.Context) error { return r.Deliver(ctx, event) }); err != nil {
		if ctx.Err() == nil {
			r.failureLog.Do(func() {
				r.Pair.Log.Warn("cannot deliver an event", "id", event.Record.ID, "type", event.Type, "error", err)
			})
		}
		next := r.setbackOf(key)
		next.due = time.Now().Add(next.pauses.NextBackOff())
		r.remember(key, next, 1)
		return nil
	}
	r.mu.Lock()
	r.inARow = 0
	r.mu.Unlock()
	return r.Pair.Hot.Events.Remove(ctx, key)
}

func (r *telling) setbackOf(key string) setback {
	r.mu.Lock()
	defer r.mu.Unlock()
	return cmp.Or(r.setbacks[key], r.earlier[key], noSetback)
}

func (r *telling) remember(key string, s setback, failures int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setbacks[key], r.inARow = s, r.inARow+failures
}

func (r *telling) receiverIsDown() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inARow >= maxDeliveries
}
