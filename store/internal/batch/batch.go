// Package batch gathers concurrent calls about single keys into batches, so that many
// requests share one round trip and one write to disk.
package batch

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Bounds of a batcher.
const (
	// MaxCalls fits a transaction in etcd, where a read takes two operations.
	MaxCalls = 50
	// MaxBytes is passed only by a single call.
	MaxBytes  = 1 << 20
	maxQueued = 1 << 16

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
	queue    []*pending[In, Out]
	inFlight int
	lastSent time.Time
	timerSet bool
	// gathering means that a caller is about to dispatch.
	gathering bool
}

type pending[In, Out any] struct {
	ctx  context.Context
	id   record.ID
	size int
	in   In
	out  Out
	err  error
	done chan struct{}
}

// Do returns when the call's batch has, or ctx ends. After any error but
// state.ErrNotSent, the call may have been sent.
func (b *Batcher[In, Out]) Do(ctx context.Context, id record.ID, size int, in In) (out Out, err error) {
	call := &pending[In, Out]{ctx: ctx, id: id, size: size, in: in, done: make(chan struct{})}
	b.mu.Lock()
	if len(b.queue) >= maxQueued {
		b.mu.Unlock()
		return out, state.Mark(fmt.Errorf("%w: %d calls to the store are queued", record.ErrOverloaded, maxQueued), state.ErrNotSent)
	}
	b.queue = append(b.queue, call)
	if !b.gathering {
		// Callers come in waves, as a batch wakes them. Yielding lets the rest of this
		// wave join, and costs a lone call next to nothing.
		b.gathering = true
		b.mu.Unlock()
		runtime.Gosched()
		b.mu.Lock()
		b.gathering = false
		if b.inFlight == 0 && len(b.queue) == 1 && b.queue[0] == call && ctx.Err() == nil {
			// It is alone, so sending from its own goroutine saves two wake-ups.
			b.queue, b.inFlight = nil, 1
			b.mu.Unlock()
			b.flush(ctx, []*pending[In, Out]{call})
			return call.out, call.err
		}
		b.dispatch()
	}
	b.mu.Unlock()
	select {
	case <-call.done:
		return call.out, call.err
	case <-ctx.Done():
		return out, ctx.Err()
	}
}

// dispatch sends what may go now. The caller holds mu.
func (b *Batcher[In, Out]) dispatch() {
	for len(b.queue) > 0 && b.inFlight < maxBatches {
		if b.inFlight >= eagerBatches && len(b.queue) < MaxCalls {
			if wait := batchSpacing - time.Since(b.lastSent); wait > 0 {
				b.dispatchAfter(wait)
				return
			}
		}
		if batch := b.take(); len(batch) > 0 {
			b.inFlight++
			b.lastSent = time.Now()
			go b.flush(context.Background(), batch)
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

// take removes the next batch from the queue, and drops calls that were given up.
func (b *Batcher[In, Out]) take() []*pending[In, Out] {
	batch := make([]*pending[In, Out], 0, min(len(b.queue), MaxCalls))
	size := 0
	for len(b.queue) > 0 && len(batch) < MaxCalls {
		call := b.queue[0]
		if call.ctx.Err() == nil {
			size += call.size
			clashes := func(other *pending[In, Out]) bool {
				return other.id == call.id || b.Clash != nil && b.Clash(other.in, call.in)
			}
			if len(batch) > 0 && size > MaxBytes || slices.ContainsFunc(batch, clashes) {
				break
			}
			batch = append(batch, call)
		}
		b.queue[0] = nil
		b.queue = b.queue[1:]
	}
	return batch
}

func (b *Batcher[In, Out]) flush(ctx context.Context, batch []*pending[In, Out]) {
	ins := make([]In, len(batch))
	for i, call := range batch {
		ins[i] = call.in
	}
	outs, err := b.Send(ctx, ins)
	for i, call := range batch {
		if call.err = err; err == nil {
			call.out = outs[i]
		}
		close(call.done)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	b.dispatch()
}
