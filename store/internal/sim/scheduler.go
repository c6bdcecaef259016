package sim

import (
	"cmp"
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sort"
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
	rand  *rand.Rand
	epoch time.Time
	// events has the next one last, since most are added shortly before they are due.
	events []event
	// hash sums up when each event ran, and what the trace says.
	hash uint64

	mu       sync.Mutex
	arrivals []*arrival
	arrived  chan struct{}
}

// caller tells apart the goroutines that can reach await at one instant.
type caller struct {
	task       int
	verb, noun string
}

type event struct {
	at  time.Duration
	run func()
}

// arrival is a goroutine that is blocked in await.
type arrival struct {
	caller
	ctx, life context.Context
	start     func(wake func())
	// line is closed to wake the goroutine. Until then, it answers a message with its stack.
	line chan string
}

func (a *arrival) gone() bool { return a.ctx.Err() != nil || a.life.Err() != nil }

// origin tells apart two goroutines of one job that make the same call at the same instant.
// That is rare and a stack is slow to read, so the goroutine is only asked for it now.
func (a *arrival) origin() string {
	a.line <- ""
	return <-a.line
}

// stack names the functions that led to await.
func stack() (names string) {
	pcs := make([]uintptr, 32)
	for frames, more := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs)]), true; more; {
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

// after schedules an event. Those of one instant run in the order in which they were scheduled.
func (s *scheduler) after(d time.Duration, run func()) {
	at := s.now() + d
	i := sort.Search(len(s.events), func(i int) bool { return s.events[i].at <= at })
	s.events = slices.Insert(s.events, i, event{at, run})
}

// await has the scheduler call start, which arranges for an event to call wake. It reports
// whether that came before ctx or life ended. Only then does the caller have the turn.
func (s *scheduler) await(ctx, life context.Context, who caller, start func(wake func())) bool {
	a := &arrival{who, ctx, life, start, make(chan string)}
	s.mu.Lock()
	s.arrivals = append(s.arrivals, a)
	s.mu.Unlock()
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	for {
		select {
		case _, asked := <-a.line:
			if !asked {
				return true
			}
			a.line <- stack()
		case <-ctx.Done():
			return false
		case <-life.Done():
			return false
		}
	}
}

// run goes on until done, which is asked between events.
func (s *scheduler) run(done func() bool) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for synctest.Wait(); !done(); synctest.Wait() {
		s.admit()
		last := len(s.events) - 1
		next := s.events[last]
		if wait := next.at - s.now(); wait > 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-s.arrived:
			}
			continue
		}
		s.events = s.events[:last]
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
	s.arrivals = slices.DeleteFunc(s.arrivals, (*arrival).gone)
	slices.SortFunc(s.arrivals, func(a, b *arrival) int {
		if a.caller == b.caller {
			return cmp.Compare(a.origin(), b.origin())
		}
		return cmp.Or(cmp.Compare(a.task, b.task), cmp.Compare(a.verb, b.verb), cmp.Compare(a.noun, b.noun))
	})
	for _, a := range s.arrivals {
		a.start(func() { close(a.line) })
	}
	s.arrivals = s.arrivals[:0]
}
