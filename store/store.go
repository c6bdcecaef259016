package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// openTimeout is how long Open and Start wait for an etcd that has no leader yet.
const openTimeout = 8 * time.Second

// Store reads records and settles dead letters. It holds no lease, runs no jobs
// and needs no closing. It is safe for concurrent use.
type Store struct {
	client  *clientv3.Client
	archive Archive
	cfg     Config
	keys    layout
	meta    atomic.Pointer[meta]

	writes           batcher[*write, written]
	reads            batcher[ID, []*pb.ResponseOp]
	primary, replica batcher[ID, lookedUp]
	bytesWritten     atomic.Int64
}

// Open opens the store in a namespace of etcd. With a nil archive, etcd keeps
// records for the retention and then forgets them, so a later retry runs again.
// The caller closes client and archive, after shutting down every Runner.
func Open(ctx context.Context, client *clientv3.Client, archive Archive, cfg Config) (*Store, error) {
	s, err := newStore(client, archive, cfg)
	if err != nil {
		return nil, err
	}
	// The archive is read first: it is bound only after the meta exists, so a bound
	// archive with no meta is a loss and never a race with another first start.
	p, archiveErr := s.openArchive(ctx, s.cfg.Create)
	g, err := patiently(ctx, s.readGuards)
	if err != nil {
		return nil, err
	}
	if g.meta == nil {
		if g, err = s.create(ctx, p, archiveErr); err != nil {
			return nil, err
		}
	}
	if err := s.adopt(g.meta); err != nil {
		return nil, err
	}
	if archive == nil {
		return s, nil
	}
	if archiveErr != nil {
		return s.withoutPrimary(ctx, archiveErr)
	}
	if err := checkArchive(g.meta, p); err != nil {
		return nil, err
	}
	if p.Store == "" && s.cfg.Create {
		if err := s.bind(ctx, g.meta); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func newStore(client *clientv3.Client, archive Archive, cfg Config) (*Store, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if archive == nil && cfg.Replica != nil {
		return nil, fmt.Errorf("%w: a replica needs an archive", ErrInvalid)
	}
	s := &Store{client: client, archive: archive, cfg: cfg, keys: newLayout(cfg.Namespace)}
	s.writes.send, s.reads.send = s.sendWrites, s.sendReads
	s.primary.send, s.replica.send = s.lookupIn(archive), s.lookupIn(cfg.Replica)
	return s, nil
}

// openArchive reads the archive's progress, whichever store it belongs to.
func (s *Store) openArchive(ctx context.Context, initialize bool) (p Progress, err error) {
	if s.archive == nil {
		return p, nil
	}
	if initialize {
		err = s.archive.Init(ctx)
	}
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, openTimeout)
		defer cancel()
		p, _, err = s.archive.Lookup(ctx, nil)
	}
	if err != nil {
		return p, archiveError{err}
	}
	return p, nil
}

// withoutPrimary lets a process open the store while the primary's region is
// lost, if its replica is the right archive. A tool may look at etcd alone.
func (s *Store) withoutPrimary(ctx context.Context, cause error) (*Store, error) {
	if errors.Is(cause, ErrFormat) || s.cfg.Create && s.cfg.Replica == nil {
		return nil, cause
	}
	if s.cfg.Create {
		if _, err := s.progress(ctx, s.cfg.Replica); err != nil {
			return nil, fmt.Errorf("%w; and its replica: %w", cause, err)
		}
		s.cfg.Logger.Warn("the archive's primary is down; starting on the replica", "error", cause)
	}
	return s, nil
}

func (s *Store) create(ctx context.Context, p Progress, archiveErr error) (guards, error) {
	switch {
	case p.Store != "":
		return guards{}, fmt.Errorf("%w: the archive belongs to a store that this etcd does not have in namespace %q: correct the etcd or archive setting, or if etcd was lost, %s",
			ErrDataLoss, s.cfg.Namespace, reopenAdvice)
	case !s.cfg.Create:
		return guards{}, fmt.Errorf("%w in namespace %q", ErrNoStore, s.cfg.Namespace)
	case archiveErr != nil:
		return guards{}, archiveErr
	}
	m := newMeta(p.Identity)
	return patiently(ctx, func(ctx context.Context) (guards, error) {
		if err := s.requireEmpty(ctx); err != nil {
			return guards{}, err
		}
		if _, err := s.writeMeta(ctx, 0, m, 0); err != nil {
			return guards{}, err
		}
		return s.readGuards(ctx)
	})
}

// requireEmpty refuses a namespace that has keys but no meta, as an interrupted
// restore leaves it: a new store there would know only some of the old keys.
func (s *Store) requireEmpty(ctx context.Context) error {
	resp, err := s.txn(ctx, []clientv3.Cmp{unchanged(s.keys.meta, 0)},
		clientv3.OpGet(s.keys.root, clientv3.WithPrefix(), clientv3.WithCountOnly()))
	if err == nil && resp.Succeeded && resp.Responses[0].GetResponseRange().Count > 0 {
		return fmt.Errorf("%w: namespace %q has keys but no meta key: finish `idem restore`, or run `idem reopen`", ErrDataLoss, s.cfg.Namespace)
	}
	return err
}

func (s *Store) bind(ctx context.Context, m *meta) error {
	if err := s.archive.Bind(ctx, m.Identity); err != nil {
		return archiveError{err}
	}
	p, err := s.openArchive(ctx, false)
	if err != nil {
		return err
	}
	return checkArchive(m, p)
}

// lasting reports whether trying again can't help.
func lasting(err error) bool {
	return slices.ContainsFunc([]error{ErrFormat, ErrSettings, ErrDataLoss, ErrOverloaded, ErrNotStarted, errShuttingDown},
		func(kind error) bool { return errors.Is(err, kind) })
}

func newBackoff(first, most time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: most, Multiplier: 2, RandomizationFactor: 0.25}
}

// patiently repeats a call that is safe to repeat, for up to openTimeout.
func patiently[T any](ctx context.Context, try func(context.Context) (T, error)) (T, error) {
	return backoff.Retry(ctx, func() (T, error) {
		v, err := try(ctx)
		if lasting(err) {
			return v, backoff.Permanent(err)
		}
		return v, unavailable(err)
	}, backoff.WithBackOff(newBackoff(50*time.Millisecond, 500*time.Millisecond)), backoff.WithMaxElapsedTime(openTimeout))
}

// unavailable marks a failure to reach a tier, and passes nil through.
func unavailable(err error) error {
	if err == nil || errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOverloaded) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// now is the wall clock as it is stored.
func (s *Store) now() time.Time { return s.cfg.Now().UTC().Truncate(time.Microsecond) }

// Reconciler returns the one in Config.Reconcilers that has this name.
func (s *Store) Reconciler(name string) (Reconciler, bool) {
	i := slices.IndexFunc(s.cfg.Reconcilers, func(r Reconciler) bool { return r.Name == name })
	if i < 0 {
		return Reconciler{}, false
	}
	return s.cfg.Reconcilers[i], true
}

// Quorum returns nil if a majority of etcd's members can be reached.
func (s *Store) Quorum(ctx context.Context) error {
	_, err := s.txn(ctx, nil, clientv3.OpGet(s.keys.meta))
	return unavailable(err)
}
