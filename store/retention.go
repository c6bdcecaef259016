package store

import (
	"cmp"
	"context"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
)

// Dropping a response, closing a dead letter and forgetting a key can't be undone.
// So each process publishes its cutoff, the time before which it would do these,
// and the elected one goes by the earliest. A process with a short retention or a
// fast clock then can't cut the others' short.

// maxCutoffInterval is the longest that a published cutoff goes without renewal.
const maxCutoffInterval = time.Minute

func (r *Runner) cutoffInterval() time.Duration {
	return min(max(r.cfg.Retention/100, auditInterval), maxCutoffInterval)
}

// publishCutoff renews this process's cutoff if that is due.
func (m *monitor) publishCutoff(ctx context.Context) {
	term, err := m.owner.Current()
	if err != nil || term.ID == m.cutoffLease && time.Since(m.cutoffAt) < m.cutoffInterval() {
		return
	}
	s, at := m.store, time.Now()
	cutoff := encodeRevision(max(0, s.now().Add(-m.cfg.Retention).UnixMicro()))
	if _, err := s.txn(ctx, nil, clientv3.OpPut(lease.Key(s.keys.expiry, term.ID), cutoff, clientv3.WithLease(term.ID))); err == nil {
		m.cutoffLease, m.cutoffAt = term.ID, at
	}
}

// cutoffs remembers when each published cutoff was first read.
type cutoffs struct {
	mu   sync.Mutex
	seen map[int64]time.Time // by mod revision
}

// agreedRetention is the age, by this process's clock, past which every running
// process takes a record to have outlived the retention. A cutoff moves on by the
// time since it was first read, so expiry goes on in a full etcd, which refuses renewals.
func (r *Runner) agreedRetention(ctx context.Context) (time.Duration, error) {
	r.cutoffs.mu.Lock()
	defer r.cutoffs.mu.Unlock()
	retention, seen := r.cfg.Retention, map[int64]time.Time{}
	for kv, err := range r.store.pages(ctx, r.store.keys.expiry) {
		if err != nil {
			return 0, err
		}
		cutoff, err := decodeRevision(kv)
		if err != nil {
			return 0, err
		}
		since := cmp.Or(r.cutoffs.seen[kv.ModRevision], time.Now())
		seen[kv.ModRevision] = since
		retention = max(retention, r.store.now().Sub(time.UnixMicro(cutoff))-time.Since(since))
	}
	r.cutoffs.seen = seen
	return retention, nil
}
