package batch

import (
	"context"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const maxQueued = 1 << 16

var (
	errQueueFull = state.Mark(fmt.Errorf("%w: %d calls to the store are queued", record.ErrOverloaded, maxQueued), state.ErrNotSent)
	errTooLate   = state.Mark(state.ErrBacklog, state.ErrNotSent)
)

// ticket is a call's place in a queue. T is what the queue's owner keeps of the call.
type ticket[T any] struct {
	call     T
	ctx      context.Context
	queuedAt time.Time
	// taken tells that it has left the queue to be sent. The owner then closes done in its own time.
	taken bool
	err   error
	done  chan struct{}
}

func newTicket[T any](ctx context.Context, call T) *ticket[T] {
	return &ticket[T]{call: call, ctx: ctx, queuedAt: time.Now(), done: make(chan struct{})}
}

// tooLate reports whether the call has waited for longer than it has left. If it were sent, it might
// well be given up before its answer came.
func (t *ticket[T]) tooLate(now time.Time) bool {
	deadline, ok := t.ctx.Deadline()
	return ok && now.Sub(t.queuedAt) > deadline.Sub(now)
}

// givenUp is the error of a call whose context has ended. The caller holds the queue's lock.
func (t *ticket[T]) givenUp() error {
	if t.taken {
		return t.ctx.Err()
	}
	return state.Mark(t.ctx.Err(), state.ErrNotSent) // next passes it over from now on.
}

type yieldKey struct{}

// Yielding returns a context whose calls wait while any other does. It is for work that has not
// started, which can still be refused cleanly.
func Yielding(ctx context.Context) context.Context { return context.WithValue(ctx, yieldKey{}, true) }

// queue has the calls that wait to be sent. Those that yield go after all the others.
type queue[T any] struct {
	first, yielding []*ticket[T]
}

func (q *queue[T]) len() int { return len(q.first) + len(q.yielding) }

func (q *queue[T]) add(t *ticket[T]) error {
	switch {
	case q.len() >= maxQueued:
		return errQueueFull
	case t.ctx.Value(yieldKey{}) != nil:
		q.yielding = append(q.yielding, t)
	default:
		q.first = append(q.first, t)
	}
	return nil
}

// next takes the call whose turn it is, or nil. One that yields takes a place that the first in line
// does not fit, or a stream of calls about one id would keep all such calls waiting.
func (q *queue[T]) next(now time.Time, fits func(*T) bool) *ticket[T] {
	if t := nextOf(&q.first, now, fits); t != nil {
		return t
	}
	return nextOf(&q.yielding, now, fits)
}

// nextOf takes the head of a line, unless there is none or it does not fit. On its way it drops the
// calls that were given up, and refuses those that are too late.
func nextOf[T any](line *[]*ticket[T], now time.Time, fits func(*T) bool) *ticket[T] {
	for len(*line) > 0 {
		t := (*line)[0]
		switch {
		case t.ctx.Err() != nil:
		case t.tooLate(now):
			t.err = errTooLate
			close(t.done)
		case !fits(&t.call):
			return nil
		default:
			t.taken = true
		}
		if (*line)[0], *line = nil, (*line)[1:]; t.taken {
			return t
		}
	}
	return nil
}
