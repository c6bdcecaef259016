package storetest

import (
	"cmp"
	"time"

	"github.com/idem/idem/store"
)

// Option changes a setting. Those given to an Env apply to all its stores and
// runners, before those given to one of them.
type Option func(*settings)

type settings struct {
	config  store.Config
	runner  store.RunnerConfig
	archive store.Archive
	// ownArchive tells archive none from no choice.
	ownArchive bool
	member     int
	quota      int64

	skipsWaiting bool
}

func (s settings) namespace() string { return cmp.Or(s.config.Namespace, store.DefaultNamespace) }

// WithConfig edits the store's Config, which starts with Create set and a logger
// that writes to the test's output.
func WithConfig(edit func(*store.Config)) Option {
	return func(s *settings) { edit(&s.config) }
}

// WithRunnerConfig edits the RunnerConfig.
func WithRunnerConfig(edit func(*store.RunnerConfig)) Option {
	return func(s *settings) { edit(&s.runner) }
}

// WithLeaseTTL sets RunnerConfig.LeaseTTL. etcd's least is 1 s alone and 2 s in a cluster.
func WithLeaseTTL(ttl time.Duration) Option {
	return func(s *settings) { s.runner.LeaseTTL = ttl }
}

// WithReconcilers adds to Config.Reconcilers.
func WithReconcilers(reconcilers ...store.Reconciler) Option {
	return func(s *settings) { s.config.Reconcilers = append(s.config.Reconcilers, reconcilers...) }
}

// WithoutWaitingRule believes at once a reconciler's "no effect", and a look-up that does not
// find a flow's step. In production both wait until the work can no longer be running, so a
// test that uses this must not let crashed or overdue work have its effect afterwards.
func WithoutWaitingRule() Option {
	return func(s *settings) { s.skipsWaiting = true }
}

// WithArchive replaces the SQLite archive. nil is archive none. The caller closes it.
func WithArchive(archive store.Archive) Option {
	return func(s *settings) { s.archive, s.ownArchive = archive, true }
}

// WithQuota sets etcd's quota in bytes. It counts only when given to New, NewEnv or NewCluster.
func WithQuota(bytes int64) Option {
	return func(s *settings) { s.quota = bytes }
}

// OnMember connects to that member of a cluster, counted from 0, instead of the first.
func OnMember(member int) Option {
	return func(s *settings) { s.member = member }
}
