// Package batch gathers concurrent calls about single keys into batches, so that many
// requests share one round trip and one write to disk. It holds calls back from a server that
// is falling behind.
package batch

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/store/record"
)

// Bounds of a batcher.
const (
	// MaxCalls fits a transaction in etcd, where a read takes two operations.
	MaxCalls = 50
	// MaxBytes is passed only by a single call.
	MaxBytes = 1 << 20

	// Up to eagerBatches go out at once, so a lone call waits for nothing. Further
	// ones keep batchSpacing apart: calls then gather into batches when the CPU is
	// the limit, but don't queue for a round trip when distance is.
	eagerBatches = 2
	batchSpacing = 2 * time.Millisecond
	maxBatches   = 64
)

// Batcher turns concurrent calls into batches, each with at most one call per id.
type Batcher[In, Out any] struct {
	// Send answers each input in order, or fails them all. It bounds its own time.
	Send func(context.Context, []In) ([]Out, error)
	// Clash, if set, keeps more calls apart than those with one id.
	Clash func(a, b In) bool

	mu       sync.Mutex
	queue    queue[call[In, Out]]
	window   window
	inFlight int
	lastSent time.Time
	timerSet bool
	// gathering means that a caller is about to dispatch.
	gathering bool
}

type call[In, Out any] struct {
	id   record.ID
	size int
	in   In
	out  Out
}

// Do returns when the call's batch has, or ctx ends. After any error but
// state.ErrNotSent, the call may have been sent.
func (b *Batcher[In, Out]) Do(ctx context.Context, id record.ID, size int, in In) (out Out, err error) {
	t := newTicket(ctx, call[In, Out]{id: id, size: size, in: in})
	b.mu.Lock()
	if err := b.queue.add(t); err != nil {
		b.mu.Unlock()
		return out, err
	}
	if !b.gathering {
		// Callers come in waves, as a batch wakes them. Yielding lets the rest of this
		// wave join, and costs a lone call next to nothing.
		b.gathering = true
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
		b.gathering = false
		if b.inFlight == 0 && b.queue.len() == 1 && !t.taken && t.err == nil && ctx.Err() == nil {
			// It is alone, so sending from its own goroutine saves two wake-ups.
			b.queue, b.inFlight = queue[call[In, Out]]{}, 1
			p := b.window.enter(1)
			b.mu.Unlock()
			b.flush(ctx, []*ticket[call[In, Out]]{t}, p)
			return t.call.out, t.err
		}
		b.dispatch()
	}
	b.mu.Unlock()
	select {
	case <-t.done:
		return t.call.out, t.err
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		return out, t.givenUp()
	}
}

// Behind reports whether a call that does not yield waits for the server to have room.
func (b *Batcher[In, Out]) Behind() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.queue.first) > 0 && !b.window.open()
}

// dispatch sends what may go now. The caller holds mu.
func (b *Batcher[In, Out]) dispatch() {
	for b.queue.len() > 0 && b.inFlight < maxBatches && b.window.open() {
		if b.inFlight >= eagerBatches && b.queue.len() < MaxCalls {
			if wait := batchSpacing - time.Since(b.lastSent); wait > 0 {
				b.dispatchAfter(wait)
				return
			}
		}
		if batch := b.take(); len(batch) > 0 {
			b.inFlight++
			b.lastSent = time.Now()
			go b.flush(context.Background(), batch, b.window.enter(len(batch)))
		}
	}
}

func (b *Batcher[In, Out]) dispatchAfter(wait time.Duration) {
	if b.timerSet {
		return
	}
	b.timerSet = true
	time.AfterFunc(wait, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.timerSet = false
		b.dispatch()
	})
}

// take removes the next batch from the queue.
func (b *Batcher[In, Out]) take() []*ticket[call[In, Out]] {
	batch := make([]*ticket[call[In, Out]], 0, min(b.queue.len(), MaxCalls))
	size := 0
	fits := func(c *call[In, Out]) bool {
		clashes := func(other *ticket[call[In, Out]]) bool {
			return other.call.id == c.id || b.Clash != nil && b.Clash(other.call.in, c.in)
		}
		return len(batch) == 0 || size+c.size <= MaxBytes && !slices.ContainsFunc(batch, clashes)
	}
	for now := time.Now(); len(batch) < MaxCalls; {
		t := b.queue.next(now, fits)
		if t == nil {
			break
		}
		batch, size = append(batch, t), size+t.call.size
	}
	return batch
}

func (b *Batcher[In, Out]) flush(ctx context.Context, batch []*ticket[call[In, Out]], p passage) {
	ins := make([]In, len(batch))
	for i, t := range batch {
		ins[i] = t.call.in
	}
	outs, err := b.Send(ctx, ins)
	for i, t := range batch {
		if t.err = err; err == nil {
			t.call.out = outs[i]
		}
		close(t.done)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	b.window.leave(p, err)
	b.dispatch()
}
