package tiers

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
)

// MonitorInterval is how often to call Monitor.Check.
const MonitorInterval = time.Second

// Monitor is each process's own watch over the two tiers, and the door for its new keys.
type Monitor struct {
	*Room
	Disk  *Disk
	pair  *Pair
	owner *hot.Owner
	// halted is why no new work may start, as Check last found.
	halted          atomic.Pointer[error]
	lag, replicaLag lag

	// Only Check uses these. published is what the evictor was last told of the replica.
	replicaDown bool
	published   replicaMark
}

type replicaMark struct {
	term    hot.Term
	through state.Position
}

// NewMonitor returns a monitor that has checked nothing yet.
func NewMonitor(p *Pair, owner *hot.Owner, room *Room) *Monitor {
	return &Monitor{Room: room, Disk: &Disk{}, pair: p, owner: owner}
}

// Admit returns why no new work may start under the given settings.
func (m *Monitor) Admit(s *state.Settings) error {
	if halted := m.halted.Load(); halted != nil {
		return *halted
	}
	if m.pair.Settings.owed.Load() != nil {
		return state.ErrFull
	}
	return cmp.Or(m.pair.Settings.MayStoreResponses(s), m.Room.Check(), m.Disk.Check())
}

// Check halts new work when a tier has lost data. Each claim checks that for itself, but
// against a replica, which may be as far behind as a restored etcd. Only one goroutine
// calls it.
func (m *Monitor) Check(ctx context.Context) {
	if owed := m.pair.Settings.owed.Load(); owed != nil && (*owed)(ctx) == nil {
		m.pair.Settings.owed.Store(nil)
	}
	replicated, hasReplica := m.checkReplica(ctx)
	finished := m.pair.Hot.Records.LastFinish(m.pair.Settings.Current())
	_, through, err := m.pair.Audit(ctx)
	if err == nil {
		err = m.pair.Settings.Objection()
	}
	if err == nil {
		m.halted.Store(nil)
	} else if state.Lasting(err) && m.halted.Swap(&err) == nil {
		m.pair.Log.Error("refusing new keys", "error", err)
	}
	if m.pair.Cold.Keeps() {
		m.lag.measure(finished, through)
	}
	if hasReplica {
		m.replicaLag.measure(through, replicated)
	}
}

// checkReplica tells the evictor how far this process's replica has come, so that
// look-ups can stay in the region, also while the primary's is lost.
func (m *Monitor) checkReplica(ctx context.Context) (through state.Position, hasReplica bool) {
	through, err := m.pair.Cold.CheckReplica(ctx)
	if errors.Is(err, cold.ErrNoReplica) {
		return 0, false
	}
	if err != nil && !m.replicaDown && ctx.Err() == nil {
		m.pair.Log.Warn("the archive's replica is down; reading from the primary", "error", err)
	}
	m.replicaDown = err != nil
	term, err := m.owner.Term()
	mark := replicaMark{term, through}
	if m.replicaDown {
		mark = replicaMark{}
	}
	switch {
	case err != nil || mark == m.published:
		return through, true
	case m.replicaDown:
		err = m.owner.WithdrawReplica(ctx, term)
	default:
		err = m.owner.PublishReplica(ctx, term, through)
	}
	if err == nil {
		m.published = mark
	}
	return through, true
}

// Lag is the age in seconds of the oldest record that this process finished and the
// archive lacks.
func (m *Monitor) Lag() float64 { return math.Float64frombits(m.lag.seconds.Load()) }

// ReplicaLag is for how many seconds this process's replica has lacked what the archive has.
func (m *Monitor) ReplicaLag() float64 { return math.Float64frombits(m.replicaLag.seconds.Load()) }
