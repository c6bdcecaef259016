package embedded

import (
	"context"
	"errors"
	"log/slog"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"golang.org/x/time/rate"
)

// upkeepPolicy holds the times and sizes of upkeep.
type upkeepPolicy struct {
	tick time.Duration
	// history is how much recent history a compaction keeps when space is short, so that a
	// watch that lags a little can still catch up.
	history time.Duration
	// interval is how often a quiet store is compacted, and how much history it keeps.
	interval time.Duration
	// minGrowth is the least growth that is worth a compaction, in bytes.
	minGrowth int64
	// A file that has been mostly free for sparseFor, and by minFree bytes, is defragmented.
	sparseFor time.Duration
	minFree   int64
	// alarmTurn is how long each member with an alarm gets to clear it.
	alarmTurn time.Duration
	purges    purgePolicy
}

var defaultUpkeep = upkeepPolicy{
	tick:      200 * time.Millisecond,
	history:   time.Second,
	interval:  5 * time.Minute,
	minGrowth: 16 << 20,
	sparseFor: 10 * time.Minute,
	minFree:   64 << 20,
	alarmTurn: 30 * time.Second,
	purges:    defaultPurges,
}

// maxUpkeepStep bounds one round, and so how long the defragmentation lock outlives a crash.
const maxUpkeepStep = 5 * time.Minute

// tended is the member that upkeep looks after.
type tended struct {
	upkeepPolicy
	server *etcdserver.EtcdServer
	client *clientv3.Client
	logger *slog.Logger
	quota  int64
}

// upkeep keeps one member's database within its quota. The leader compacts for the
// whole cluster; each member defragments its own file.
type upkeep struct {
	tended
	*compactor
	*defragmenter
	purge purge
}

func newUpkeep(m *Member, policy upkeepPolicy) *upkeep {
	now, server := time.Now(), m.etcd.Server
	member := tended{policy, server, m.client, m.cfg.Logger, m.cfg.Quota}
	c := &compactor{tended: member, periodic: sample{now, server.KV().Rev()}, floor: server.Backend().SizeInUse()}
	d := &defragmenter{tended: member, compactor: c, denseAt: now, alarmFreeAt: now, stillFull: rate.Sometimes{Interval: logInterval}}
	return &upkeep{member, c, d, newPurge(policy.purges, server.Cfg.WALDir(), now)}
}

func (u *upkeep) run(ctx context.Context) {
	complain := rate.Sometimes{Interval: logInterval}
	for sleep(ctx, u.tick) == nil {
		if u.server.Leader() == 0 {
			continue
		}
		step, cancel := context.WithTimeout(ctx, maxUpkeepStep)
		err := errors.Join(u.compactIfDue(step), u.reclaim(step), u.purgeIfDue(step))
		u.promoteLearners(step)
		cancel()
		if err != nil && ctx.Err() == nil {
			complain.Do(func() { u.logger.Warn("etcd upkeep failed and will be tried again", "error", err) })
		}
	}
}

func (t *tended) leads() bool { return t.server.Leader() == t.server.MemberID() }

// promoteLearners tries each learner that has started. etcd refuses until it has caught up.
func (u *upkeep) promoteLearners(ctx context.Context) {
	if !u.leads() {
		return
	}
	for _, m := range u.server.Cluster().Members() {
		if !m.IsLearner || !hasServed(m) {
			continue
		}
		if _, err := u.client.MemberPromote(ctx, uint64(m.ID)); err == nil {
			u.logger.Info("promoted a new etcd member", "member", m.Name)
		}
	}
}
