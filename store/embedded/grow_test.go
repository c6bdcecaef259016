package embedded

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/testenv"
)

// loneData leaves a lone server's data in dir.
func loneData(t *testing.T, dir string) {
	m := mustStart(t, Config{Dir: dir})
	put(t, m.Client(), "k", "v")
	_, err := AddMember(t.Context(), m.Client(), Peer{"eu", "https://127.0.0.1:1"})
	require.ErrorIs(t, err, record.RestartAsMember)
	require.NoError(t, m.Close())
}

func TestALoneServerGrowsOnlyWithPeersToAsk(t *testing.T) {
	t.Parallel()
	cfg := clusterConfigs(t)[0]
	loneData(t, cfg.Dir)
	cfg.Peers = []Peer{cfg.self()}
	_, err := Start(t.Context(), cfg)
	require.ErrorIs(t, err, record.ListFuturePeers)
}

func TestALoneServerJoinsNoCluster(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t)
	cfg, other := configs[0], configs[1]
	loneData(t, cfg.Dir)
	other.Peers = []Peer{other.self()}
	mustStart(t, other)
	// On a busy machine the peer can miss the short time that it has to answer.
	var err error
	for range 10 {
		if err = checkSuccession(t.Context(), Config{}, cfg); err != nil {
			break
		}
	}
	require.ErrorContains(t, err, "peer eu has a cluster of its own")
}

func TestALoneServerGrows(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t)
	lone, first, second := Config{Dir: configs[0].Dir, Logger: quiet}, configs[0], configs[1]
	loneData(t, lone.Dir)
	// It can go back while it is alone.
	require.NoError(t, mustStart(t, first).Close())
	require.NoError(t, mustStart(t, lone).Close())
	m := mustStart(t, first)

	_, err := Start(t.Context(), second)
	require.ErrorIs(t, err, record.AddMember)
	_, err = AddMember(t.Context(), m.Client(), second.self())
	require.NoError(t, err)
	require.Equal(t, "v", get(t, mustStart(t, second).Client(), "k"))

	require.NoError(t, m.Close())
	_, err = Start(t.Context(), lone)
	require.ErrorContains(t, err, "holds the data of cluster member ap=")
	first.Dir = t.TempDir()
	_, err = Start(t.Context(), first)
	require.ErrorIs(t, err, ErrWiped)
}

func TestGateways(t *testing.T) {
	t.Parallel()
	self, certs, foreign := Peer{"us", "https://" + testenv.FreeAddress(t)}, t.TempDir(), t.TempDir()
	_, err := CreateCerts(certs, nil, "web")
	require.ErrorContains(t, err, "has no CA")
	for _, dir := range []string{certs, certs, foreign} {
		_, err = CreateCerts(dir, []Peer{self}, "web")
		require.NoError(t, err)
	}
	for _, name := range []string{"US", "ca", "../web", ""} {
		_, err = CreateCerts(certs, []Peer{self}, name)
		require.ErrorIs(t, err, ErrConfig, name)
	}
	cfg := Config{Dir: t.TempDir(), Name: "us", Peers: []Peer{self}, TLS: CertsIn(certs, "web"), ListenGateways: testenv.FreeAddress(t)}
	require.ErrorIs(t, cfg.Validate(), ErrConfig, "a gateway's certificate starts no member")
	insecure := Config{Dir: cfg.Dir, Name: "us", Peers: []Peer{{"us", "http://127.0.0.1:1"}}, InsecurePeers: true, ListenGateways: cfg.ListenGateways}
	require.ErrorIs(t, insecure.Validate(), record.SecureGateways)
	cfg.TLS = CertsIn(certs, "us")
	m := mustStart(t, cfg)

	t.Run("need a certificate of the cluster's CA", func(t *testing.T) {
		for _, files := range []PeerTLS{{}, CertsIn(foreign, "web")} {
			conn, err := tls.Dial("tcp", cfg.ListenGateways, clientTLS(t, cfg.TLS.CA, files))
			if err == nil {
				_, err = conn.Read(make([]byte, 1)) // TLS 1.3 refuses a client only now.
				_ = conn.Close()
			}
			require.ErrorContains(t, err, "remote error: tls:")
		}
	})

	own := CertsIn(certs, "web")
	client, err := dial.Dial(t.Context(), dial.Config{Endpoints: []string{cfg.ListenGateways}, CACert: own.CA, Cert: own.Cert, Key: own.Key, Logger: quiet})
	require.NoError(t, err)
	defer client.Close()
	put(t, client, "k", "v")
	require.Equal(t, "v", get(t, m.Client(), "k"))
	ours, err := IsCluster(t.Context(), client)
	require.NoError(t, err)
	require.True(t, ours)
	_, err = client.MemberAdd(t.Context(), []string{"https://" + testenv.FreeAddress(t)})
	require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)

	client.Watch(t.Context(), "k")
	require.NoError(t, m.Close(), "a gateway's open stream does not hold the member up")
}

func clientTLS(t *testing.T, ca string, files PeerTLS) *tls.Config {
	files.CA = ca
	config, err := files.info().ClientConfig()
	require.NoError(t, err)
	config.NextProtos = []string{"h2"}
	return config
}
