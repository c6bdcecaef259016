package embedded

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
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

const (
	// maxUpkeepStep bounds one round, and so how long the defragmentation lock outlives a crash.
	maxUpkeepStep = 5 * time.Minute
	// maxLockCall bounds a write of the defragmentation lock. It is short because etcd drops
	// a write without answering if the leader changes meanwhile.
	maxLockCall = time.Second
	// defragLock lies outside every namespace.
	defragLock = "/idem-upkeep/defragment"
)

// upkeep keeps one member's database within its quota. The leader compacts for the
// whole cluster; each member defragments its own file.
type upkeep struct {
	upkeepPolicy
	server *etcdserver.EtcdServer
	client *clientv3.Client
	logger *slog.Logger
	quota  int64

	writes         writes
	purge          purge
	recent         []sample  // the newest is last; the first is about history old
	periodic       sample    // what the next compaction by time will compact to
	compactedAt    time.Time // the end of this member's last compaction
	compactionTook time.Duration
	floor          int64     // the fewest bytes in use since then
	defragmentedAt time.Time // the start of the last defragmentation
	denseAt        time.Time // when the file was last seen well used
	alarmFreeAt    time.Time // when there was last no space alarm
	stillFull      rate.Sometimes
}

type sample struct {
	at       time.Time
	revision int64
}

func newUpkeep(m *Member, policy upkeepPolicy) *upkeep {
	now, server := time.Now(), m.etcd.Server
	return &upkeep{
		upkeepPolicy: policy, server: server, client: m.client, logger: m.cfg.Logger, quota: m.cfg.Quota,
		purge:    newPurge(policy.purges, server.Cfg.WALDir(), now),
		periodic: sample{now, server.KV().Rev()}, floor: server.Backend().SizeInUse(),
		denseAt: now, alarmFreeAt: now, stillFull: rate.Sometimes{Interval: logInterval},
	}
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

func (u *upkeep) leads() bool { return u.server.Leader() == u.server.MemberID() }

func (u *upkeep) compactIfDue(ctx context.Context) error {
	now := sample{time.Now(), u.server.KV().Rev()}
	u.recent = append(u.recent, now)
	for len(u.recent) > 1 && now.at.Sub(u.recent[1].at) >= u.history {
		u.recent = u.recent[1:]
	}
	inUse := u.server.Backend().SizeInUse()
	u.floor = min(u.floor, inUse)

	// A compaction walks every live record, so waiting for growth in proportion keeps
	// its cost per write constant.
	grown := inUse-u.floor >= min(max(u.floor/2, u.minGrowth), u.quota/10)
	// Deleting a key frees no space until a compaction. So a database that is over half full
	// is compacted even if it has not grown. The pause between such compactions grows by one
	// history for each 128 MiB, since a larger database takes longer to walk.
	crowded := inUse >= u.quota/2 && now.at.Sub(u.compactedAt) >= u.history*time.Duration(1+inUse>>27)
	// While large values can't be evicted, each walk is long, and must not take up all the time.
	heavy := u.writes.largeBytes.Load() >= u.minGrowth && now.at.Sub(u.compactedAt) >= 2*u.compactionTook
	var target int64
	switch {
	case grown || crowded || heavy:
		target = u.recent[0].revision
		u.writes.largeBytes.Store(0)
	case now.at.Sub(u.periodic.at) >= u.interval:
		target, u.periodic = u.periodic.revision, now
	}
	if !u.leads() {
		return nil
	}
	return u.compact(ctx, target)
}

// compact returns when the space is free on this member.
func (u *upkeep) compact(ctx context.Context, revision int64) error {
	if revision <= max(u.server.KV().FirstRev(), 0) {
		return nil
	}
	began := time.Now()
	_, err := u.client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if err != nil && revision > u.server.KV().FirstRev() {
		return err
	}
	u.compactedAt, u.floor = time.Now(), u.server.Backend().SizeInUse()
	u.compactionTook = u.compactedAt.Sub(began)
	return nil
}

// reclaim defragments the database if that is worth pausing this member. etcd reuses free
// pages, but counts them against the quota until a defragmentation.
func (u *upkeep) reclaim(ctx context.Context) error {
	var full []uint64
	for _, alarm := range u.server.Alarms() {
		if alarm.Alarm == pb.AlarmType_NOSPACE {
			full = append(full, alarm.MemberID)
		}
	}
	if full != nil {
		return u.clearAlarms(ctx, full)
	}
	u.alarmFreeAt = time.Now()

	size, free := u.space()
	sparse := free >= u.minFree && free >= size/3*2
	if !sparse {
		u.denseAt = time.Now()
	}
	nearQuota := size >= u.quota/10*9 && free >= size/4
	if nearQuota || sparse && time.Since(u.denseAt) >= u.sparseFor {
		return u.defragmentInTurn(ctx)
	}
	return nil
}

func (u *upkeep) space() (size, free int64) {
	backend := u.server.Backend()
	size = backend.Size()
	return size, size - backend.SizeInUse()
}

// defragmentInTurn does nothing while another member defragments.
func (u *upkeep) defragmentInTurn(ctx context.Context) error {
	held, err := u.client.Get(ctx, defragLock, clientv3.WithSerializable())
	if err != nil || held.Count > 0 {
		return err
	}
	locking, cancel := context.WithTimeout(ctx, maxLockCall)
	defer cancel()
	lease, err := u.client.Grant(locking, int64(maxUpkeepStep.Seconds()))
	if err != nil {
		return err
	}
	lock, err := u.client.Txn(locking).
		If(clientv3.Compare(clientv3.CreateRevision(defragLock), "=", 0)).
		Then(clientv3.OpPut(defragLock, u.server.Cfg.Name, clientv3.WithLease(lease.ID))).
		Commit()
	if err == nil && lock.Succeeded {
		// A member serves nothing while it defragments. If it leads, that stalls the whole
		// cluster, so it hands the leadership on first.
		if err = u.server.TryTransferLeadershipOnShutdown(); err == nil {
			err = u.defragment()
		}
	}
	return errors.Join(err, u.unlock(ctx, lease.ID))
}

func (u *upkeep) unlock(ctx context.Context, lease clientv3.LeaseID) error {
	for {
		try, cancel := context.WithTimeout(ctx, maxLockCall)
		_, err := u.client.Revoke(try, lease)
		cancel()
		if err == nil || errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return nil
		}
		if sleep(ctx, u.tick) != nil {
			return err
		}
	}
}

func (u *upkeep) defragment() error {
	began, before := time.Now(), u.server.Backend().Size()
	if err := u.server.Defragment(); err != nil {
		return err
	}
	u.defragmentedAt, u.denseAt = began, time.Now()
	u.logger.Info("defragmented etcd", "bytes_before", before, "bytes_after", u.server.Backend().Size(), "took", time.Since(began))
	return nil
}

// clearAlarms recovers from a full database. full has the members that raised a space
// alarm. They should defragment one at a time, but a full etcd can't store a lock. So they
// take turns in the order of their ids, and each gets alarmTurn.
func (u *upkeep) clearAlarms(ctx context.Context, full []uint64) error {
	slices.Sort(full)
	turnsOver := int(time.Since(u.alarmFreeAt) / u.alarmTurn)
	position := slices.Index(full, uint64(u.server.MemberID()))
	// An alarm that outlasts every turn may be a dead member's, so any member then clears
	// it. If its member is alive and still full, the next write raises it again.
	overdue := turnsOver >= len(full)
	if !overdue && (position < 0 || position > turnsOver) {
		return nil
	}
	if err := u.compact(ctx, u.server.KV().Rev()); err != nil {
		return err
	}
	// The count of bytes in use is only updated by a commit.
	u.server.Backend().ForceCommit()
	size, free := u.space()
	roomy := u.quota / 20 * 19
	if size-free >= roomy {
		u.stillFull.Do(func() {
			u.logger.Error("etcd is full of live records and refuses writes: raise its quota", "bytes_in_use", size-free, "quota", u.quota)
		})
		return nil
	}
	if position >= 0 && free >= u.quota/20 || size >= roomy {
		if err := u.defragment(); err != nil {
			return err
		}
	}
	if !overdue {
		full = full[position : position+1]
	}
	for _, member := range full {
		if _, err := u.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: member, Alarm: pb.AlarmType_NOSPACE}); err != nil {
			return err
		}
	}
	u.logger.Warn("etcd reached its quota; it was compacted and its alarm cleared", "bytes", u.server.Backend().Size(), "quota", u.quota)
	return nil
}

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
