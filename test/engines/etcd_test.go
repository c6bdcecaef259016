//go:build unix

package engines

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/sqlite"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/storetest/testenv"
)

// startEtcd runs a lone etcd as an operator would. onReply sees each answer to a plain call.
func startEtcd(t *testing.T, configure func(*embed.Config), onReply func(reply any)) dial.Config {
	address := func() []url.URL { return []url.URL{{Scheme: "http", Host: testenv.FreeAddress(t)}} }
	cfg := embed.NewConfig()
	cfg.Dir, cfg.ZapLoggerBuilder = t.TempDir(), embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenClientUrls, cfg.ListenPeerUrls = address(), address()
	cfg.AdvertiseClientUrls, cfg.AdvertisePeerUrls = cfg.ListenClientUrls, cfg.ListenPeerUrls
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.TickMs, cfg.ElectionMs, cfg.BcryptCost = 20, 100, 4
	cfg.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			reply, err := handle(ctx, req)
			if err == nil {
				onReply(reply)
			}
			return reply, err
		})}
	configure(cfg)
	etcd, err := embed.StartEtcd(cfg)
	require.NoError(t, err)
	<-etcd.Server.ReadyNotify()
	t.Cleanup(etcd.Close)
	return dial.Config{Endpoints: []string{cfg.ListenClientUrls[0].String()}}
}

func onEtcd(t *testing.T, cfg dial.Config) *site {
	var client *clientv3.Client
	testenv.Await(t, func() bool { client, _ = dial.Dial(t.Context(), cfg); return client != nil }, "etcd")
	db, err := sqlite.Open(filepath.Join(t.TempDir(), "archive.db"))
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), db.Close() })
	return &site{client: client, archive: db}
}

// withUser turns auth on, and returns the settings of a user who has only the store's prefix.
func withUser(t *testing.T, cfg dial.Config) dial.Config {
	root, ctx, prefix := onEtcd(t, cfg).client, t.Context(), store.Prefix(store.DefaultNamespace)
	check := func(_ any, err error) { require.NoError(t, err) }
	for _, name := range []string{"root", "idem"} {
		check(root.RoleAdd(ctx, name))
		check(root.UserAdd(ctx, name, "secret"))
		check(root.UserGrantRole(ctx, name, name))
	}
	check(root.RoleGrantPermission(ctx, "idem", prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)))
	check(root.AuthEnable(ctx))
	cfg.User, cfg.Password = "idem", "secret"
	return cfg
}

func countLogins(logins *atomic.Int64) func(any) {
	return func(reply any) {
		if _, ok := reply.(*pb.AuthenticateResponse); ok {
			logins.Add(1)
		}
	}
}

func TestWatchesAndEvictionOutliveAToken(t *testing.T) {
	t.Parallel()
	var logins atomic.Int64
	key := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(key, []byte("a key that signs tokens"), 0o600))
	s := onEtcd(t, withUser(t, startEtcd(t, func(cfg *embed.Config) {
		cfg.AuthToken = "jwt,sign-method=HS256,ttl=2s,priv-key=" + key
	}, countLogins(&logins))))
	awaitExpiry := func() {
		for range 2 {
			before := logins.Load()
			testenv.Await(t, func() bool { return s.finishedInEtcd(t) >= 0 && logins.Load() > before }, "a token to expire")
		}
	}

	// This watch keeps open the stream that the store's watches will share.
	ctx, watched := clientv3.WithRequireLeader(t.Context()), store.Prefix(store.DefaultNamespace)+"done/"
	old := s.client.Watch(ctx, watched, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	require.NoError(t, new(<-old).Err())
	awaitExpiry()
	pay(t, s.start(t), "key")
	s.awaitEviction(t)
	resp := <-old
	require.NoError(t, resp.Err())
	assert.NotEmpty(t, resp.Events, "the older watch has moved to the new stream")
}

func TestHeartbeatsLogInOnlyWhenTheTokenIsRefused(t *testing.T) {
	t.Parallel()
	var logins atomic.Int64
	cfg := withUser(t, startEtcd(t, func(*embed.Config) {}, countLogins(&logins)))
	client := onEtcd(t, cfg).client
	granted, err := client.Grant(t.Context(), int64(time.Hour.Seconds()))
	require.NoError(t, err)
	loginsForHeartbeats := func() int64 {
		before := logins.Load()
		for range 10 {
			testenv.Await(t, func() bool { return lease.Heartbeat(t.Context(), client, granted.ID) == nil }, "a heartbeat")
		}
		return logins.Load() - before
	}
	assert.Zero(t, loginsForHeartbeats())

	cfg.User = "root"
	_, err = onEtcd(t, cfg).client.UserChangePassword(t.Context(), "idem", "secret") // This ends the user's tokens.
	require.NoError(t, err)
	assert.EqualValues(t, 1, loginsForHeartbeats())
}

func TestAQuotaThatIsOffIsBelieved(t *testing.T) {
	t.Parallel()
	// The figures are those of a database of 3 GiB, which would take too long to write.
	s := onEtcd(t, startEtcd(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = -1 }, func(reply any) {
		if status, ok := reply.(*pb.StatusResponse); ok {
			status.DbSize, status.DbSizeInUse = 3<<30, 3<<30
		}
	}))
	runner := s.start(t)
	pay(t, runner, "key")
	status, err := runner.Store().Status(t.Context())
	require.NoError(t, err)
	assert.Negative(t, status.Quota)
}

func TestAnEtcdThatCanLoseWritesIsRefusedByName(t *testing.T) {
	t.Parallel()
	var release atomic.Pointer[string]
	s := onEtcd(t, startEtcd(t, func(*embed.Config) {}, func(reply any) {
		if status, ok := reply.(*pb.StatusResponse); ok {
			status.Version = *release.Load()
		}
	}))
	for _, unsafe := range []string{"3.4.37", "3.5.0", "3.5.5"} {
		release.Store(&unsafe)
		_, err := s.tryStart(t)
		assert.ErrorContains(t, err, "etcd "+unsafe+" can lose a write")
	}
	for _, safe := range []string{"3.5.6", "3.5.10", "3.6.0-rc.1"} {
		release.Store(&safe)
		s.start(t)
	}
}
