package hot

import (
	"context"
	"math"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store/internal/txn"
)

// Timers measure time for all processes alike, on no wall clock. Each is a key on a lease with
// no heartbeat, which etcd ends late at times but never early.
//
// It is the key that is read, with a quorum. A deposed leader answers for leases by itself,
// and would call one that it has never heard of expired.
type Timers struct{ *conn }

// Start returns the id of a new timer.
func (t Timers) Start(ctx context.Context, d time.Duration) (int64, error) {
	grantCtx, cancel := call(ctx, callTimeout)
	defer cancel()
	granted, err := t.client.Grant(grantCtx, int64(math.Ceil(d.Seconds())))
	if err != nil {
		return 0, classify(err)
	}
	_, err = t.txn(ctx, nil, txn.PutOn(granted.ID, lease.Key(t.keys.timers, granted.ID), nil))
	return int64(granted.ID), err
}

// RanOut reports whether a timer has.
func (t Timers) RanOut(ctx context.Context, id int64) (bool, error) {
	resp, err := t.txn(ctx, nil, txn.Get(lease.Key(t.keys.timers, clientv3.LeaseID(id))))
	return err == nil && first(resp.Responses[0]) == nil, err
}
