package embedded

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
)

// twoWatchers is a lone member's watcher. It also offers the store one with no encoding or socket,
// for the watch that carries every response. That one is not for general use: it ignores
// WithRequireLeader, and with no buffers, many watches that begin and end could deadlock it.
type twoWatchers struct {
	clientv3.Watcher
	direct clientv3.Watcher
}

func newTwoWatchers(server *etcdserver.EtcdServer, g *gate, client *clientv3.Client) twoWatchers {
	handler := gatedWatches{v3rpc.NewWatchServer(server), g}
	return twoWatchers{client.Watcher, clientv3.NewWatchFromWatchClient(adapter.WatchServerToWatchClient(handler), client)}
}

// Bulk implements hot.BulkWatcher.
func (w twoWatchers) Bulk() clientv3.Watcher { return w.direct }

func (w twoWatchers) Close() error { return errors.Join(w.direct.Close(), w.Watcher.Close()) }

// gatedWatches ends its streams before etcd stops.
type gatedWatches struct {
	pb.WatchServer
	gate *gate
}

func (w gatedWatches) Watch(stream pb.Watch_WatchServer) error {
	_, err := through(stream.Context(), w.gate, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, w.WatchServer.Watch(boundWatch{stream, ctx})
	})
	return err
}

type boundWatch struct {
	pb.Watch_WatchServer
	ctx context.Context
}

func (s boundWatch) Context() context.Context { return s.ctx }
