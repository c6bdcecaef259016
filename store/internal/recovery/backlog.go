package recovery

import (
	"sync"
	"time"

	"github.com/idem/idem/store/internal/state"
)

// Backlog sums up the unfinished flows that the marker last read, so that a scrape need read
// none. It is empty in a process that does not have the marker's job.
type Backlog struct {
	mu   sync.Mutex
	last FlowCount
}

// FlowCount leaves out the flows that are dead letters.
type FlowCount struct {
	Running, Suspended int
	// Overdue is the longest that a flow has been due with nothing resuming it.
	Overdue time.Duration
}

// Count returns the latest figures.
func (b *Backlog) Count() FlowCount {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.last
}

func (b *Backlog) note(running []*state.Record, now time.Time) {
	if b == nil {
		return
	}
	var count FlowCount
	for _, r := range running {
		if r.Suspended() {
			count.Suspended++
		} else if r.Flow != "" {
			count.Running++
		}
		if r.Due(now) {
			count.Overdue = max(count.Overdue, now.Sub(dueSince(r)))
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.last = count
}

// dueSince falls back on the last run's start for a flow that was given no pause.
func dueSince(flow *state.Record) time.Time {
	if flow.ResumeAt.IsZero() {
		return flow.StartedAt
	}
	return flow.ResumeAt
}
