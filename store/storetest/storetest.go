// Package storetest gives a test a real store: embedded etcd and a SQLite archive in
// a temporary directory, cleaned up when the test ends. [New] is enough for most
// tests. An [Env] adds more runners, crashes, lost leases, outages and clusters.
//
// As with testing.TB's Fatal, call these functions from the test's own goroutine.
package storetest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/sqlite"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/testenv"
)

const (
	clusterSize = 3
	// patience bounds each wait, generously enough for a busy machine.
	patience = time.Minute
)

// New returns a runner on a store of its own.
func New(t testing.TB, options ...Option) *store.Runner {
	t.Helper()
	return NewEnv(t, options...).Start()
}

// Env is one etcd, alone or a cluster, with its archives.
type Env struct {
	t       testing.TB
	options []Option
	logger  *slog.Logger
	configs []embedded.Config

	mu       sync.Mutex
	members  []*embedded.Member // nil while stopped
	archives map[string]*sqlite.DB
	runners  map[*store.Runner]*process
}

// NewEnv starts a lone etcd. The store is created by the first Open or Start.
func NewEnv(t testing.TB, options ...Option) *Env {
	t.Helper()
	return newEnv(t, options, []embedded.Config{{}})
}

// NewCluster starts three etcd members on loopback. It takes about 2 s, for the first election.
func NewCluster(t testing.TB, options ...Option) *Env {
	t.Helper()
	peers := make([]embedded.Peer, clusterSize)
	configs := make([]embedded.Config, clusterSize)
	for i := range peers {
		peers[i] = embedded.Peer{Name: fmt.Sprint("m", i), URL: "http://" + testenv.FreeAddress(t)}
		configs[i] = embedded.Config{Name: peers[i].Name, Peers: peers, InsecurePeers: true}
	}
	return newEnv(t, options, configs)
}

func newEnv(t testing.TB, options []Option, configs []embedded.Config) *Env {
	t.Helper()
	e := &Env{
		t: t, options: options, logger: newLogger(t), configs: configs,
		members:  make([]*embedded.Member, len(configs)),
		archives: map[string]*sqlite.DB{},
		runners:  map[*store.Runner]*process{},
	}
	quota := e.settings(nil).quota
	for i := range configs {
		configs[i].Dir, configs[i].Quota, configs[i].Logger = t.TempDir(), quota, e.logger
	}
	t.Cleanup(func() {
		e.StopEtcd()
		for _, db := range e.archives {
			e.must("close the archive", db.Close())
		}
	})
	e.StartEtcd()
	return e
}

func (e *Env) must(what string, err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("storetest: %s: %v", what, err)
	}
}

func (e *Env) settings(options []Option) settings {
	s := settings{config: store.Config{Create: true, Logger: e.logger}}
	for _, apply := range slices.Concat(e.options, options) {
		apply(&s)
	}
	return s
}

// Dir returns a member's data directory, which the idem command can open too.
// The archives are in the first member's.
func (e *Env) Dir(options ...Option) string { return e.configs[e.settings(options).member].Dir }

// Client returns a new etcd client, which outlives restarts of its member.
func (e *Env) Client(options ...Option) *clientv3.Client {
	e.t.Helper()
	return e.dial(options)
}

func (e *Env) dial(options []Option, extra ...grpc.DialOption) *clientv3.Client {
	e.t.Helper()
	client, err := embedded.Dial(e.Dir(options...), extra...)
	e.must("dial etcd", err)
	e.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Archive returns the archive that Open and Start use with these options.
func (e *Env) Archive(options ...Option) store.Archive {
	e.t.Helper()
	s := e.settings(options)
	if s.ownArchive {
		return s.archive
	}
	path := embedded.ArchivePath(e.configs[0].Dir, s.namespace())
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.archives[path] == nil {
		db, err := sqlite.Open(path)
		e.must("open the archive", err)
		e.archives[path] = db
	}
	return e.archives[path]
}

// Open returns the store as a tool sees it, with no lease and no background jobs.
func (e *Env) Open(options ...Option) *store.Store {
	e.t.Helper()
	return e.open(e.dial(options), options)
}

func (e *Env) open(client *clientv3.Client, options []Option) *store.Store {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	s, err := store.Open(ctx, client, e.Archive(options...), e.settings(options).config)
	e.must("open the store", err)
	return s
}

// StopEtcd stops the given members, or all of them. Runners stay up and see an outage.
func (e *Env) StopEtcd(members ...int) {
	e.t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, i := range e.choose(members) {
		if m := e.members[i]; m != nil {
			e.members[i] = nil
			e.must("stop etcd", m.Close())
		}
	}
}

// StartEtcd starts the given members, or all that are stopped, and waits until they
// serve. In a cluster that takes a quorum.
func (e *Env) StartEtcd(members ...int) {
	e.t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	starting, ctx := errgroup.WithContext(ctx)
	for _, i := range e.choose(members) {
		if e.members[i] == nil {
			starting.Go(func() (err error) {
				e.members[i], err = embedded.Start(ctx, e.configs[i])
				return err
			})
		}
	}
	e.must("start etcd", starting.Wait())
}

func (e *Env) choose(members []int) []int {
	if len(members) == 0 {
		for i := range e.members {
			members = append(members, i)
		}
	}
	return members
}

// Leader waits until a running member leads, and returns its number.
func (e *Env) Leader() int {
	e.t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		for i, m := range e.members {
			if m == nil {
				continue
			}
			status, err := m.Client().Status(context.Background(), m.Client().Endpoints()[0])
			if err == nil && status.Leader == status.Header.MemberId {
				return i
			}
		}
	}
	e.t.Fatal("storetest: no member became the leader")
	return 0
}
