package batch

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// server works through calls in order, on synctest's clock. Like etcd, it also does those that have
// been given up.
type server struct {
	cost, distance time.Duration
	down           atomic.Bool

	mu   sync.Mutex
	free time.Time
}

func (s *server) serve(ctx context.Context, calls int) error {
	ctx, cancel := context.WithTimeout(ctx, 3*targetDelay)
	defer cancel()
	var answered <-chan time.Time
	if !s.down.Load() {
		s.mu.Lock()
		queued := max(0, time.Until(s.free)) + time.Duration(calls)*s.cost
		s.free, answered = time.Now().Add(queued), time.After(queued+s.distance)
		s.mu.Unlock()
	}
	select {
	case <-answered:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type sender func(ctx context.Context, n int) error

// batched returns a batcher before the server, and what calls it with an id for each number.
func (s *server) batched() (*Batcher[int, int], sender) {
	b := &Batcher[int, int]{Send: func(ctx context.Context, ins []int) ([]int, error) { return ins, s.serve(ctx, len(ins)) }}
	return b, func(ctx context.Context, n int) error {
		var id record.ID
		binary.BigEndian.PutUint64(id[:], uint64(n))
		_, err := b.Do(ctx, id, 0, n)
		return err
	}
}

// inBothWays runs a test with calls that go to the server in batches, and through a gate.
func inBothWays(t *testing.T, cost, distance time.Duration, test func(*testing.T, *server, sender)) {
	for name, connect := range map[string]func(*server) sender{
		"batcher": func(s *server) sender {
			_, send := s.batched()
			return send
		},
		"gate": func(s *server) sender {
			g := &Gate{}
			return func(ctx context.Context, _ int) error { return g.Do(ctx, func() error { return s.serve(ctx, 1) }) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &server{cost: cost, distance: distance}
				test(t, s, connect(s))
				time.Sleep(time.Minute) // The batches whose callers have left run out.
			})
		})
	}
}

// outcomes counts calls by how they ended. One in doubt may have landed.
type outcomes struct{ answered, refused, inDoubt atomic.Int64 }

// offer makes calls at a steady rate, whatever becomes of them, each with a claim's time. It counts
// those that began after skip.
func offer(t *testing.T, send sender, perSecond int, skip, length time.Duration) *outcomes {
	var callers sync.WaitGroup
	defer callers.Wait()
	seen, gap := &outcomes{}, time.Second/time.Duration(perSecond)
	for n := range int(length / gap) {
		time.Sleep(gap)
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
			defer cancel()
			switch err := send(ctx, n); {
			case time.Duration(n)*gap < skip:
			case err == nil:
				seen.answered.Add(1)
			case errors.Is(err, state.ErrNotSent):
				seen.refused.Add(1)
			default:
				seen.inDoubt.Add(1)
			}
		})
	}
	return seen
}

func TestAnOverloadedServerGoesOnAtItsCapacity(t *testing.T) {
	const capacity = 250
	inBothWays(t, time.Second/capacity, time.Millisecond, func(t *testing.T, _ *server, send sender) {
		seen := offer(t, send, 4*capacity, 10*time.Second, 20*time.Second)
		require.InEpsilon(t, 10*capacity, seen.answered.Load(), 0.1)
		require.Zero(t, seen.inDoubt.Load())
	})
}

// A payment's claim passes a gate. Its result then takes several calls, one after another.
func TestResultsGoBeforeClaims(t *testing.T) {
	const capacity, callsPerResult = 500, 4
	for name, gated := range map[string]bool{"in one queue": false, "behind a gate": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &server{cost: time.Second / capacity, distance: time.Millisecond}
				b, call := s.batched()
				g := &Gate{Behind: b.Behind}
				var lost atomic.Int64
				seen := offer(t, func(ctx context.Context, n int) (err error) {
					if gated {
						err = g.Do(ctx, func() error { return s.serve(ctx, 1) })
					} else {
						err = call(Yielding(ctx), n)
					}
					for i := 0; err == nil && i < callsPerResult; i++ {
						ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
						if call(ctx, n) != nil && n > 10*capacity {
							lost.Add(1)
						}
						cancel()
					}
					return err
				}, capacity, 10*time.Second, 30*time.Second)
				require.Zero(t, lost.Load(), "calls of results that failed")
				require.InEpsilon(t, 20*capacity/(1+callsPerResult), seen.answered.Load(), 0.15)
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestDistanceIsNotTakenForOverload(t *testing.T) {
	inBothWays(t, 0, 800*time.Millisecond, func(t *testing.T, _ *server, send sender) {
		require.EqualValues(t, 5000, offer(t, send, 500, 0, 10*time.Second).answered.Load())
	})
}

func TestAServerThatHasBecomeSlowerGetsItsLoadBack(t *testing.T) {
	inBothWays(t, 0, time.Millisecond, func(t *testing.T, s *server, send sender) {
		offer(t, send, 500, 0, time.Second)
		s.distance = 600 * time.Millisecond
		require.EqualValues(t, 5000, offer(t, send, 500, 10*time.Second, 20*time.Second).answered.Load())
	})
}

func TestTheWindowWidensAgainAfterAnOutage(t *testing.T) {
	inBothWays(t, 0, 200*time.Millisecond, func(t *testing.T, s *server, send sender) {
		s.down.Store(true)
		seen := offer(t, send, 500, 0, 8*time.Second)
		require.Zero(t, seen.answered.Load())
		require.Positive(t, seen.refused.Load())
		s.down.Store(false)
		// The narrowest window would let a quarter of these through.
		require.EqualValues(t, 10_000, offer(t, send, 2000, 0, 5*time.Second).answered.Load())
	})
}

func TestAGateKeepsNoRoomForACallThatWasGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, release := &Gate{window: window{limit: 1}}, make(chan struct{})
		go func() { _ = g.Do(t.Context(), func() error { <-release; return context.Canceled }) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, g.Do(ctx, func() error { panic("it was sent") }), state.ErrNotSent)
		close(release)
		require.NoError(t, g.Do(t.Context(), func() error { return nil }))
	})
}
