package store

import (
	"context"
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

// agreedRetention is the age, by this process's clock, past which every running
// process takes a record to have outlived the retention.
func (r *Runner) agreedRetention(ctx context.Context) (time.Duration, error) {
	cutoff, err := r.store.lowest(ctx, r.store.keys.expiry, r.store.now().Add(-r.cfg.Retention).UnixMicro())
	return r.store.now().Sub(time.UnixMicro(cutoff)), err
}

// lowest returns the least of limit and the numbers that processes have published
// under a prefix.
func (s *Store) lowest(ctx context.Context, prefix string, limit int64) (int64, error) {
	for kv, err := range s.pages(ctx, prefix) {
		if err != nil {
			return 0, err
		}
		published, err := decodeRevision(kv)
		if err != nil {
			return 0, err
		}
		limit = min(limit, published)
	}
	return limit, nil
}
