package batch

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// rig is a batcher that doubles numbers, and holds every batch until finish.
type rig struct {
	Batcher[int, int]
	gate    chan struct{}
	callers sync.WaitGroup

	seen    sync.Mutex
	batches [][]int
}

// newRig returns one whose eager batches are out, so that further calls gather.
func newRig(t *testing.T, failure error) *rig {
	r := &rig{gate: make(chan struct{})}
	r.Send = func(_ context.Context, ins []int) (outs []int, _ error) {
		r.seen.Lock()
		r.batches = append(r.batches, ins)
		r.seen.Unlock()
		<-r.gate
		for _, in := range ins {
			outs = append(outs, 2*in)
		}
		return outs, failure
	}
	for range eagerBatches {
		r.call(t.Context(), t, 0, 0, 0, failure)
	}
	require.Len(t, r.sent(), eagerBatches, "a lone call waits for nothing")
	return r
}

func (r *rig) call(ctx context.Context, t *testing.T, id byte, size, in int, want error) {
	r.callers.Go(func() {
		if out, err := r.Do(ctx, record.ID{id}, size, in); !errors.Is(err, want) || err == nil && out != 2*in {
			t.Errorf("call %d got %d and error %v, want error %v", in, out, err, want)
		}
	})
	synctest.Wait()
}

func (r *rig) sent() [][]int {
	r.seen.Lock()
	defer r.seen.Unlock()
	return slices.Clone(r.batches)
}

// finish returns the batches after the eager ones.
func (r *rig) finish() [][]int {
	time.Sleep(time.Second)
	close(r.gate)
	r.callers.Wait()
	return r.sent()[eagerBatches:]
}

func TestWhatSharesABatch(t *testing.T) {
	type call struct {
		id   byte
		size int
	}
	many, numbers := make([]call, MaxCalls+1), make([]int, MaxCalls+1)
	for i := range many {
		many[i].id, numbers[i] = byte(i), i
	}
	for name, c := range map[string]struct {
		calls []call
		want  [][]int
	}{
		"different ids":      {[]call{{1, 0}, {2, 0}, {3, 0}}, [][]int{{0, 1, 2}}},
		"one id twice":       {[]call{{1, 0}, {2, 0}, {1, 0}, {3, 0}}, [][]int{{0, 1}, {2, 3}}},
		"too many bytes":     {[]call{{1, MaxBytes - 1}, {2, 1}, {3, 1}}, [][]int{{0, 1}, {2}}},
		"one oversized call": {[]call{{1, 1}, {2, 2 * MaxBytes}, {3, 1}}, [][]int{{0}, {1}, {2}}},
		"too many calls":     {many, [][]int{numbers[:MaxCalls], numbers[MaxCalls:]}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, nil)
				for i, call := range c.calls {
					r.call(t.Context(), t, call.id, call.size, i, nil)
				}
				require.Equal(t, c.want, r.finish())
			})
		})
	}
}

func TestACallGoesBeforeThoseThatYield(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan []int, 3)
		b := &Batcher[int, int]{Send: func(_ context.Context, ins []int) ([]int, error) {
			sent <- ins
			time.Sleep(time.Second)
			return ins, nil
		}}
		var all sync.WaitGroup
		for n := range 6 {
			ctx := t.Context()
			if n < 4 {
				ctx = Yielding(ctx)
			}
			all.Go(func() { _, _ = b.Do(ctx, record.ID{byte(n)}, 0, n) })
			synctest.Wait()
		}
		all.Wait()
		require.Equal(t, [][]int{{0}, {1}, {4, 5, 2, 3}}, [][]int{<-sent, <-sent, <-sent})
	})
}

func TestCallsAboutOneIDDoNotStarveThoseThatYield(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &Batcher[int, int]{Send: func(_ context.Context, ins []int) ([]int, error) {
			time.Sleep(time.Millisecond)
			return ins, nil
		}}
		polling, stop := context.WithCancel(t.Context())
		var pollers sync.WaitGroup
		for range 20 {
			pollers.Go(func() {
				for polling.Err() == nil {
					_, _ = b.Do(polling, record.ID{1}, 0, 0)
				}
			})
		}
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(Yielding(t.Context()), time.Second)
		defer cancel()
		_, err := b.Do(ctx, record.ID{2}, 0, 0)
		stop()
		pollers.Wait()
		time.Sleep(time.Second) // The last batches run out.
		require.NoError(t, err)
	})
}

func TestAFailureReachesEveryCallOfItsBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failure := errors.New("down")
		r := newRig(t, failure)
		r.call(t.Context(), t, 1, 0, 1, failure)
		r.call(t.Context(), t, 2, 0, 2, failure)
		require.Equal(t, [][]int{{1, 2}}, r.finish())
	})
}

func TestACallThatIsGivenUpSparesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		queued, cancel := context.WithTimeout(t.Context(), batchSpacing/2)
		defer cancel()
		sent, cancel := context.WithTimeout(t.Context(), 2*batchSpacing)
		defer cancel()
		r.call(queued, t, 1, 0, 1, context.DeadlineExceeded)
		r.call(sent, t, 2, 0, 2, context.DeadlineExceeded)
		r.call(t.Context(), t, 3, 0, 3, nil)
		require.Equal(t, [][]int{{2, 3}}, r.finish())
	})
}

func TestOnlyACallThatNeverLeftTheQueueIsNotSent(t *testing.T) {
	for wait, notSent := range map[time.Duration]bool{batchSpacing / 2: true, 3 * batchSpacing: false} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, nil)
			ctx, cancel := context.WithTimeout(t.Context(), wait)
			defer cancel()
			_, err := r.Do(ctx, record.ID{1}, 0, 1)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Equal(t, notSent, errors.Is(err, state.ErrNotSent))
			require.Equal(t, notSent, len(r.finish()) == 0)
		})
	}
}

func TestACallThatHasUsedUpHalfOfItsTimeIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		ctx, cancel := context.WithTimeout(t.Context(), 2*batchSpacing-1)
		defer cancel()
		r.call(ctx, t, 1, 0, 1, state.ErrBacklog)
		r.call(t.Context(), t, 2, 0, 2, nil)
		require.Equal(t, [][]int{{2}}, r.finish())
	})
}

func TestBatchesInFlightAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, nil)
		for i := range maxBatches {
			r.call(t.Context(), t, 1, 0, i, nil)
		}
		time.Sleep(time.Second)
		require.Len(t, r.sent(), maxBatches)
		require.Len(t, r.finish(), maxBatches, "the rest go once there is room")
	})
}

func TestAFullQueueRefusesWithoutSending(t *testing.T) {
	b := Batcher[int, int]{queue: queue[call[int, int]]{first: make([]*ticket[call[int, int]], maxQueued)}}
	_, err := b.Do(t.Context(), record.ID{}, 0, 1)
	require.ErrorIs(t, err, record.ErrOverloaded)
	require.ErrorIs(t, err, state.ErrNotSent)
}
