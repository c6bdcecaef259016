package attempt

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// waits has one watch for each running attempt that requests are waiting on.
type waits struct {
	*Ports
	slots *Slots

	mu        sync.Mutex
	byAttempt map[state.Attempt]*watch
}

type watch struct {
	waiters int
	stop    context.CancelFunc
	// next is what the record became. It is nil if it is gone or the watch broke.
	next *state.Record
	done chan struct{}
}

// await waits until the running attempt ends, or may have.
func (ws *waits) await(ctx context.Context, waiter, running *state.Record, giveUp time.Time) (*state.Record, error) {
	started := time.Now()
	if !started.Before(giveUp) {
		return nil, record.ErrInFlight
	}
	if err := ws.slots.take(waiter.Tenant); err != nil {
		return nil, err
	}
	defer ws.slots.give(waiter.Tenant)
	ctx, end := ws.Observer.Span(ctx, "idem.wait", waiter.ID)
	defer end()
	defer func() { ws.Observer.Waited(time.Since(started)) }()

	w := ws.join(running)
	defer ws.leave(running.Attempt(), w)
	select {
	case <-w.done:
		return w.next, nil
	case <-time.After(giveUp.Sub(started)):
		return nil, record.ErrInFlight
	case <-ctx.Done():
		return nil, errors.Join(record.ErrInFlight, ctx.Err())
	}
}

func (ws *waits) join(running *state.Record) *watch {
	attempt := running.Attempt()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byAttempt[attempt]
	if w == nil {
		ctx, stop := context.WithCancel(ws.Life)
		w = &watch{stop: stop, done: make(chan struct{})}
		if ws.byAttempt == nil {
			ws.byAttempt = map[state.Attempt]*watch{}
		}
		ws.byAttempt[attempt] = w
		go func() {
			w.next = ws.Await(ctx, running)
			ws.mu.Lock()
			ws.forget(attempt, w)
			ws.mu.Unlock()
			close(w.done)
		}()
	}
	w.waiters++
	return w
}

func (ws *waits) leave(attempt state.Attempt, w *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.waiters--; w.waiters == 0 {
		w.stop()
		ws.forget(attempt, w)
	}
}

// forget leaves a newer watch of the same attempt alone. The caller holds mu.
func (ws *waits) forget(attempt state.Attempt, w *watch) {
	if ws.byAttempt[attempt] == w {
		delete(ws.byAttempt, attempt)
	}
}
