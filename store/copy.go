package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// Bounds of one copy to the archive. A batch always ends with a whole revision.
const (
	// Each commit rewrites index pages, so under load it waits up to maxCopyDelays
	// times, for as long as each wait brings busyCopyRows more.
	copyDelay     = 250 * time.Millisecond
	maxCopyDelays = 4
	busyCopyRows  = 128
	maxCopyRows   = 16384
	maxCopyBytes  = 16 << 20
	copyTimeout   = 30 * time.Second
)

// mover is one term of the elected job that copies finished records to the
// archive, evicts them from etcd, and expires their responses. All of its writes
// are guarded, so two movers at once do no harm.
type mover struct {
	*Runner
	meta *meta
	// copied is the archive's CopiedThrough, as this mover last read or set it.
	copied atomic.Int64

	mu sync.Mutex
	// hot has what may be evicted, in revision order.
	hot []hotKey
}

// hotKey is a key under done/ or log/.
type hotKey struct {
	key      string
	revision int64 // etcd's own, without the base
	since    time.Time
	// inherited marks one that an earlier mover is said to have copied.
	inherited bool
}

func (r *Runner) moveRecords(ctx context.Context) error {
	s := r.store
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		g, _, err := s.audit(ctx)
		if err != nil {
			return err
		}
		m := &mover{Runner: r, meta: g.meta}
		// The watch has everything after this revision, and the listing the rest.
		events := s.client.Watch(clientv3.WithRequireLeader(ctx), s.keys.done, clientv3.WithRev(g.revision+1),
			clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.keys.log)), clientv3.WithFilterDelete())
		backlog, err := m.list(ctx, g.revision)
		if err != nil {
			return err
		}
		group.Go(func() error { return m.evictLoop(ctx) })
		if s.archive != nil {
			group.Go(func() error { return m.expireLoop(ctx) })
		}
		if err := m.copyBacklog(ctx, backlog); err != nil {
			return err
		}
		return m.follow(ctx, events)
	})
	return group.Wait()
}

// list finds what etcd held at a revision, and returns the part that the archive lacks.
func (m *mover) list(ctx context.Context, revision int64) (backlog []hotKey, err error) {
	s := m.store
	var opts []clientv3.OpOption
	if s.archive != nil {
		opts = append(opts, clientv3.WithKeysOnly())
	}
	var keys []hotKey
	for _, prefix := range []string{s.keys.done, s.keys.log} {
		for kv, err := range s.scan(ctx, prefix, opts...) {
			if err != nil {
				return nil, err
			}
			k := hotKey{key: string(kv.Key), revision: kv.ModRevision, since: time.Now(), inherited: true}
			if s.archive == nil {
				// The retention is long, and must not start again with every election.
				var b Batch
				if err := b.add(&s.keys, kv.Key, kv.Value); err != nil {
					return nil, err
				}
				k.since = k.since.Add(-max(0, s.now().Sub(b.At)))
			}
			if kv.ModRevision <= revision {
				keys = append(keys, k)
			}
		}
	}
	slices.SortFunc(keys, func(a, b hotKey) int { return cmp.Compare(a.revision, b.revision) })
	// A listing can't show what was evicted. It is only complete if the archive has
	// all of that, so the tiers are checked after it.
	g, p, err := s.audit(ctx)
	if err != nil {
		return nil, err
	}
	if g.meta.revision != m.meta.revision {
		return nil, errMetaChanged
	}
	m.copied.Store(p.CopiedThrough)
	split := slices.IndexFunc(keys, func(k hotKey) bool { return m.meta.Base+k.revision > p.CopiedThrough })
	if s.archive == nil || split < 0 {
		split = len(keys)
	}
	m.hot = slices.Clip(keys[:split])
	return keys[split:], nil
}

// pending gathers keys for one copy.
type pending struct {
	kvs          []*mvccpb.KeyValue
	size, delays int
}

// add takes keys in revision order, and copies what it has between two revisions
// once that is a full batch.
func (m *mover) add(ctx context.Context, p *pending, kv *mvccpb.KeyValue) error {
	if n := len(p.kvs); (n >= maxCopyRows || p.size >= maxCopyBytes) && p.kvs[n-1].ModRevision != kv.ModRevision {
		if err := m.flush(ctx, p); err != nil {
			return err
		}
	}
	p.kvs, p.size = append(p.kvs, kv), p.size+len(kv.Value)
	return nil
}

func (m *mover) copyBacklog(ctx context.Context, backlog []hotKey) error {
	var p pending
	// Each read is sized by the one before, so that large responses can't time it out.
	for count := 4; len(backlog) > 0; {
		keys, size := backlog[:min(count, len(backlog))], 1
		backlog = backlog[len(keys):]
		gets := make([]clientv3.Op, len(keys))
		for i, k := range keys {
			gets[i] = clientv3.OpGet(k.key)
		}
		callCtx, cancel := call(ctx, copyTimeout)
		resp, err := m.store.client.Txn(callCtx).Then(gets...).Commit()
		cancel()
		if err != nil {
			return err
		}
		for i, get := range resp.Responses {
			kv := first(get)
			if kv.GetModRevision() != keys[i].revision {
				return errors.New("another process is moving records too")
			}
			if err := m.add(ctx, &p, kv); err != nil {
				return err
			}
			size += len(kv.Value)
		}
		count = min(maxTxnOps, 1+len(keys)*maxBatchBytes/size)
	}
	return m.flush(ctx, &p)
}

// follow copies what the watch brings. It ends when the watch does, as it will if
// its revision has been compacted; the next term lists again.
func (m *mover) follow(ctx context.Context, events clientv3.WatchChan) error {
	keys := &m.store.keys
	var p pending
	var due <-chan time.Time
	// Cutoffs are renewed inside the watched range, so silence means a dead watch.
	const maxSilence = 2 * maxCutoffInterval
	silence := time.NewTimer(maxSilence)
	defer silence.Stop()
	for {
		select {
		case <-silence.C:
			if reading := m.space.reading.Load(); reading == nil || !reading.alarm {
				return errWatchBroke
			}
			silence.Reset(maxSilence) // a full etcd takes no renewals, and would elect no successor
		case resp, ok := <-events:
			silence.Reset(maxSilence)
			if !ok || resp.Err() != nil {
				return errors.Join(errWatchBroke, resp.Err())
			}
			for _, event := range resp.Events {
				if !hasPrefix(event.Kv.Key, keys.done) && !hasPrefix(event.Kv.Key, keys.log) {
					continue
				}
				if err := m.add(ctx, &p, event.Kv); err != nil {
					return err
				}
			}
			if due == nil && len(p.kvs) > 0 {
				due = time.After(copyDelay)
			}
		case <-due:
			if p.delays++; p.delays < maxCopyDelays && len(p.kvs) >= p.delays*busyCopyRows {
				due = time.After(copyDelay)
				continue
			}
			if err := m.flush(ctx, &p); err != nil {
				return err
			}
			due = nil
		}
	}
}

// flush copies whole revisions, and only then lets the evictor have them.
func (m *mover) flush(ctx context.Context, p *pending) error {
	copiedBefore := m.copied.Load()
	if m.store.archive != nil {
		if err := m.copy(ctx, p.kvs); err != nil {
			return err
		}
	}
	now := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, kv := range p.kvs {
		m.hot = append(m.hot, hotKey{key: string(kv.Key), revision: kv.ModRevision, since: now, inherited: m.meta.Base+kv.ModRevision <= copiedBefore})
	}
	*p = pending{}
	return nil
}

func (m *mover) copy(ctx context.Context, kvs []*mvccpb.KeyValue) error {
	s := m.store
	batch := Batch{From: m.copied.Load()}
	for _, kv := range kvs {
		if revision := m.meta.Base + kv.ModRevision; revision > batch.From {
			if err := batch.add(&s.keys, kv.Key, kv.Value); err != nil {
				return err
			}
			batch.Through = revision
		}
	}
	if batch.Through == 0 {
		return nil
	}
	// copying goes first, so the archive is only ever ahead of it if etcd went back.
	// A failure is waited out here, since the evictor may be what makes room.
	// If etcd has gone back since it gave these, it lacks the last of them.
	last := kvs[len(kvs)-1]
	for {
		err := m.raise(ctx, s.keys.copying, batch.Through, batch.From, unchanged(string(last.Key), last.ModRevision))
		if err == nil {
			break
		}
		if errors.Is(err, errMetaChanged) || !sleep(ctx, copyDelay) {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	if err := s.archive.Append(ctx, batch); err != nil {
		return archiveError{err}
	}
	m.copied.Store(batch.Through)
	return nil
}

// raise moves horizon or copying up to a revision, never down, and only while
// etcd knows all that an archive at copiedThrough does.
func (m *mover) raise(ctx context.Context, key string, revision, copiedThrough int64, also ...clientv3.Cmp) error {
	keys := &m.store.keys
	resp, err := m.store.txn(ctx,
		append(also, unchanged(keys.meta, m.meta.revision), atLeast(keys.copying, copiedThrough)),
		clientv3.OpTxn([]clientv3.Cmp{atMost(key, revision-1)}, []clientv3.Op{clientv3.OpPut(key, encodeRevision(revision))}, nil))
	if err == nil && !resp.Succeeded {
		return fmt.Errorf("%w, or etcd went back in time", errMetaChanged)
	}
	return err
}
