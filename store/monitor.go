package store

import (
	"context"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
)

const (
	auditInterval = time.Second
	// maxLagSamples bounds what is remembered during an outage of the archive.
	maxLagSamples = 3600
)

// monitor is each process's own watch over the two tiers.
type monitor struct {
	*Runner
	spaceHidden     bool
	written, recent int64
	// published is what this process last wrote under readers/.
	published   readerMark
	cutoffLease clientv3.LeaseID
	cutoffAt    time.Time
	// uncopied are this process's finishes that the archive lacks, oldest first.
	uncopied   []finishSample
	lastCopied int64
}

type readerMark struct {
	lease         clientv3.LeaseID
	copiedThrough int64
}

type finishSample struct {
	revision int64
	at       time.Time
}

// checkTiers halts new work when a tier has lost data. Each claim checks that for
// itself, but against a replica, which may be as far behind as a restored etcd.
func (m *monitor) checkTiers(ctx context.Context) {
	m.publishCutoff(ctx)
	if m.store.cfg.Replica != nil {
		m.checkReplica(ctx)
	}
	finished := m.lastFinished.Load()
	_, p, err := m.store.audit(ctx)
	if err == nil {
		m.halted.Store(nil)
	} else if lasting(err) && m.halted.Swap(&err) == nil {
		m.log.Error("refusing new keys", "error", err)
	}
	if m.store.archive != nil {
		m.measureLag(finished, p.CopiedThrough)
	}
}

func (m *monitor) measureLag(finished, copiedThrough int64) {
	if copiedThrough == 0 {
		copiedThrough = m.lastCopied // the archive did not answer
	}
	m.lastCopied = copiedThrough
	if n := len(m.uncopied); n == 0 || n < maxLagSamples && m.uncopied[n-1].revision < finished {
		m.uncopied = append(m.uncopied, finishSample{finished, time.Now()})
	}
	m.uncopied = slices.DeleteFunc(m.uncopied, func(s finishSample) bool { return s.revision <= copiedThrough })
	lag := time.Duration(0)
	if len(m.uncopied) > 0 {
		lag = time.Since(m.uncopied[0].at)
	}
	m.metrics.archiveLag.Set(lag.Seconds())
}

// checkReplica tells the evictor how far this process's replica has come, so that
// look-ups can stay in the region, also while the primary's is lost.
func (m *monitor) checkReplica(ctx context.Context) {
	s := m.store
	p, err := s.progress(ctx, s.cfg.Replica)
	if wasDown := m.replicaDown.Swap(err != nil); err != nil && !wasDown && ctx.Err() == nil {
		m.log.Warn("the archive's replica is down; reading from the primary", "error", err)
	}
	term, termErr := m.owner.Current()
	if termErr != nil {
		return
	}
	key := lease.Key(s.keys.readers, term.ID)
	mark, op := readerMark{term.ID, p.CopiedThrough}, clientv3.OpPut(key, encodeRevision(p.CopiedThrough), clientv3.WithLease(term.ID))
	if err != nil {
		mark, op = readerMark{}, clientv3.OpDelete(key)
	}
	if mark == m.published {
		return
	}
	if _, err := s.txn(ctx, nil, op); err == nil {
		m.published = mark
	}
}
