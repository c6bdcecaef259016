package bench

import (
	"math"
	"sync/atomic"
	"time"
)

// Each bucket is 1% wider than the last, from 1 ns to beyond an hour.
const (
	growth  = 1.01
	buckets = 3000
)

// histogram counts durations in constant memory. It is safe for concurrent use.
type histogram struct{ counts [buckets]atomic.Int64 }

func (h *histogram) add(d time.Duration) {
	h.counts[min(int(math.Log(float64(max(d, 1)))/math.Log(growth)), buckets-1)].Add(1)
}

// at returns a quantile in milliseconds, or 0 if nothing was counted.
func (h *histogram) at(quantile float64) float64 {
	var total, seen int64
	for i := range h.counts {
		total += h.counts[i].Load()
	}
	for i := range h.counts {
		if seen += h.counts[i].Load(); seen > 0 && float64(seen) >= quantile*float64(total) {
			return math.Round(math.Pow(growth, float64(i)+0.5)) / float64(time.Millisecond)
		}
	}
	return 0
}
