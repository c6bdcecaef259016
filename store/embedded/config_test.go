package embedded

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParsePeers(t *testing.T) {
	peers, err := ParsePeers(" us=HTTPS://US.example:2380/ ,\r\n eu=https://[::1]:2380,")
	require.NoError(t, err)
	assert.Equal(t, []Peer{{"us", "https://us.example:2380"}, {"eu", "https://[::1]:2380"}}, peers)

	for _, list := range []string{
		"https://a:1", "=https://a:1", "../a=https://a:1", "a=a:1", "a=https://a", "a=https://:1", "a=https://a:0",
		"a=https://a:70000", "a=https://a:1/x", "a=https://u:p@a:1", "a=unix://a:1", "a=https://a:1?q",
	} {
		_, err := ParsePeers(list)
		assert.ErrorIs(t, err, ErrConfig, list)
	}
}

func TestWrongSettingsCreateNothing(t *testing.T) {
	plain, secure := []Peer{{"a", "http://127.0.0.1:1"}}, []Peer{{"a", "https://127.0.0.1:1"}}
	certs, otherCerts := t.TempDir(), t.TempDir()
	for _, dir := range []string{certs, otherCerts} {
		_, err := CreateCerts(dir, append([]Peer{{"b", "https://b.example:1"}}, secure...))
		require.NoError(t, err)
	}
	foreign := CertsIn(certs, "a")
	foreign.CA = CertsIn(otherCerts, "a").CA

	for want, cfg := range map[string]Config{
		"is not between":          {Quota: 1},
		"needs the list of peers": {Name: "a"},
		"CreateCerts":             {Name: "a", Peers: secure},
		"only one of":             {Name: "a", Peers: plain, InsecurePeers: true, TLS: CertsIn(certs, "a")},
		"an http:// URL":          {Name: "a", Peers: plain, TLS: CertsIn(certs, "a")},
		"an https:// URL":         {Name: "a", Peers: secure, InsecurePeers: true},
		"one of the peers":        {Name: "z", Peers: plain, InsecurePeers: true},
		"repeats":                 {Name: "a", Peers: append([]Peer{{"b", plain[0].URL}}, plain...), InsecurePeers: true},
		"not IP:PORT":             {Name: "a", Peers: plain, InsecurePeers: true, ListenPeer: "host:1"},
		"no such file":            {Name: "a", Peers: secure, TLS: CertsIn(certs, "z")},
		"does not serve":          {Name: "a", Peers: secure, TLS: CertsIn(certs, "b")},
		"unknown authority":       {Name: "a", Peers: secure, TLS: foreign},
	} {
		cfg.Dir = filepath.Join(t.TempDir(), "data")
		_, err := Start(t.Context(), cfg)
		require.ErrorIs(t, err, ErrConfig, want)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, err, cfg.Validate())
		assert.NoDirExists(t, cfg.Dir)
	}
}

func TestListenAddress(t *testing.T) {
	for _, c := range []struct{ url, listen, want string }{
		{"http://10.0.0.1:2380", "", "10.0.0.1:2380"},
		{"http://us.example:2380", "", "0.0.0.0:2380"},
		{"http://us.example:2380", "127.0.0.1:9", "127.0.0.1:9"},
	} {
		cfg, err := Config{Dir: "d", Name: "a", Peers: []Peer{{"a", c.url}}, ListenPeer: c.listen, InsecurePeers: true}.withDefaults()
		require.NoError(t, err)
		assert.Equal(t, c.want, cfg.ListenPeer)
	}
}

func TestCreateCertsAddsAndNeverReplaces(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "certs")
	us, eu := Peer{"us", "https://us.example:2380"}, Peer{"eu", "https://10.0.0.2:2380"}
	written, err := CreateCerts(dir, []Peer{us})
	require.NoError(t, err)
	assert.Len(t, written, 4)

	written, err = CreateCerts(dir, []Peer{us, eu})
	require.NoError(t, err)
	assert.Equal(t, []string{CertsIn(dir, "eu").Cert, CertsIn(dir, "eu").Key}, written)
	assert.NoError(t, CertsIn(dir, "us").verify("us.example"))
	assert.NoError(t, CertsIn(dir, "eu").verify("10.0.0.2"))
	for _, name := range []string{"ca", "us"} {
		info, err := os.Stat(CertsIn(dir, name).Key)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	}

	_, err = CreateCerts(dir, []Peer{{"us", "https://moved.example:2380"}})
	assert.ErrorContains(t, err, "delete it")
	_, err = CreateCerts(dir, []Peer{{"CA", us.URL}})
	assert.ErrorContains(t, err, "clash")
	require.NoError(t, os.Remove(CertsIn(dir, "ca").Key))
	_, err = CreateCerts(dir, []Peer{{"ap", us.URL}})
	assert.ErrorContains(t, err, "needs the CA and its key")
}
