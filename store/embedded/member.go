package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

const (
	// maxTransfer bounds the wait for another member to take the leadership over.
	maxTransfer = 2 * time.Second
	// waitNotice is how often a member that can't start yet says why.
	waitNotice = 5 * time.Second
)

// ErrStopped means that etcd stopped by itself.
var ErrStopped = fmt.Errorf("etcd stopped: if this member was removed from its cluster, %w", record.RejoinMember)

// Member is a running etcd server.
type Member struct {
	cfg    Config
	etcd   *embed.Etcd
	client *clientv3.Client
	gate   *gate
	// gateways is nil unless the member listens for them.
	gateways *grpc.Server
	locks    []*flock.Flock

	running context.Context
	stop    context.CancelCauseFunc
	jobs    sync.WaitGroup
	closed  sync.Once
}

// Start runs etcd on cfg.Dir and returns when it serves. A cluster member waits for
// a quorum and, the very first time, for all its peers; ctx bounds only that wait.
// If the directory has a server already, the error is a *BusyError.
func Start(ctx context.Context, cfg Config) (*Member, error) {
	return start(ctx, cfg, defaultUpkeep)
}

func start(ctx context.Context, cfg Config, policy upkeepPolicy) (*Member, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := makePrivate(cfg.Dir); err != nil {
		return nil, err
	}
	server, err := lockAsServer(ctx, cfg.Dir)
	if err != nil {
		return nil, err
	}
	data, err := awaitEtcdLock(ctx, cfg.Dir)
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	if err := saveSettings(ctx, cfg); err != nil {
		return nil, errors.Join(err, data.Close(), server.Close())
	}
	return run(ctx, cfg, policy, data, server)
}

// run starts etcd on a locked directory, and takes the locks over.
func run(ctx context.Context, cfg Config, policy upkeepPolicy, locks ...*flock.Flock) (*Member, error) {
	m := &Member{cfg: cfg, gate: newGate(), locks: locks}
	m.running, m.stop = context.WithCancelCause(context.Background())
	if err := m.launch(ctx); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	upkeep := newUpkeep(m, policy)
	m.jobs.Go(func() { upkeep.writes.follow(m.running, m.etcd.Server.Watchable()) })
	m.jobs.Go(func() { upkeep.run(m.running) })
	return m, nil
}

func (m *Member) launch(ctx context.Context) error {
	if err := checkLog(m.cfg); err != nil {
		return err
	}
	start := bootstrap{peers: m.cfg.Peers}
	if m.cfg.clustered() && !HasData(m.cfg.Dir) {
		var err error
		if start, err = meetPeers(ctx, m.cfg); err != nil {
			return err
		}
	}
	socket, release, err := socketPath(m.cfg.Dir)
	if err != nil {
		return err
	}
	config := m.cfg.etcd(socket, start, newEtcdLogger(m.running, m.cfg.Logger))
	config.GRPCAdditionalServerOptions = m.gate.serverOptions()
	etcd, err := embed.StartEtcd(config)
	release()
	if err != nil {
		return fmt.Errorf("start etcd in %q: %w", m.cfg.Dir, err)
	}
	m.etcd = etcd
	m.jobs.Go(m.watchForFailure)
	if err := m.awaitReady(ctx); err != nil {
		return err
	}
	if m.client, err = Dial(m.cfg.Dir); err != nil {
		return err
	}
	m.client.KV = txn.Direct(newDirectKV(etcd.Server, m.gate, clientv3.RetryKVClient(m.client)), m.client)
	if !m.cfg.clustered() {
		m.client.Watcher = newTwoWatchers(etcd.Server, m.gate, m.client)
	}
	if err := m.advertise(ctx); err != nil {
		return err
	}
	return m.serveGateways()
}

func (m *Member) watchForFailure() {
	select {
	case <-m.running.Done():
		return
	case <-m.etcd.Server.StoppingNotify():
		m.stop(ErrStopped)
	case err := <-m.etcd.Err():
		m.stop(fmt.Errorf("etcd stopped serving: %w", err))
	}
	m.gate.close()
}

// awaitReady also waits for a learner's promotion, since a learner serves nothing.
func (m *Member) awaitReady(ctx context.Context) error {
	notice := time.NewTicker(waitNotice)
	defer notice.Stop()
	ready, waitingFor := m.etcd.Server.ReadyNotify(), "a quorum of its cluster"
	var poll <-chan time.Time
	for ready != nil || m.isLearner() {
		select {
		case <-ready:
			ready, poll, waitingFor = nil, time.Tick(lockPoll), "its promotion from learner"
		case <-poll:
		case <-notice.C:
			m.cfg.Logger.Warn("etcd is waiting for " + waitingFor)
		case <-m.running.Done():
			return context.Cause(m.running)
		case <-ctx.Done():
			return fmt.Errorf("etcd was still waiting for %s: %w", waitingFor, context.Cause(ctx))
		}
	}
	return nil
}

func (m *Member) isLearner() bool {
	self := m.etcd.Server.Cluster().Member(m.etcd.Server.MemberID())
	return self == nil || self.IsLearner
}

// Client returns the member's own client, whose reads and writes stay inside the
// process. Close closes it.
func (m *Member) Client() *clientv3.Client { return m.client }

// Done is closed when the member stops serving, whether by Close or by itself.
func (m *Member) Done() <-chan struct{} { return m.running.Done() }

// Err says why the member stopped by itself. It is nil before that, and after a
// plain Close.
func (m *Member) Err() error {
	if err := context.Cause(m.running); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Close hands the leadership on, stops etcd and unlocks the directory. It may be
// called more than once.
func (m *Member) Close() (err error) {
	m.closed.Do(func() {
		m.stop(nil)
		m.jobs.Wait()
		if m.client != nil {
			_ = m.client.Close() // its error is only the cancellation
		}
		if m.etcd != nil {
			m.yieldLeadership()
			m.gate.close()
			if m.gateways != nil {
				m.gateways.Stop()
			}
			m.etcd.Server.HardStop() // or Close hangs on a member that never became ready
			m.etcd.Close()
			// etcd can't remove a socket that it bound through a link.
			_ = os.Remove(filepath.Join(m.cfg.Dir, socketFile))
		}
		for _, lock := range m.locks {
			err = errors.Join(err, lock.Close())
		}
	})
	return err
}

// yieldLeadership spares the others an election timeout. If it fails they hold one.
func (m *Member) yieldLeadership() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = m.etcd.Server.TryTransferLeadershipOnShutdown()
	}()
	select {
	case <-done:
	case <-time.After(maxTransfer):
	}
}
