package embedded

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/hot"
)

func nextOf(t *testing.T, watch clientv3.WatchChan) (clientv3.WatchResponse, bool) {
	t.Helper()
	select {
	case resp, ok := <-watch:
		return resp, ok
	case <-time.After(patience):
		t.Fatal("the watch neither delivered nor ended")
		panic("unreachable")
	}
}

func TestALoneMembersBulkWatch(t *testing.T) {
	t.Parallel()
	m := mustStart(t, Config{Dir: t.TempDir()})
	client := m.Client()
	watcher := client.Watcher.(hot.BulkWatcher).Bulk()
	first, err := client.Put(t.Context(), "k", "first")
	require.NoError(t, err)
	last, err := client.Put(t.Context(), "k", "last")
	require.NoError(t, err)

	// Each shift of a mover begins a watch, and ends the one before.
	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		resp, _ := nextOf(t, watcher.Watch(ctx, "k", clientv3.WithRev(last.Header.Revision)))
		cancel()
		require.Len(t, resp.Events, 1)
		require.Equal(t, "last", string(resp.Events[0].Kv.Value))
	}

	_, err = client.Compact(t.Context(), last.Header.Revision)
	require.NoError(t, err)
	resp, _ := nextOf(t, watcher.Watch(t.Context(), "k", clientv3.WithRev(first.Header.Revision)))
	require.ErrorIs(t, resp.Err(), rpctypes.ErrCompacted)

	open := watcher.Watch(t.Context(), "k", clientv3.WithCreatedNotify())
	nextOf(t, open)
	require.NoError(t, m.Close())
	for more := true; more; {
		resp, more = nextOf(t, open)
		require.Empty(t, resp.Events)
	}
}

func TestABulkWatchDoesNotHoldUpAMemberThatFails(t *testing.T) {
	t.Parallel()
	m := mustStart(t, Config{Dir: t.TempDir()})
	nextOf(t, m.Client().Watcher.(hot.BulkWatcher).Bulk().Watch(t.Context(), "k", clientv3.WithCreatedNotify()))
	m.etcd.Server.HardStop()
	m.jobs.Wait() // One of them closes the gate, which waits for the watch.
	require.ErrorIs(t, m.Err(), ErrStopped)
}
