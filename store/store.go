package store

import (
	"context"
	"fmt"
	"io"
	"iter"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/recovery"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

// Store reads records and settles dead letters. It holds no lease, runs no jobs
// and needs no closing. It is safe for concurrent use.
type Store struct {
	pair        *tiers.Pair
	reader      tiers.Reader
	reconcilers *roster
	etcdDir     string
}

// Open opens the store in a namespace of etcd. With a nil archive, etcd keeps
// records for the retention and then forgets them, so a later retry runs again.
// The caller closes client and archive, after shutting down every Runner.
func Open(ctx context.Context, client *clientv3.Client, archive Archive, cfg Config) (*Store, error) {
	pair, err := newPair(client, archive, cfg)
	if err == nil {
		err = tiers.Open(ctx, pair, cfg.Create)
	}
	if err != nil {
		return nil, err
	}
	return &Store{pair: pair, reader: tiers.Reader{Pair: pair}, reconcilers: newRoster(cfg.Reconcilers), etcdDir: cfg.EtcdDir}, nil
}

// Reopen lets a store take new keys again after one tier has lost data, and says
// which keys are unprotected. Whatever either tier still has stays protected, and
// new fences are higher than all earlier ones. It also gives an archive to a store
// that had none. On a sound store, or in a dry run, it changes no record or setting.
func Reopen(ctx context.Context, client *clientv3.Client, archive Archive, cfg Config, opts ReopenOptions) (Gap, error) {
	pair, err := newPair(client, archive, cfg)
	if err != nil {
		return Gap{}, err
	}
	return tiers.Reopen(ctx, pair, opts)
}

// Restore loads a backup into a namespace that has no store, and says which keys
// are unprotected. The archive may be of any kind, and either new or the backed-up
// store's own, in which case its later records stay protected.
//
// increments are those that BackupAfter wrote, in any order. A chain with a gap is refused.
//
// The store does not open until the whole backup has been read and found intact.
// An interrupted restore can be run again.
func Restore(ctx context.Context, client *clientv3.Client, archive Archive, cfg Config, backup io.Reader, increments ...io.Reader) (Gap, error) {
	pair, err := newPair(client, archive, cfg)
	if err != nil {
		return Gap{}, err
	}
	return tiers.Restore(ctx, pair, append([]io.Reader{backup}, increments...))
}

func newPair(client *clientv3.Client, archive Archive, cfg Config) (*tiers.Pair, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	if archive == nil && cfg.Replica != nil {
		return nil, fmt.Errorf("%w: Config.Replica needs an archive", ErrInvalid)
	}
	responses := codec.NewResponses(cfg.Keys)
	return tiers.New(tiers.Config{
		Hot: hot.New(client, cfg.Namespace, responses, cfg.Quota), Archive: archive, Replica: cfg.Replica, Responses: responses,
		Namespace: cfg.Namespace, TenantRule: cfg.TenantRule, Now: cfg.Now, Log: cfg.Logger,
	}), nil
}

// Namespaces lists the namespaces that hold anything in an etcd.
func Namespaces(ctx context.Context, client *clientv3.Client) ([]string, error) {
	return retry.Patiently(ctx, func(ctx context.Context) ([]string, error) { return hot.Namespaces(ctx, client) })
}

// Created reports whether Open made the store, rather than found it.
func (s *Store) Created() bool { return s.pair.Created }

// LastWritten is when a runner last wrote to the store, to within a minute. It is zero if
// that is not known. Before Start, it shows whether this is an old copy of the store.
func (s *Store) LastWritten(ctx context.Context) (time.Time, error) { return s.reader.LastWritten(ctx) }

// Get returns a record from either tier, or ErrNotFound.
func (s *Store) Get(ctx context.Context, id ID) (Record, error) {
	found, err := s.reader.Get(ctx, id)
	if err != nil {
		return Record{}, err
	}
	return s.reader.WithSteps(ctx, found.Record)
}

// Find returns the records of every scope that used a key, oldest first.
func (s *Store) Find(ctx context.Context, key string) ([]Record, error) {
	found, err := s.reader.Find(ctx, key)
	for i := range found {
		if found[i], err = s.reader.WithSteps(ctx, found[i]); err != nil {
			return nil, err
		}
	}
	return found, err
}

// List streams the records of both tiers, each once: the open ones, and then the
// finished ones, newest first. Its memory does not grow with the archive. An error
// is the last element.
func (s *Store) List(ctx context.Context, f Filter) iter.Seq2[Record, error] {
	return s.reader.List(ctx, f)
}

// Log returns the verdicts and conflicts of a record, oldest first. They outlive
// a record whose key was freed.
func (s *Store) Log(ctx context.Context, id ID) ([]LogEntry, error) { return s.log(ctx, id[:]) }

// FindLog is Log for every scope that used a key.
func (s *Store) FindLog(ctx context.Context, key string) ([]LogEntry, error) {
	return s.log(ctx, record.KeyPrefix(key))
}

func (s *Store) log(ctx context.Context, prefix []byte) (log []LogEntry, err error) {
	entries, err := s.reader.Log(ctx, prefix)
	for _, e := range entries {
		log = append(log, e.Public())
	}
	return log, err
}

// Watch streams every transition from its return on, until ctx ends. If the
// watch breaks, the last element is an error.
func (s *Store) Watch(ctx context.Context) (iter.Seq2[Event, error], error) {
	return s.pair.Hot.Watches.Transitions(ctx)
}

// Resolve settles a dead letter, and returns its record: as finished, or as it
// was before its key was freed. With ErrNotInDoubt it returns the record as it is.
//
// NoEffect on a record whose reconciler fences goes through that reconciler, so
// that the attempt can't commit afterwards. It must be in Config.Reconcilers.
func (s *Store) Resolve(ctx context.Context, id ID, res Resolution) (Record, error) {
	return recovery.Resolve(ctx, s.pair, s.reconcilers.current(), id, res)
}

// DeadLetters sums up the dead letters, and returns the oldest that have a cause, or with ""
// of all. While a runner is up, its cost does not grow with their number.
func (s *Store) DeadLetters(ctx context.Context, cause string) (DeadLetters, error) {
	return s.reader.DeadLetters(ctx, cause)
}

// Waiting says what a dead letter is waiting for, and until when. It is zero for any other id.
func (s *Store) Waiting(ctx context.Context, id ID) (Waiting, error) {
	return recovery.Waiting(ctx, s.pair, id)
}

// Reconciler returns the one in Config.Reconcilers that has this name.
func (s *Store) Reconciler(name string) (Reconciler, bool) {
	return s.reconcilers.current().Named(name)
}

// Backup writes both tiers of a store, which may be running, to w. Encrypted
// responses stay encrypted.
func (s *Store) Backup(ctx context.Context, w io.Writer) (BackupInfo, error) {
	return s.reader.Backup(ctx, w, nil)
}

// BackupAfter is Backup without what the archive held at an earlier backup, full or
// incremental, of which it reads only the start. Restore needs both.
func (s *Store) BackupAfter(ctx context.Context, w io.Writer, earlier io.Reader) (BackupInfo, error) {
	return s.reader.Backup(ctx, w, earlier)
}

// Check reads every value in both tiers of a store, which may be running, tests the archive's
// indexes, and repairs what can be rebuilt. Damage is no error: it is in the report.
func (s *Store) Check(ctx context.Context, opts CheckOptions) (CheckReport, error) {
	return s.reader.Check(ctx, opts)
}

// Status reads the state of the store. It needs a quorum, but not the archive.
func (s *Store) Status(ctx context.Context) (Status, error) { return s.reader.Status(ctx) }

// Quorum returns nil if a majority of etcd's members can be reached.
func (s *Store) Quorum(ctx context.Context) error { return s.pair.Hot.Cluster.Quorum(ctx) }
