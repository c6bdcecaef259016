package bench

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store"
)

// paced starts op at a steady rate, however the earlier calls fare, and returns their sorted
// times. Each counts from when it was due, so a stall counts for every call that it holds up.
func paced(b *testing.B, perSecond int, length time.Duration, op operation) []time.Duration {
	times, began := make([]time.Duration, int(length.Seconds())*perSecond), time.Now()
	var calls sync.WaitGroup
	for n := range times {
		due := began.Add(time.Duration(n) * time.Second / time.Duration(perSecond))
		time.Sleep(time.Until(due))
		calls.Go(func() {
			assert.NoError(b, op(b.Context(), int64(n)))
			times[n] = time.Since(due)
		})
	}
	calls.Wait()
	slices.Sort(times)
	return times
}

// BenchmarkBesideLargeResponses times one tenant's 100 fresh keys a second, first alone and then
// beside another's 20 responses a second of 1 MB. All settings are the defaults, under which
// eviction begins after about 40 s.
func BenchmarkBesideLargeResponses(b *testing.B) {
	const smallRate, largeRate = 100, 20
	runner := startIdem(b, startEtcd(b, 1, 0)[0], store.RunnerConfig{})
	alone := paced(b, smallRate, max(time.Second, *duration/6), from(1<<40, fresh(runner)))

	body := make([]byte, 1_000_000)
	_, _ = rand.Read(body) // It never fails.
	var large sync.WaitGroup
	var refused atomic.Int64
	large.Go(func() {
		paced(b, largeRate, *duration, func(ctx context.Context, n int64) error {
			req := requestOf(n)
			req.Tenant, req.Key = "exports", "export-"+req.Key
			_, err := runner.Do(ctx, req, func(context.Context) store.Verdict {
				return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 200, Body: body}}
			})
			if err != nil {
				refused.Add(1)
			}
			return nil
		})
	})
	beside := paced(b, smallRate, *duration, fresh(runner))
	large.Wait()
	report(b, map[string]float64{
		"alone-p99-ms": millis(alone[len(alone)*99/100]), "p50-ms": millis(median(beside)),
		"p99-ms": millis(beside[len(beside)*99/100]), "max-ms": millis(beside[len(beside)-1]), "large-refused": float64(refused.Load()),
	})
}
