package batch

import (
	"context"
	"sync"
	"time"
)

// Gate holds calls back as a Batcher does, for a kind that can't share a round trip.
type Gate struct {
	// Behind, if set, tells that calls which matter more are waiting elsewhere. Calls then pass one
	// at a time.
	Behind func() bool

	mu     sync.Mutex
	queue  queue[passage]
	window window
}

// Do calls send once the server has room for it. If it never does, the error is state.ErrNotSent.
func (g *Gate) Do(ctx context.Context, send func() error) error {
	t := newTicket(ctx, passage{})
	g.mu.Lock()
	err := g.queue.add(t)
	g.admit()
	g.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	if err := g.refusal(t); err != nil {
		return err
	}
	err = send()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.window.leave(t.call, err)
	g.admit()
	return err
}

// refusal is nil for a call that has been admitted, even if its context has ended since.
func (g *Gate) refusal(t *ticket[passage]) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.taken || t.err != nil {
		return t.err
	}
	return t.givenUp()
}

// admit lets through what the window has room for. The caller holds mu.
func (g *Gate) admit() {
	for g.window.open() && (g.window.inFlight == 0 || g.Behind == nil || !g.Behind()) {
		t := g.queue.next(time.Now(), func(*passage) bool { return true })
		if t == nil {
			return
		}
		t.call = g.window.enter(1)
		close(t.done)
	}
}
