package etcdversions

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/testenv"
)

const (
	patience, poll = time.Minute, 20 * time.Millisecond
	// linked is the release in go.mod, which needs no binary.
	linked = "3.7"

	user, password = "idem", "correct horse"
	namespace      = "payments"
)

// server is a lone etcd that demands client certificates and has auth on.
type server struct {
	url, certs string
}

// as returns the settings of a client whose certificate has that common name.
func (s server) as(name string) dial.Config {
	files := embedded.CertsIn(s.certs, name)
	return dial.Config{Endpoints: []string{s.url}, CACert: files.CA, Cert: files.Cert, Key: files.Key}
}

func startServer(t *testing.T, version string) server {
	s := server{url: "https://" + testenv.FreeAddress(t), certs: t.TempDir()}
	for _, name := range []string{"server", "root", "stranger", user} {
		_, err := embedded.CreateCerts(s.certs, []embedded.Peer{{Name: name, URL: s.url}})
		require.NoError(t, err)
	}
	files, peerURL := embedded.CertsIn(s.certs, "server"), "http://"+testenv.FreeAddress(t)
	if version == linked {
		startLinked(t, s.url, peerURL, files)
	} else {
		startBinary(t, version, s.url, peerURL, files)
	}

	var root *clientv3.Client
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		root, err = dial.Dial(t.Context(), s.as("root"))
		assert.NoError(c, err)
	}, patience, poll)
	defer root.Close()
	status, err := root.Status(t.Context(), s.url)
	require.NoError(t, err)
	require.Regexp(t, "^"+version+`\.`, status.Version)
	limitUser(t.Context(), t, root)
	return s
}

// limitUser does what docs/clusters.md tells an operator to do.
func limitUser(ctx context.Context, t *testing.T, root *clientv3.Client) {
	check := func(_ any, err error) {
		t.Helper()
		require.NoError(t, err)
	}
	prefix := "/idem/" + namespace + "/"
	check(root.RoleAdd(ctx, user))
	check(root.RoleGrantPermission(ctx, user, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)))
	check(root.UserAdd(ctx, user, password))
	check(root.UserGrantRole(ctx, user, user))
	check(root.UserAddWithOptions(ctx, "root", "", &clientv3.UserAddOptions{NoPassword: true}))
	check(root.UserGrantRole(ctx, "root", "root"))
	check(root.AuthEnable(ctx))
}

func startBinary(t *testing.T, version, clientURL, peerURL string, files embedded.PeerTLS) {
	binary, err := filepath.Abs("../../.bin/etcd-" + version)
	require.NoError(t, err)
	if _, err := os.Stat(binary); err != nil {
		testenv.Missing(t, "etcd "+version+" is not built: run test/etcdversions/build.sh")
	}
	cmd := exec.CommandContext(t.Context(), binary, "--data-dir", filepath.Join(t.TempDir(), "etcd"), "--log-level", "error",
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL,
		"--heartbeat-interval", "20", "--election-timeout", "100", "--bcrypt-cost", "4",
		"--client-cert-auth", "--trusted-ca-file", files.CA, "--cert-file", files.Cert, "--key-file", files.Key)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
}

func startLinked(t *testing.T, clientURL, peerURL string, files embedded.PeerTLS) {
	urls := func(text string) []url.URL {
		u, err := url.Parse(text)
		require.NoError(t, err)
		return []url.URL{*u}
	}
	cfg := embed.NewConfig()
	cfg.Dir, cfg.ZapLoggerBuilder = t.TempDir(), embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = urls(clientURL), urls(clientURL)
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = urls(peerURL), urls(peerURL)
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.TickMs, cfg.ElectionMs, cfg.BcryptCost = 20, 100, 4
	cfg.ClientTLSInfo = transport.TLSInfo{ClientCertAuth: true, TrustedCAFile: files.CA, CertFile: files.Cert, KeyFile: files.Key}
	etcd, err := embed.StartEtcd(cfg)
	require.NoError(t, err)
	<-etcd.Server.ReadyNotify()
	t.Cleanup(etcd.Close)
}
