package hot

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/state"
)

// pollInterval is how often a watch is checked by a read, since one on a member
// that went silent never fires.
const pollInterval = time.Second

// ErrWatchBroke means that a watch ended before its context did.
var ErrWatchBroke = errors.New("its watch on etcd broke")

// Watches tells of changes as they happen.
type Watches struct {
	*conn
	records *Records
}

// Await returns what an open record has become, or nil if it is gone or the watch broke.
//
// The watch starts at the current revision, and the read after it closes the gap. A
// watch from a past revision would wait for etcd's catch-up loop, which takes 100 ms.
func (w Watches) Await(ctx context.Context, open *state.Record) *state.Record {
	changed := w.notify(ctx, recordKey(w.keys.open, open.ID))
	for {
		broke := false
		select {
		case _, ok := <-changed:
			broke = !ok
		case <-time.After(pollInterval):
		}
		now, err := w.records.Read(ctx, open.ID)
		if err == nil && (now == nil || now.Version != open.Version) {
			return now
		}
		if broke || err != nil {
			time.Sleep(50 * time.Millisecond) // Otherwise the waiters would spin while watches fail.
			return nil
		}
	}
}

// LostOwners signals when a lease ends. See notify.
func (w Watches) LostOwners(ctx context.Context) <-chan struct{} {
	return w.notify(ctx, w.keys.owners, clientv3.WithPrefix(), clientv3.WithFilterPut())
}

// notify signals once a watch is in place, and after each change that it sees.
// Signals that nobody has taken merge into one. The channel closes when the watch
// breaks or ctx ends.
func (w Watches) notify(ctx context.Context, key string, opts ...clientv3.OpOption) <-chan struct{} {
	signals := make(chan struct{}, 1)
	go func() {
		defer close(signals)
		for range w.client.Watch(clientv3.WithRequireLeader(ctx), key, append(opts, clientv3.WithCreatedNotify())...) {
			select {
			case signals <- struct{}{}:
			default:
			}
		}
	}()
	return signals
}
