// Package dial connects to an etcd cluster that someone else runs.
//
// etcd's own client spreads calls over all members, near or far, working or not.
// The client made here uses the nearest member that reaches a quorum, and leaves it
// within about 2 s once it doesn't; watches and lease renewals move along. If no member
// has a quorum, it uses one that still answers, for serializable reads. With a password, it
// logs in once, and again whenever etcd refuses its token, on a watch too.
package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/idem/idem/store/record"
)

const (
	// maxLogin bounds the check of a password, which needs a quorum.
	maxLogin = 10 * time.Second
	// keepAlive is the shortest that gRPC allows. It matters when there is no member to move to.
	keepAlive = 10 * time.Second
)

// Dial returns a client once a member has answered, or says within a few seconds why
// none did. ctx bounds only that wait. The caller closes the client.
func Dial(ctx context.Context, cfg Config) (*clientv3.Client, error) {
	urls, tlsConfig, err := cfg.parse()
	if err != nil {
		return nil, err
	}
	creds := insecure.NewCredentials()
	if urls[0].Scheme == "https" {
		creds = credentials.NewTLS(tlsConfig)
	}

	life, stop := context.WithCancel(context.Background())
	r := newRouter(life, urls, creds, cmp.Or(cfg.Logger, slog.Default()))
	client, err := connect(ctx, r, cfg, clientv3.Config{Context: life, TLS: tlsConfig})
	if err != nil {
		stop()
		return nil, err
	}
	context.AfterFunc(client.Ctx(), stop)
	go r.steer(life, client)
	return client, nil
}

func connect(ctx context.Context, r *router, cfg Config, etcd clientv3.Config) (*clientv3.Client, error) {
	if err := r.pickFirst(ctx); err != nil {
		return nil, err
	}
	if r.current.needsUser && cfg.User == "" {
		return nil, fmt.Errorf("etcd at %s requires a user: %w", r.current.url, record.PassEtcdUser)
	}
	etcd.Logger = zap.NewNop()
	etcd.Endpoints = []string{r.current.url.String()}
	etcd.DialTimeout = maxLogin
	etcd.DialKeepAliveTime, etcd.DialKeepAliveTimeout = keepAlive, keepAlive
	etcd.DialOptions = []grpc.DialOption{
		grpc.WithContextDialer(r.conns.dial),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: connectTimeout,
		}),
	}
	if cfg.User == "" {
		return clientv3.New(etcd)
	}
	session := &session{user: cfg.User, password: cfg.Password}
	etcd.DialOptions = append(etcd.DialOptions, grpc.WithChainUnaryInterceptor(session.call), grpc.WithChainStreamInterceptor(session.stream))
	client, err := clientv3.New(etcd)
	if err != nil {
		return nil, err
	}
	session.client = client
	if err = session.renew(ctx, nil); err != nil {
		_ = client.Close() // Its error is only the cancellation.
	}
	switch {
	case errors.Is(err, rpctypes.ErrAuthFailed):
		return nil, fmt.Errorf("etcd at %s refused the user %q: check the name and password: %w", r.current.url, cfg.User, err)
	case err != nil:
		return nil, fmt.Errorf("log in to etcd at %s as %q, which needs a quorum: %w", r.current.url, cfg.User, err)
	}
	return client, nil
}
