package tiers

import (
	"context"
	"slices"
	"sync"

	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
)

// Each compaction of etcd reads every value that it keeps, a fixed number at a time, while all
// writes wait. With large values that takes seconds. So of those that the archive has, only the
// newest maxLargeBytes stay for the hot window.
const (
	largeValue    = 16 << 10
	maxLargeBytes = 32 << 20
)

// largeKeys are those of a shift's own copies that have large values, oldest first. They are in
// shift.copied too, since evicting a key twice does no harm.
type largeKeys struct {
	mu    sync.Mutex
	keys  []hot.Key
	sizes []int
	bytes int
}

func (l *largeKeys) note(item hot.Item) {
	if size := len(item.Bytes); size >= largeValue {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.keys, l.sizes, l.bytes = append(l.keys, item.Key), append(l.sizes, size), l.bytes+size
	}
}

// excess returns the oldest keys that don't fit, up to a position.
func (l *largeKeys) excess(limit state.Position) []hot.Key {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := 0
	for left := l.bytes; left > maxLargeBytes && l.keys[n].Position <= limit; n++ {
		left -= l.sizes[n]
	}
	return l.keys[:n]
}

// forget drops the n oldest keys.
func (l *largeKeys) forget(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, size := range l.sizes[:n] {
		l.bytes -= size
	}
	l.keys, l.sizes = l.keys[n:], l.sizes[n:]
}

// evictLarge evicts the excess of large values, up to limit, ahead of the records around them.
// The archive reaches through.
func (e *evictor) evictLarge(ctx context.Context, horizon, limit, through state.Position) error {
	// Each eviction makes etcd load the value, so a transaction takes only a few.
	const perTxn = 16
	for chunk := range slices.Chunk(e.large.excess(limit), perTxn) {
		last := chunk[len(chunk)-1].Position
		if last > horizon {
			if err := e.outbox.RaiseHorizon(ctx, last, through); err != nil {
				return err
			}
		}
		if err := e.outbox.Evict(ctx, chunk, last); err != nil {
			return err
		}
		e.large.forget(len(chunk))
	}
	return nil
}
