package embedded

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/idem/idem/store/record"
)

const (
	// DefaultQuota keeps a 10-minute hot window whole up to about 600 keys a second.
	// A larger database takes longer to defragment and to send to a new member.
	DefaultQuota = 2 << 30
	// MinQuota leaves room for a few batches of the largest records.
	MinQuota = 4 << 20
	// MaxQuota is the largest database that etcd advises.
	MaxQuota = 8 << 30
)

// ErrConfig marks a Config that is wrong, or does not fit its data directory.
var ErrConfig = errors.New("invalid etcd settings")

// Config describes one member. Only Dir is required.
type Config struct {
	// Dir is the data directory. It is created if need be, and given mode 0700.
	Dir string `json:"-"`
	// Quota bounds etcd's database, in bytes. The default is DefaultQuota. Give every
	// member the same.
	Quota int64 `json:"quota"`
	// Logger gets etcd's errors, and never a key or value. The default is slog.Default().
	Logger *slog.Logger `json:"-"`

	// Name says which of Peers this member is.
	Name string `json:"name,omitempty"`
	// Peers are all the members of the cluster, this one included. With none, the
	// member is alone. One that was alone grows by listing its future peers, and inviting
	// each with AddMember.
	Peers []Peer `json:"peers,omitempty"`
	// ListenPeer is the IP:PORT to listen on for peers, where that differs from the
	// member's URL. The default is the URL's own address, or its port on every
	// interface if the URL has a host name.
	ListenPeer string `json:"listen_peer,omitempty"`
	// ListenGateways is the HOST:PORT on which processes with no vote reach this member, over
	// mutual TLS under the peers' CA. By default there is none. A tool never opens it.
	ListenGateways string `json:"-"`
	// TLS is required in a cluster, unless InsecurePeers is set.
	TLS PeerTLS `json:"tls,omitzero"`
	// InsecurePeers lets peers talk plain HTTP: whoever reaches the port can then
	// read and change every record.
	InsecurePeers bool `json:"insecure_peers,omitempty"`
}

// Validate returns what Start would refuse in c itself. It reads only the PEM files.
func (c Config) Validate() error {
	_, err := c.withDefaults()
	return err
}

func (c Config) clustered() bool { return len(c.Peers) > 0 }

// withDefaults also makes paths absolute and URLs canonical.
func (c Config) withDefaults() (Config, error) {
	c.Quota = cmp.Or(c.Quota, DefaultQuota)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Dir == "" {
		return c, fmt.Errorf("%w: no data directory was given", ErrConfig)
	}
	if c.Quota < MinQuota || c.Quota > MaxQuota {
		return c, fmt.Errorf("%w: a quota of %d bytes is not between %s and %s",
			ErrConfig, c.Quota, humanize.IBytes(MinQuota), humanize.IBytes(MaxQuota))
	}
	for _, path := range []*string{&c.Dir, &c.TLS.CA, &c.TLS.Cert, &c.TLS.Key} {
		if *path == "" {
			continue
		}
		var err error
		if *path, err = filepath.Abs(*path); err != nil {
			return c, err
		}
	}
	if c.ListenGateways != "" && (!c.clustered() || c.InsecurePeers) {
		return c, fmt.Errorf("%w: gateways join only over mutual TLS: %w", ErrConfig, record.SecureGateways)
	}
	if c.clustered() {
		return c.withClusterDefaults()
	}
	if c.Name != "" || c.ListenPeer != "" || c.TLS != (PeerTLS{}) || c.InsecurePeers {
		// These settings show that a cluster was meant. Starting alone would create a separate
		// store, which could run a key that the cluster has run too.
		return c, fmt.Errorf("%w: a member name or peer setting needs the list of peers: %w", ErrConfig, record.ListPeers)
	}
	return c, nil
}

func (c Config) withClusterDefaults() (Config, error) {
	if c.InsecurePeers && c.TLS != (PeerTLS{}) {
		return c, fmt.Errorf("%w: insecure peers use no certificates: %w", ErrConfig, record.SecurePeersOrNot)
	}
	if !c.InsecurePeers && (c.TLS.CA == "" || c.TLS.Cert == "" || c.TLS.Key == "") {
		return c, fmt.Errorf("%w: peers need a CA, a certificate and a key: %w", ErrConfig, record.MakePeerCerts)
	}
	var err error
	if c.Peers, err = canonicalPeers(c.Peers, c.InsecurePeers); err != nil {
		return c, err
	}
	self := c.self()
	if self.URL == "" {
		return c, fmt.Errorf("%w: the member's name is %q and must be one of the peers (%s): %w", ErrConfig, c.Name, formatPeers(c.Peers), record.NameAPeer)
	}
	if c.ListenPeer == "" {
		u := self.url()
		c.ListenPeer = u.Host
		if !bindable(u.Hostname()) {
			c.ListenPeer = ":" + u.Port()
		}
	}
	host, port, err := net.SplitHostPort(c.ListenPeer)
	if err != nil || host != "" && !bindable(host) {
		return c, fmt.Errorf("%w: the peer listen address %q is not IP:PORT", ErrConfig, c.ListenPeer)
	}
	c.ListenPeer = net.JoinHostPort(cmp.Or(host, "0.0.0.0"), port)
	if c.InsecurePeers {
		return c, nil
	}
	return c, c.TLS.verify(self.url().Hostname())
}

func bindable(host string) bool { return host == "localhost" || net.ParseIP(host) != nil }

func (c Config) self() Peer {
	for _, p := range c.Peers {
		if p.Name == c.Name {
			return p
		}
	}
	return Peer{}
}

// Raft timing. A cluster elects a new leader 1 to 2 s after losing one, which suits
// round trips of up to about 200 ms; short heartbeats spread the members' timeouts
// finely, so that votes seldom split. A lone member only waits for itself.
const (
	clusterHeartbeat, clusterElection = 50 * time.Millisecond, time.Second
	loneHeartbeat, loneElection       = 20 * time.Millisecond, 100 * time.Millisecond
)

// With group commit a Raft entry holds dozens of records, so etcd's own counts
// (10,000 between snapshots, 5,000 kept in memory) would hold a gigabyte.
const (
	entriesPerSnapshot = 2000
	entriesForCatchUp  = 2000
	entriesWhenAlone   = 10
)

const (
	// Writes wait while a batch of keys is read, hashed and rewritten, so it is no larger
	// than etcd's default. Its pause (10 ms) would compact more slowly than the store can write.
	compactionBatch = 1000
	compactionPause = 500 * time.Microsecond
	// A batch copies every page that it touches before it frees any, which with
	// large responses could by itself fill a small quota.
	quotaPerCompactedKey = 512 << 10
)

// etcd translates c for a member that serves clients on socket.
func (c Config) etcd(socket string, start bootstrap, logger *zap.Logger) *embed.Config {
	e := embed.NewConfig()
	e.Dir = filepath.Join(c.Dir, etcdDir)
	e.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	e.EnableGRPCGateway = false
	e.QuotaBackendBytes = c.Quota
	e.SnapshotCount = entriesPerSnapshot
	e.MaxWalFiles, e.MaxSnapFiles = 1, 2 // etcd keeps, beyond this, the log files that it needs.
	e.CompactionBatchLimit, e.CompactionSleepInterval = int(min(compactionBatch, c.Quota/quotaPerCompactedKey)), compactionPause
	e.ListenClientUrls = []url.URL{{Scheme: "unix", Path: socket}}
	e.AdvertiseClientUrls = []url.URL{{Scheme: "unix", Host: socketFile}}
	e.InitialClusterToken = "idem"

	if !c.clustered() {
		e.Name = "idem"
		// The cluster's id comes from this at the first start, and stays if the server grows.
		e.InitialClusterToken = rand.Text()
		e.ListenPeerUrls = nil
		e.AdvertisePeerUrls = []url.URL{{Scheme: "unix", Host: "alone"}}
		e.InitialCluster = e.InitialClusterFromName(e.Name)
		e.TickMs, e.ElectionMs = uint(loneHeartbeat.Milliseconds()), uint(loneElection.Milliseconds())
		e.SnapshotCatchUpEntries = entriesWhenAlone
		return e
	}
	self := c.self().url()
	e.Name = c.Name
	e.AdvertisePeerUrls = []url.URL{*self}
	e.ListenPeerUrls = []url.URL{{Scheme: self.Scheme, Host: c.ListenPeer}}
	e.PeerTLSInfo = c.TLS.info()
	e.InitialCluster = formatPeers(start.peers)
	if start.join {
		e.ClusterState = embed.ClusterStateFlagExisting
	}
	e.TickMs, e.ElectionMs = uint(clusterHeartbeat.Milliseconds()), uint(clusterElection.Milliseconds())
	e.SnapshotCatchUpEntries = entriesForCatchUp
	return e
}
