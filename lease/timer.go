package lease

import (
	"context"
	"fmt"
	"math"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// StartTimer grants a lease that has no key and no heartbeat. Any process can see it run
// out, which is no sooner than d from the call, whatever the wall clocks say.
func StartTimer(ctx context.Context, client *clientv3.Client, d time.Duration) (clientv3.LeaseID, error) {
	ctx, cancel := call(ctx)
	defer cancel()
	granted, err := client.Grant(ctx, int64(math.Ceil(d.Seconds())))
	if err != nil {
		return 0, fmt.Errorf("start a timer: %w", err)
	}
	return granted.ID, nil
}

// RanOut reports whether a lease has ended.
func RanOut(ctx context.Context, client *clientv3.Client, id clientv3.LeaseID) (bool, error) {
	ctx, cancel := call(ctx)
	defer cancel()
	resp, err := client.TimeToLive(ctx, id)
	if err != nil {
		return false, fmt.Errorf("read a timer: %w", err)
	}
	return resp.TTL < 0, nil
}
