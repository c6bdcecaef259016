package sim

import (
	"cmp"
	"container/heap"
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing/synctest"
	"time"
)

// scheduler runs one event at a time on synctest's clock, and after each waits until every
// goroutine is blocked again.
//
// Only an event, or the one goroutine that it wakes, has the turn: the right to draw random
// numbers and to touch the world. The store's own timers and channels wake goroutines that
// don't have it. Those may only call await, which puts them in an order that does not
// depend on Go's scheduler.
type scheduler struct {
	rand   *rand.Rand
	epoch  time.Time
	events eventQueue
	serial int
	// hash sums up when each event ran, and what the trace says.
	hash uint64

	mu       sync.Mutex
	arrivals []arrival
	arrived  chan struct{}
}

// caller tells apart the goroutines that can reach await at one instant.
type caller struct {
	task       int
	verb, noun string
}

type arrival struct {
	caller
	stack []uintptr
	ctx   context.Context
	start func()
}

// origin tells apart two goroutines of one job that make the same call at the same instant.
func (a arrival) origin() (names string) {
	for frames, more := runtime.CallersFrames(a.stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		names += frame.Function + " "
	}
	return names
}

func newScheduler(seed uint64) *scheduler {
	return &scheduler{rand: rand.New(rand.NewPCG(seed, 0)), epoch: time.Now(), arrived: make(chan struct{}, 1)}
}

// now is the true time, since the start of the run.
func (s *scheduler) now() time.Duration { return time.Since(s.epoch) }

func (s *scheduler) chance(p float64) bool { return s.rand.Float64() < p }

// upTo is exact to the nanosecond, so that two timers practically never fire together.
func (s *scheduler) upTo(most time.Duration) time.Duration {
	return 1 + time.Duration(s.rand.Int64N(int64(most)))
}

func pick[T any](s *scheduler, from ...T) T { return from[s.rand.IntN(len(from))] }

func (s *scheduler) mix(n uint64) { s.hash = (s.hash ^ n) * 1099511628211 }

func (s *scheduler) after(d time.Duration, run func()) {
	s.serial++
	heap.Push(&s.events, event{s.now() + d, s.serial, run})
}

// await has the scheduler call start, which arranges for an event to call wake. It reports
// whether that came before ctx or life ended. Only then does the caller have the turn.
func (s *scheduler) await(ctx, life context.Context, who caller, start func(wake func())) bool {
	woken, stack := make(chan struct{}), make([]uintptr, 32)
	stack = stack[:runtime.Callers(2, stack)]
	s.mu.Lock()
	s.arrivals = append(s.arrivals, arrival{who, stack, ctx, func() {
		if life.Err() == nil {
			start(func() { close(woken) })
		}
	}})
	s.mu.Unlock()
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	select {
	case <-woken:
		return true
	case <-ctx.Done():
	case <-life.Done():
	}
	return false
}

// run goes on until done, which is asked between events.
func (s *scheduler) run(done func() bool) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for synctest.Wait(); !done(); synctest.Wait() {
		s.admit()
		if wait := s.events[0].at - s.now(); wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-s.arrived:
			}
			continue
		}
		next := heap.Pop(&s.events).(event)
		s.mix(uint64(next.at))
		next.run()
	}
}

func (s *scheduler) admit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.arrived:
	default:
	}
	slices.SortFunc(s.arrivals, func(a, b arrival) int {
		if a.caller == b.caller {
			return cmp.Compare(a.origin(), b.origin())
		}
		return cmp.Or(cmp.Compare(a.task, b.task), cmp.Compare(a.verb, b.verb), cmp.Compare(a.noun, b.noun))
	})
	for _, a := range s.arrivals {
		if a.ctx.Err() == nil {
			a.start()
		}
	}
	s.arrivals = s.arrivals[:0]
}

type event struct {
	at     time.Duration
	serial int
	run    func()
}

type eventQueue []event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}
func (q *eventQueue) Push(e any) { *q = append(*q, e.(event)) }
func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
