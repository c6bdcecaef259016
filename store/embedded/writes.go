package embedded

import (
	"bytes"
	"context"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/idem/idem/store/record"
)

// largeValue is the size from which a compaction's batch of such values is megabytes.
const largeValue = 8 << 10

// erasureSuffix ends the key of the log entry that a store writes once it has erased a record.
var erasureSuffix = []byte("/" + record.LogErased)

// writes notes the writes that call for upkeep.
type writes struct {
	// largeBytes counts what is written in large values. A compaction rewrites every page from
	// which it drops a revision, and the pages of a large value hold its neighbours too. All writes
	// wait meanwhile, and etcd bounds that work in keys, whatever their size. So large values have
	// to be compacted often, a few megabytes at a time.
	largeBytes atomic.Int64
	// erasure is the revision of the latest erasure.
	erasure atomic.Int64
}

// follow runs until ctx ends. A watch inside the server copies no values.
func (w *writes) follow(ctx context.Context, kv mvcc.Watchable) {
	for ctx.Err() == nil {
		w.watch(ctx, kv.NewWatchStream())
	}
}

// watch also returns if its place in the history has been compacted.
func (w *writes) watch(ctx context.Context, stream mvcc.WatchStream) {
	defer stream.Close()
	_, _ = stream.Watch(ctx, 0, []byte{0}, []byte{}, 0) // Only a bad range or id can fail.
	for {
		select {
		case <-ctx.Done():
			return
		case changes := <-stream.Chan():
			if changes.CompactRevision != 0 {
				return
			}
			for _, event := range changes.Events {
				if size := len(event.Kv.Value); size >= largeValue {
					w.largeBytes.Add(int64(size))
				}
				if event.Type == mvccpb.PUT && bytes.HasSuffix(event.Kv.Key, erasureSuffix) {
					w.erasure.Store(event.Kv.ModRevision)
				}
			}
		}
	}
}
