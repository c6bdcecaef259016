package store

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/lease"
)

const (
	// sweepInterval is how often open/ is read when nothing signals.
	sweepInterval = time.Second
	// After a sweep, the next waits this many times as long as it took, up to
	// maxSweepRest, so that many dead letters or signals can't take over the CPU.
	sweepRest    = 10
	maxSweepRest = 500 * time.Millisecond
	// maxSweepWrites is how many marks are under way at once.
	maxSweepWrites = 4 * maxBatchCalls
)

var errWatchBroke = errors.New("its watch on etcd broke")

// sweep calls pass after each signal, and regularly without one.
func sweep(ctx context.Context, signals <-chan struct{}, pass func() error) error {
	for rest := time.Duration(0); ; {
		select {
		case _, ok := <-signals:
			if !ok {
				return errWatchBroke
			}
		case <-time.After(max(sweepInterval, 2*rest)):
		}
		started := time.Now()
		if err := pass(); err != nil {
			return err
		}
		rest = sweepRest * time.Since(started)
		if !sleep(ctx, min(rest, maxSweepRest)) {
			return ctx.Err()
		}
	}
}

// recoverAttempts is the elected job that turns abandoned attempts into dead
// letters, and closes dead letters after the retention.
func (r *Runner) recoverAttempts(ctx context.Context) error {
	ownerGone := r.store.notify(ctx, r.store.keys.owners, clientv3.WithPrefix(), clientv3.WithFilterPut())
	// Deadlines count from first sight on this process's monotonic clock, so that
	// another host's wrong clock can't put running work in doubt.
	seen := map[attemptRef]time.Time{}
	return sweep(ctx, ownerGone, func() (err error) {
		seen, err = r.recoverOnce(ctx, seen)
		return err
	})
}

func (r *Runner) recoverOnce(ctx context.Context, seenBefore map[attemptRef]time.Time) (map[attemptRef]time.Time, error) {
	s := r.store
	var writes errgroup.Group
	writes.SetLimit(maxSweepWrites)
	apply := func(record *Record, transition func(*Record, decision) change, reason string) {
		writes.Go(func() error {
			_, applied, err := s.apply(ctx, record, transition(record, decision{by: "recovery", reason: reason, at: s.now(), running: reason == causeOverdue}))
			if applied {
				r.log.Warn("dead letter", "id", record.ID, "fence", record.Fence, "cause", reason)
			}
			return err
		})
	}
	retention, err := r.agreedRetention(ctx)
	if err != nil {
		return nil, err
	}
	var running []*Record
	for record, err := range s.openRecords(ctx) {
		switch {
		case err != nil:
			return nil, errors.Join(err, writes.Wait())
		case record.State == Processing:
			running = append(running, record)
		case s.now().Sub(record.DoubtedAt) > retention:
			apply(record, closeForGood, "closed: no verdict came within the retention")
		}
	}
	// An owner key is written before its claims, so it is read after them.
	alive, err := s.liveOwners(ctx)
	if err != nil {
		return nil, errors.Join(err, writes.Wait())
	}
	seen, now := make(map[attemptRef]time.Time, len(running)), time.Now()
	for _, record := range running {
		key := attemptRef{record.ID, record.revision}
		since, ok := seenBefore[key]
		if !ok {
			since = now
		}
		seen[key] = since
		if !alive(record.Owner) {
			apply(record, doubt, "its owner was lost")
		} else if now.Sub(since) > record.MaxExecution {
			apply(record, doubt, causeOverdue)
		}
	}
	return seen, writes.Wait()
}

// liveOwners reads the owner keys, and returns a test for whether a lease has one.
func (s *Store) liveOwners(ctx context.Context) (func(id int64) bool, error) {
	owners := map[string]bool{}
	for kv, err := range s.pages(ctx, s.keys.owners, clientv3.WithKeysOnly()) {
		if err != nil {
			return nil, err
		}
		owners[string(kv.Key)] = true
	}
	return func(id int64) bool { return owners[lease.Key(s.keys.owners, clientv3.LeaseID(id))] }, nil
}
