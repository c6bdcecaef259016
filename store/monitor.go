package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
)

const (
	spaceInterval = 250 * time.Millisecond
	maxReadingAge = 10 * time.Second
	auditInterval = time.Second
	// maxLagSamples bounds what is remembered during an outage of the archive.
	maxLagSamples = 3600
)

// Shares of etcd's quota. Between the first two the hot window shrinks to nothing.
// Past the third, new keys are refused, which leaves the rest for open work.
const (
	shrinkFrom = 0.3
	shrinkTo   = 0.5
	refuseFrom = 0.8
	// The quota applies to the file, whose free pages may be too scattered to use. So
	// the file's size counts too, from this share on, while eviction has work to do.
	refuseFileFrom = 0.9
)

// space is what this process knows of etcd's quota.
type space struct {
	reading atomic.Pointer[spaceReading]
	// typical is a moving mean of responses' sizes, which open attempts are expected to match.
	typical atomic.Int64
}

type spaceReading struct {
	size, inUse, quota int64
	alarm              bool
	at                 time.Time
	// reserved is for open attempts and recent writes, and written is Store.bytesWritten at the reading.
	reserved, written int64
}

func (s *space) noteResponse(size int) {
	s.typical.Add((int64(size) - s.typical.Load()) / 16)
}

// room returns why etcd has no room for a new key, or nil.
func (s *space) room(written int64) error {
	r := s.reading.Load()
	if r == nil {
		return nil
	}
	past := func(bytes int64, share float64) bool {
		return float64(bytes+r.reserved+written-r.written) > share*float64(r.quota)
	}
	switch {
	case r.alarm:
		return fmt.Errorf("etcd has raised its NOSPACE alarm: %w", rpctypes.ErrNoSpace)
	case past(r.inUse, refuseFrom), past(r.size, refuseFileFrom) && past(r.inUse, shrinkTo):
		return fmt.Errorf("etcd is nearly full, with %d of its %d bytes in use: check that it compacts and that the archive keeps up, or raise its quota", r.inUse, r.quota)
	}
	return nil
}

// slack is 1 while etcd has plenty of room, and falls to 0 as it fills.
func (s *space) slack() float64 {
	r := s.reading.Load()
	if r == nil {
		return 1
	}
	return min(1, max(0, (shrinkTo-float64(r.inUse)/float64(r.quota))/(shrinkTo-shrinkFrom)))
}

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

// memberStatus asks the member that the client is using. Client.Status would
// open a new connection for every call.
func (s *Store) memberStatus(ctx context.Context) (*clientv3.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	maintenance := s.client.Maintenance
	if conn := s.client.ActiveConnection(); conn != nil {
		maintenance = clientv3.NewMaintenanceFromMaintenanceClient(pb.NewMaintenanceClient(conn), s.client)
	}
	status, err := maintenance.Status(ctx, "")
	if err == nil && status.DbSizeQuota <= 0 {
		status.DbSizeQuota = s.cfg.Quota
	}
	return status, err
}

func (m *monitor) checkSpace(ctx context.Context) {
	// The last second's writes count twice, since etcd's figure trails them.
	written := m.store.bytesWritten.Load()
	m.recent, m.written = m.recent-m.recent/4+written-m.written, written
	status, err := m.store.memberStatus(ctx)
	if errors.Is(err, rpctypes.ErrPermissionDenied) && !m.spaceHidden {
		m.spaceHidden = true
		m.log.Warn("this etcd user may not read etcd's size, so idem can't slow down near the quota: alert on etcd's own metrics")
	}
	if err != nil {
		// Writes add to an old reading and nothing takes from it, so it can't be kept.
		if old := m.space.reading.Load(); old != nil && time.Since(old.at) > maxReadingAge {
			m.space.reading.Store(nil)
		}
		return
	}
	m.space.reading.Store(&spaceReading{
		size: status.DbSize, inUse: status.DbSizeInUse, quota: status.DbSizeQuota,
		alarm: slices.ContainsFunc(status.Errors, func(e string) bool { return strings.Contains(e, pb.AlarmType_NOSPACE.String()) }),
		at:    time.Now(), reserved: m.recent + m.space.typical.Load()*int64(m.attempts.count()), written: written,
	})
	if m.space.room(written) != nil {
		// Only a commit updates that count. With every claim refused there would be
		// none, and the room that a compaction makes would never show.
		_, _ = m.store.txn(ctx, nil, clientv3.OpPut(m.store.keys.doubts, ""))
	}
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
