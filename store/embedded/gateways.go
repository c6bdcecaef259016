package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

// A gateway is a process with no data and no vote, which uses the members as it would any etcd.

const (
	// gatewayPing is how often a member checks a silent gateway, and twice the shortest
	// interval at which a gateway may check it.
	gatewayPing = 10 * time.Second
	// maxIdentify bounds the question of IsCluster.
	maxIdentify = 10 * time.Second
)

// gatewayCalls are the prefixes of the calls that a store makes. The others change the members,
// their users or their files, which is done beside a member.
var gatewayCalls = []string{
	"/etcdserverpb.KV/Range", "/etcdserverpb.KV/Put", "/etcdserverpb.KV/DeleteRange", "/etcdserverpb.KV/Txn",
	"/etcdserverpb.Watch/", "/etcdserverpb.Lease/", "/etcdserverpb.Cluster/MemberList", "/etcdserverpb.Maintenance/Status",
	"/grpc.health.v1.Health/",
}

func admitGateway(method string) error {
	if slices.ContainsFunc(gatewayCalls, func(prefix string) bool { return strings.HasPrefix(method, prefix) }) {
		return nil
	}
	return rpctypes.ErrGRPCPermissionDenied
}

// serveGateways opens Config.ListenGateways, if that is set. Close stops it.
func (m *Member) serveGateways() error {
	if m.cfg.ListenGateways == "" {
		return nil
	}
	mutualTLS, err := m.cfg.TLS.info().ServerConfig()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", m.cfg.ListenGateways)
	if err != nil {
		return fmt.Errorf("listen for gateways: %w", err)
	}
	unary := func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if err := admitGateway(info.FullMethod); err != nil {
			return nil, err
		}
		return handle(ctx, req)
	}
	stream := func(srv any, s grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if err := admitGateway(info.FullMethod); err != nil {
			return err
		}
		return handle(srv, s)
	}
	m.gateways = v3rpc.Server(m.etcd.Server, mutualTLS, unary, append(m.gate.serverOptions(),
		grpc.ChainStreamInterceptor(stream),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: gatewayPing}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: gatewayPing / 2, PermitWithoutStream: true}),
	)...)
	go func() {
		if err := m.gateways.Serve(listener); err != nil {
			m.stop(fmt.Errorf("etcd stopped serving gateways: %w", err))
		}
	}()
	return nil
}

// IsCluster reports whether client reaches members that this package runs. It needs no quorum.
func IsCluster(ctx context.Context, client *clientv3.Client) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, maxIdentify)
	defer cancel()
	list, err := client.MemberList(ctx, clientv3.WithSerializable())
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return false, nil // An embedded member has no users.
	} else if err != nil {
		return false, fmt.Errorf("list etcd's members: %w", err)
	}
	return slices.ContainsFunc(list.Members, func(m *pb.Member) bool { return slices.Contains(m.ClientURLs, "unix://"+socketFile) }), nil
}
