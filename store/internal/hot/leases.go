package hot

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store/internal/batch"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Leases grants and keeps the leases of remote claims, each of which has its own.
type Leases struct {
	Processes
	grantor record.OwnerInfo
	grants  *batch.Gate
}

// Leases returns the leases that a process grants.
func (t *Tier) Leases(grantor record.OwnerInfo) Leases {
	// Each grant brings more reads and writes, so it waits while those of earlier claims do.
	behind := func() bool { return t.Records.reads.Behind() || t.Records.writes.Behind() }
	return Leases{t.Processes, grantor, &batch.Gate{Behind: behind}}
}

// Grant returns a new lease. Nothing but Heartbeat keeps it alive.
func (l Leases) Grant(ctx context.Context, ttl time.Duration, now time.Time) (int64, error) {
	info := l.grantor
	info.Remote, info.StartedAt = true, now
	var granted *lease.Lease
	err := l.grants.Do(ctx, func() (err error) {
		granted, err = lease.Grant(ctx, l.client, l.keys.owners, encodeInfo(info), ttl)
		return err
	})
	if err != nil {
		return 0, classify(err)
	}
	return int64(granted.ID), nil
}

// Heartbeat starts a lease's TTL again, or returns record.ErrClaimLost if it has ended.
func (l Leases) Heartbeat(ctx context.Context, id int64) error {
	err := lease.Heartbeat(ctx, l.client, clientv3.LeaseID(id))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return record.ErrClaimLost
	}
	return state.Unavailable(err)
}

// Revoke ends a lease now if it can. Otherwise its TTL ends it.
func (l Leases) Revoke(ctx context.Context, id int64) {
	_ = lease.Revoke(ctx, l.client, clientv3.LeaseID(id))
}
