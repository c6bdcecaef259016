package recovery

import (
	"sync"
	"time"
)

// An asker hands its job on after minFailures errors in a row, over at least its patience.
// The reconciler may be down for every process, so each time the patience doubles.
const (
	minFailures   = 3
	firstPatience = 3 * time.Second
	maxPatience   = 5 * time.Minute
)

// patience decides when a process has tried its reconciler for long enough.
type patience struct {
	mu       sync.Mutex
	failures int
	since    time.Time
	doubled  int
}

func (p *patience) answered() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures, p.doubled = 0, 0
}

// failed counts an error, and reports whether to hand the job on.
func (p *patience) failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failures++; p.failures == 1 {
		p.since = time.Now()
	}
	limit := firstPatience << p.doubled
	if p.failures < minFailures || time.Since(p.since) < limit {
		return false
	}
	if p.failures = 0; limit < maxPatience {
		p.doubled++
	}
	return true
}
