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
)

const (
	spaceInterval = 250 * time.Millisecond
	maxReadingAge = 10 * time.Second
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
