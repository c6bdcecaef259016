package store

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Bounds of eviction and expiry.
const (
	evictInterval  = 500 * time.Millisecond
	maxEvictKeys   = 8192 // in one step
	expireInterval = time.Second
	maxExpireRows  = 2048 // in one transaction
)

var errArchiveWentBack = errors.New("the archive went back to an earlier state")

func (m *mover) evictLoop(ctx context.Context) error {
	for {
		evicted, err := m.evict(ctx)
		if lasting(err) || errors.Is(err, errArchiveWentBack) || errors.Is(err, errMetaChanged) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			m.refusalLog.Do(func() { m.log.Warn("cannot evict from etcd", "error", err) })
		}
		if evicted < maxEvictKeys && !sleep(ctx, evictInterval) {
			return ctx.Err()
		}
	}
}

// evict removes one step's worth of records from etcd.
func (m *mover) evict(ctx context.Context) (int, error) {
	s := m.store
	copied := m.copied.Load()
	g, p, err := s.audit(ctx)
	switch {
	case err != nil:
		return 0, err
	case g.meta.revision != m.meta.revision:
		return 0, errMetaChanged
	case s.archive == nil:
		retention, err := m.agreedRetention(ctx)
		if err != nil {
			return 0, err
		}
		return m.remove(ctx, m.due(retention, math.MaxInt64), 0)
	case p.CopiedThrough < copied:
		return 0, errArchiveWentBack
	}
	limit, slack := p.CopiedThrough, m.space.slack()
	if slack > 0 {
		// Passing a replica is safe, but sends its region to the primary.
		if limit, err = m.slowestReader(ctx, limit); err != nil {
			return 0, err
		}
	}
	due := m.due(time.Duration(slack*float64(min(m.cfg.HotWindow, m.cfg.Retention))), limit)
	if len(due) == 0 {
		return 0, nil
	}
	horizon := m.meta.Base + due[len(due)-1].revision
	if horizon > g.horizon {
		if err := m.raise(ctx, s.keys.horizon, horizon, p.CopiedThrough); err != nil {
			// A full etcd refuses that put, but not the deletes below the old horizon.
			_, removeErr := m.remove(ctx, m.due(0, g.horizon), g.horizon)
			return 0, errors.Join(err, removeErr)
		}
	}
	return m.remove(ctx, due, horizon)
}

func (m *mover) slowestReader(ctx context.Context, limit int64) (int64, error) {
	for kv, err := range m.store.pages(ctx, m.store.keys.readers) {
		if err != nil {
			return 0, err
		}
		copiedThrough, err := decodeRevision(kv)
		if err != nil {
			return 0, err
		}
		limit = min(limit, copiedThrough)
	}
	return limit, nil
}

// due returns the oldest hot keys that have reached an age, up to a revision.
func (m *mover) due(age time.Duration, limit int64) []hotKey {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, now := 0, time.Now()
	for n < min(len(m.hot), maxEvictKeys) && now.Sub(m.hot[n].since) >= age && m.meta.Base+m.hot[n].revision <= limit {
		n++
	}
	return m.hot[:n]
}

// remove deletes the oldest hot keys, each only at the revision that was copied,
// in transactions with no put.
func (m *mover) remove(ctx context.Context, due []hotKey, horizon int64) (int, error) {
	s := m.store
	guards := []clientv3.Cmp{unchanged(s.keys.meta, m.meta.revision), atLeast(s.keys.horizon, horizon)}
	for keys := range slices.Chunk(due, maxTxnOps) {
		if err := m.confirmInherited(ctx, keys); err != nil {
			return 0, err
		}
		deletes := make([]clientv3.Op, len(keys))
		for i, k := range keys {
			deletes[i] = clientv3.OpTxn([]clientv3.Cmp{unchanged(k.key, k.revision)}, []clientv3.Op{clientv3.OpDelete(k.key)}, nil)
		}
		resp, err := s.txn(ctx, guards, deletes...)
		if err != nil {
			return 0, err
		}
		if !resp.Succeeded {
			return 0, errMetaChanged
		}
		m.mu.Lock()
		clear(m.hot[:len(keys)])
		m.hot = m.hot[len(keys):]
		m.mu.Unlock()
	}
	return len(due), nil
}

// confirmInherited checks that the archive has the records that an earlier mover
// is said to have copied. If etcd was restored under that mover, its watch can have
// skipped some. Such a record is written again, which saves it from this delete
// and has it copied.
func (m *mover) confirmInherited(ctx context.Context, keys []hotKey) error {
	s := m.store
	missing := map[ID]hotKey{}
	var ids []ID
	for _, k := range keys {
		if !k.inherited || !strings.HasPrefix(k.key, s.keys.done) {
			continue
		}
		id, err := s.keys.idOf([]byte(k.key))
		if err != nil {
			return err
		}
		missing[id], ids = k, append(ids, id)
	}
	if s.archive == nil || ids == nil {
		return nil
	}
	_, rows, err := s.snapshot(ctx, s.archive, ids, copyTimeout) // the rows come with their responses
	if err != nil {
		return err
	}
	for _, row := range rows {
		delete(missing, row.ID)
	}
	for _, k := range missing {
		if _, err := s.txn(ctx, []clientv3.Cmp{unchanged(k.key, k.revision)}, clientv3.OpPut(k.key, "", clientv3.WithIgnoreValue())); err != nil {
			return err
		}
	}
	return nil
}

// expireLoop drops responses that are past the retention, in bounded steps.
func (m *mover) expireLoop(ctx context.Context) error {
	for {
		retention, err := m.agreedRetention(ctx)
		if err != nil {
			return err
		}
		stepCtx, cancel := context.WithTimeout(ctx, copyTimeout)
		n, err := m.store.archive.Expire(stepCtx, m.store.now().Add(-retention), maxExpireRows)
		cancel()
		if err != nil {
			return archiveError{err}
		}
		if n < maxExpireRows && !sleep(ctx, expireInterval) {
			return ctx.Err()
		}
	}
}
