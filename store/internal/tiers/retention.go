package tiers

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
)

// maxCutoffInterval is the longest that a published cutoff goes without renewal.
const maxCutoffInterval = time.Minute

// Retention works out how long things are kept.
//
// Dropping a response, closing a dead letter and forgetting a key can't be undone. So each
// process publishes its cutoff, the time before which it would do these, and the elected
// one goes by the earliest. A process with a short retention or a fast clock then can't
// cut the others' short.
type Retention struct {
	pair  *Pair
	owner *hot.Owner
	own   time.Duration

	// Only Publish uses these.
	publishedOn hot.Term
	publishedAt time.Time

	mu sync.Mutex
	// seen has when each published cutoff was first read.
	seen map[state.Version]time.Time
}

// NewRetention takes this process's own setting.
func NewRetention(p *Pair, owner *hot.Owner, own time.Duration) *Retention {
	return &Retention{pair: p, owner: owner, own: own}
}

// Publish renews this process's cutoff if that is due. Only one goroutine calls it.
func (r *Retention) Publish(ctx context.Context) {
	term, err := r.owner.Term()
	interval := min(max(r.own/100, MonitorInterval), maxCutoffInterval)
	if err != nil || term == r.publishedOn && time.Since(r.publishedAt) < interval {
		return
	}
	if at := time.Now(); r.owner.PublishCutoff(ctx, term, r.pair.Now().Add(-r.own)) == nil {
		r.publishedOn, r.publishedAt = term, at
	}
}

// Agreed is the age, by this process's clock, past which every running process takes a
// record to have outlived the retention. A cutoff moves on by the time since it was first
// read, so expiry goes on in a full etcd, which refuses renewals.
func (r *Retention) Agreed(ctx context.Context) (time.Duration, error) {
	cutoffs, err := r.pair.Hot.Processes.Cutoffs(ctx)
	if err != nil {
		return 0, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	longest, seen := r.own, map[state.Version]time.Time{}
	for _, cutoff := range cutoffs {
		since := cmp.Or(r.seen[cutoff.Version], time.Now())
		seen[cutoff.Version] = since
		longest = max(longest, r.pair.Now().Sub(cutoff.Before)-time.Since(since))
	}
	r.seen = seen
	return longest, nil
}
