package bench

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// twoInstances returns a runner, another with a connection of its own, and the
// number of duplicates that wait in the second.
func twoInstances(b *testing.B) (first, second *store.Runner, waiters func() int) {
	env, registry := storetest.NewEnv(b), prometheus.NewRegistry()
	first = env.Start(storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.MaxOpenPerTenant, c.MaxOpen = manyWaiters, manyWaiters }))
	second = env.Start(storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Registerer = registry }))
	return first, second, func() int { return int(gauge(b, registry, "idem_waiters")) }
}

// hold starts the nth key and keeps it running until release is closed.
func hold(ctx context.Context, runner *store.Runner, n int64, release <-chan struct{}, group *errgroup.Group) error {
	started := make(chan error, 2)
	group.Go(func() error {
		req := requestOf(n)
		req.MaxExecution = time.Hour
		_, err := runner.Do(context.WithoutCancel(ctx), req, func(ctx context.Context) store.Verdict {
			started <- nil
			<-release
			return charge(ctx)
		})
		started <- err
		return err
	})
	return <-started
}

// BenchmarkWaiterWakes times from the end of the work, so it includes the finish.
func BenchmarkWaiterWakes(b *testing.B) {
	first, second, waiters := twoInstances(b)
	var delays []time.Duration
	for n := range int64(200) {
		var group errgroup.Group
		release := make(chan struct{})
		require.NoError(b, hold(b.Context(), first, n, release, &group))
		group.Go(func() error { return replay(second)(b.Context(), n) })
		testenv.Await(b, func() bool { return waiters() == 1 })
		released := time.Now()
		close(release)
		require.NoError(b, group.Wait())
		delays = append(delays, time.Since(released))
	}
	report(b, map[string]float64{"p50-ms": millis(median(delays))})
}

const manyWaiters = 10000

// BenchmarkWaiterMemory counts heap and stacks, etcd's share of each watch included.
func BenchmarkWaiterMemory(b *testing.B) {
	inUse := func() float64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapInuse + stats.StackInuse)
	}
	for name, keys := range map[string]int64{"one-key": 1, "a-key-each": manyWaiters} {
		b.Run(name, func(b *testing.B) {
			first, second, waiters := twoInstances(b)
			var group errgroup.Group
			release := make(chan struct{})
			counted(b, keys, func(ctx context.Context, n int64) error {
				return hold(ctx, first, n, release, &group)
			})
			before := inUse()
			for n := range int64(manyWaiters) {
				group.Go(func() error { return replay(second)(b.Context(), n%keys) })
				if (n+1)%1000 == 0 {
					testenv.Await(b, func() bool { return waiters() == int(n+1) })
				}
			}
			each := (inUse() - before) / manyWaiters
			close(release)
			require.NoError(b, group.Wait())
			report(b, map[string]float64{"KB/waiter": each / 1000})
		})
	}
}
