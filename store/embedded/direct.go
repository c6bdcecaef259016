package embedded

import (
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// directKV calls etcd's handlers for reads and writes with no encoding or socket
// between. Unlike etcd's own v3client, it fails as a remote client would: it honours
// WithRequireLeader, and reports a stopped server. The other calls use the socket.
type directKV struct {
	pb.KVClient
	handlers pb.KVServer
	server   *etcdserver.EtcdServer
	gate     *gate
}

func newDirectKV(server *etcdserver.EtcdServer, g *gate, socket pb.KVClient) *directKV {
	return &directKV{socket, v3rpc.NewQuotaKVServer(server), server, g}
}

func (d *directKV) Range(ctx context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	for {
		resp, err := callDirect(ctx, d, r, d.handlers.Range)
		if !errors.Is(err, rpctypes.ErrGRPCLeaderChanged) {
			return resp, err
		}
	}
}

func (d *directKV) Put(ctx context.Context, r *pb.PutRequest, _ ...grpc.CallOption) (*pb.PutResponse, error) {
	return callDirect(ctx, d, r, d.handlers.Put)
}

func (d *directKV) DeleteRange(ctx context.Context, r *pb.DeleteRangeRequest, _ ...grpc.CallOption) (*pb.DeleteRangeResponse, error) {
	return callDirect(ctx, d, r, d.handlers.DeleteRange)
}

func (d *directKV) Txn(ctx context.Context, r *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	return callDirect(ctx, d, r, d.handlers.Txn)
}

func callDirect[Req, Resp any](ctx context.Context, d *directKV, req *Req, handle func(context.Context, *Req) (*Resp, error)) (*Resp, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if d.server.Leader() == 0 {
		md, _ := metadata.FromOutgoingContext(ctx)
		if slices.Contains(md.Get(rpctypes.MetadataRequireLeaderKey), rpctypes.MetadataHasLeader) {
			return nil, rpctypes.ErrGRPCNoLeader
		}
	}
	resp, err := through(ctx, d.gate, func(ctx context.Context) (*Resp, error) { return handle(ctx, req) })
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return resp, err
}
