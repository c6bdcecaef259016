//go:build unix

package faults

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

// wan has 40 ms round trips between regions, fsync on, and idem's default timing.
var wan = layout{delay: 20 * time.Millisecond, postgres: []pgtest.Option{pgtest.Fsync()}}

const (
	// observeLoss is how long a region stays lost, and sampleTime how long latency is sampled.
	observeLoss, sampleTime = 8 * time.Second, 3 * time.Second
	probeEvery              = 50 * time.Millisecond
)

// BenchmarkLoseRegion cuts a region off without warning while it has etcd's leader,
// which is the worst case. gap-s is the longest time in which one of the other instances
// finished no new payment, and refusal-s the slowest answer in the region cut off.
// Both are the worst of all rounds: use -benchtime 3x.
func BenchmarkLoseRegion(b *testing.B) {
	w := newWorld(b, wan)
	l := newLoad(b, w, 0, nil)
	for region, name := range regionNames {
		b.Run(name, func(b *testing.B) {
			var gap, refusal time.Duration
			for b.Loop() {
				w.moveLeader(b, region)
				for r, calls := range loseRegion(b, w, l, region) {
					if r != region {
						gap = max(gap, longestGap(calls))
						continue
					}
					for _, c := range calls {
						refusal = max(refusal, c.to-c.from)
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(gap.Seconds(), "gap-s")
			b.ReportMetric(refusal.Seconds(), "refusal-s")
		})
	}
}

// loseRegion sends fresh keys to every instance, before and during the loss of a region.
func loseRegion(b *testing.B, w *world, l *load, region int) (calls [regions + 1][]call) {
	fresh := func(in *instance) call {
		return l.request(in, payment{key: rand.Text(), path: bankPath}, 1, requestTimeout)
	}
	for _, in := range w.instances {
		testenv.Await(b, func() bool { return fresh(in).outcome == answered }, "payments in "+in.name)
	}
	var mu sync.Mutex
	var probes sync.WaitGroup
	probeFor := func(length time.Duration) {
		for end := now() + length; now() < end; time.Sleep(probeEvery) {
			for r := range w.instances {
				probes.Go(func() {
					c := fresh(w.instances[r])
					mu.Lock()
					defer mu.Unlock()
					calls[r] = append(calls[r], c)
				})
			}
		}
	}
	probeFor(time.Second)
	w.isolate(region)
	probeFor(observeLoss)
	probes.Wait()
	w.heal()
	w.awaitQuorum(b)
	return calls
}

// longestGap counts from the first request to the last, so that a region that never
// recovers shows too.
func longestGap(calls []call) (gap time.Duration) {
	var starts, marks []time.Duration
	for _, c := range calls {
		if starts = append(starts, c.from); c.outcome == answered {
			marks = append(marks, c.to)
		}
	}
	marks = append(marks, slices.Min(starts), slices.Max(starts))
	slices.Sort(marks)
	for i := 1; i < len(marks); i++ {
		gap = max(gap, marks[i]-marks[i-1])
	}
	return gap
}

// BenchmarkFreshKey compares the median time of Runner.Do on a fresh key with that of
// one plain Put through the same client, beside etcd's leader and away from it.
// Use -benchtime 1x.
func BenchmarkFreshKey(b *testing.B) {
	w := newWorld(b, wan)
	const here = 1
	runner, err := w.open(b, here).Start(b.Context(), store.RunnerConfig{})
	require.NoError(b, err)
	defer func() { assert.NoError(b, runner.Shutdown(b.Context())) }()
	value := strings.Repeat("v", 500)
	put := func() error {
		_, err := w.clients[here].Put(b.Context(), "/bench/"+rand.Text(), value)
		return err
	}
	fresh := func() error {
		_, err := runner.Do(b.Context(), store.Request{Key: rand.Text()}, func(context.Context) store.Verdict {
			return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 201, Body: []byte(value)}}
		})
		return err
	}
	for _, leader := range []int{here, 0} {
		for _, callers := range []int{1, 256} {
			b.Run(fmt.Sprintf("leader-here=%t/callers=%d", leader == here, callers), func(b *testing.B) {
				w.moveLeader(b, leader)
				var puts, keys []time.Duration
				for b.Loop() {
					puts, keys = append(puts, sample(b, callers, put)...), append(keys, sample(b, callers, fresh)...)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(medianMillis(puts), "put-ms")
				b.ReportMetric(medianMillis(keys), "key-ms")
				b.ReportMetric(medianMillis(keys)/medianMillis(puts), "key/put")
			})
		}
	}
}

func sample(b *testing.B, callers int, op func() error) []time.Duration {
	times := make([][]time.Duration, callers)
	var calling sync.WaitGroup
	end := now() + sampleTime
	for i := range callers {
		calling.Go(func() {
			for began := now(); began < end && assert.NoError(b, op()); began = now() {
				times[i] = append(times[i], now()-began)
			}
		})
	}
	calling.Wait()
	return slices.Concat(times...)
}

func medianMillis(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// BenchmarkArchivedReplay times replays over HTTP, far from both etcd's leader and the
// archive's primary. Anything under the 40 ms round trip has crossed no region.
// Use -benchtime 1x.
func BenchmarkArchivedReplay(b *testing.B) {
	short := wan
	short.flags = []string{"--hot-window", "1s"}
	w := newWorld(b, short)
	l := newLoad(b, w, 0, nil)
	w.moveLeader(b, 0)
	var times []time.Duration
	for b.Loop() {
		payments := make([]payment, 50)
		for i := range payments {
			payments[i] = payment{key: rand.Text(), path: bankPath}
		}
		archived(b, w, l, payments...)
		for _, p := range payments {
			c := l.request(w.instances[2], p, 1, requestTimeout)
			require.Equal(b, replayed, c.outcome)
			times = append(times, c.to-c.from)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMillis(times), "replay-ms")
}
