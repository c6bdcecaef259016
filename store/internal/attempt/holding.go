package attempt

import (
	"context"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// holding is all that one attempt holds in this process: a slot, the cancellation of its
// work, and for a remote claim a lease. Each is taken when it is first needed, and only
// release gives any back. One goroutine has the holding at a time.
type holding struct {
	slots   *Slots
	tenant  string
	hasSlot bool
	// deadline counts from before the claim was sent, so it can't be later than the one
	// that recovery counts from when it first sees the record.
	deadline time.Time
	cancel   context.CancelFunc
	labeller record.Labeller
	// journal is nil unless the attempt is a run of a flow in this process.
	journal *journal
	// lease is nil for a local attempt, whose record names the process's lease.
	lease *claimLease
}

// claimLease is a remote claim's own lease.
type claimLease struct {
	leases Leases
	ttl    time.Duration
	// id is 0 until it is granted, and again once it is no longer this holding's to revoke.
	id        int64
	grantedAt time.Time
}

func (h *holding) takeSlot() error {
	if h.hasSlot {
		return nil
	}
	err := h.slots.take(h.tenant)
	h.hasSlot = err == nil
	return err
}

// lock returns the lease that locks the attempt's record. A remote claim's is granted only
// now, so that a replay from the archive costs none.
func (h *holding) lock(ctx context.Context, process state.Owner, now time.Time) (id int64, err error) {
	l := h.lease
	if l == nil {
		return process.Lease, nil
	}
	if l.id == 0 {
		l.grantedAt = time.Now()
		l.id, err = l.leases.Grant(ctx, l.ttl, now)
	}
	return l.id, err
}

// disown makes release leave a remote claim's lease alone.
func (h *holding) disown() { h.lease.id = 0 }

// release gives everything back. It does not wait for etcd, which may be down.
func (h *holding) release(life context.Context) {
	if h.cancel != nil {
		h.cancel()
	}
	if h.hasSlot {
		h.hasSlot = false
		h.slots.give(h.tenant)
	}
	if h.lease != nil && h.lease.id != 0 {
		go h.lease.leases.Revoke(life, h.lease.id)
		h.disown()
	}
}
