package dial

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

const (
	probeInterval  = 250 * time.Millisecond
	probeTimeout   = time.Second
	connectTimeout = 3 * time.Second
	// rttSamples is how many round trips are kept for each member. The shortest is taken as
	// the member's distance, since load can only make a round trip longer.
	rttSamples = 8
)

// probeKey is watched and never written.
var probeKey = []byte("/idem/probe")

// health orders members from worst to best.
type health int

const (
	unknown health = iota
	down
	reachable // answers, but can't reach a quorum
	quorate
)

// report is the outcome of one probe.
type report struct {
	url       *url.URL
	health    health
	cause     error // why it is not quorate
	rtt       time.Duration
	cluster   uint64
	needsUser bool
}

// prober checks one member's health over a connection of its own. It does not log in,
// since that needs a quorum. It does not have to: etcd's refusal of a call shows the
// member's health as well as an answer would.
type prober struct {
	url   *url.URL
	creds credentials.TransportCredentials

	conn    *grpc.ClientConn
	cluster uint64
	rtts    []time.Duration
}

func (p *prober) run(ctx context.Context, reports chan<- report) {
	defer p.disconnect()
	for {
		select {
		case reports <- p.probe(ctx):
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(probeInterval):
		case <-ctx.Done():
			return
		}
	}
}

func (p *prober) probe(ctx context.Context) report {
	if err := p.ping(ctx); err != nil {
		// A new connection finds a healed network sooner than TCP's retries do.
		p.disconnect()
		return report{url: p.url, health: down, cause: err}
	}
	r := report{url: p.url, health: quorate, rtt: slices.Min(p.rtts), cluster: p.cluster}

	// A linearizable read needs the quorum in both directions, and etcd checks
	// permissions only after that.
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), probeTimeout)
	defer cancel()
	_, err := pb.NewClusterClient(p.conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	r.needsUser = errors.Is(rpctypes.Error(err), rpctypes.ErrUserEmpty)
	if err != nil && !r.needsUser && status.Code(err) != codes.PermissionDenied {
		r.health, r.cause = reachable, err
	}
	return r
}

func (p *prober) ping(ctx context.Context) error {
	if p.conn == nil {
		if err := p.connect(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	sent := time.Now()
	_, err := grpc_health_v1.NewHealthClient(p.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err != nil && status.Code(err) != codes.Unimplemented { // etcd's gRPC proxy has no health service
		return err
	}
	p.rtts = append(p.rtts[max(0, len(p.rtts)+1-rttSamples):], time.Since(sent))
	return nil
}

// connect also learns the id of the member's cluster. It opens a watch for that, since no
// other call returns the id both to a caller with no rights and without a quorum.
func (p *prober) connect(ctx context.Context) (err error) {
	p.conn, err = grpc.NewClient("passthrough:///"+p.url.Host, grpc.WithTransportCredentials(p.creds), grpc.WithContextDialer(dialTCP))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	watch, err := pb.NewWatchClient(p.conn).Watch(ctx)
	if err != nil {
		return err
	}
	// If the send fails, Recv has the reason.
	_ = watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: probeKey}}})
	created, err := watch.Recv()
	p.cluster = created.GetHeader().GetClusterId()
	return err
}

func (p *prober) disconnect() {
	if p.conn != nil {
		_ = p.conn.Close()
	}
	p.conn, p.rtts = nil, nil
}
