package embedded

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"
)

const (
	// maxLockCall bounds a write of the defragmentation lock. It is short because etcd drops
	// a write without answering if the leader changes meanwhile.
	maxLockCall = time.Second
	// defragLock lies outside every namespace.
	defragLock = "/idem-upkeep/defragment"
)

// defragmenter shrinks a member's file, in turn with the other members.
type defragmenter struct {
	tended
	compactor      *compactor
	defragmentedAt time.Time // the start of the last defragmentation
	denseAt        time.Time // when the file was last seen well used
	alarmFreeAt    time.Time // when there was last no space alarm
	stillFull      rate.Sometimes
}

// reclaim defragments the database if that is worth pausing this member. etcd reuses free
// pages, but counts them against the quota until a defragmentation.
func (d *defragmenter) reclaim(ctx context.Context) error {
	var full []uint64
	for _, alarm := range d.server.Alarms() {
		if alarm.Alarm == pb.AlarmType_NOSPACE {
			full = append(full, alarm.MemberID)
		}
	}
	if full != nil {
		return d.clearAlarms(ctx, full)
	}
	d.alarmFreeAt = time.Now()

	size, free := d.space()
	sparse := free >= d.minFree && free >= size/3*2
	if !sparse {
		d.denseAt = time.Now()
	}
	nearQuota := size >= d.quota/10*9 && free >= size/4
	if nearQuota || sparse && time.Since(d.denseAt) >= d.sparseFor {
		return d.defragmentInTurn(ctx)
	}
	return nil
}

func (d *defragmenter) space() (size, free int64) {
	backend := d.server.Backend()
	size = backend.Size()
	return size, size - backend.SizeInUse()
}

// defragmentInTurn does nothing while another member defragments.
func (d *defragmenter) defragmentInTurn(ctx context.Context) error {
	held, err := d.client.Get(ctx, defragLock, clientv3.WithSerializable())
	if err != nil || held.Count > 0 {
		return err
	}
	locking, cancel := context.WithTimeout(ctx, maxLockCall)
	defer cancel()
	lease, err := d.client.Grant(locking, int64(maxUpkeepStep.Seconds()))
	if err != nil {
		return err
	}
	lock, err := d.client.Txn(locking).
		If(clientv3.Compare(clientv3.CreateRevision(defragLock), "=", 0)).
		Then(clientv3.OpPut(defragLock, d.server.Cfg.Name, clientv3.WithLease(lease.ID))).
		Commit()
	if err == nil && lock.Succeeded {
		// A member serves nothing while it defragments. If it leads, that stalls the whole
		// cluster, so it hands the leadership on first.
		if err = d.server.TryTransferLeadershipOnShutdown(); err == nil {
			err = d.defragment()
		}
	}
	return errors.Join(err, d.unlock(ctx, lease.ID))
}

func (d *defragmenter) unlock(ctx context.Context, lease clientv3.LeaseID) error {
	for {
		try, cancel := context.WithTimeout(ctx, maxLockCall)
		_, err := d.client.Revoke(try, lease)
		cancel()
		if err == nil || errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return nil
		}
		if sleep(ctx, d.tick) != nil {
			return err
		}
	}
}

func (d *defragmenter) defragment() error {
	began, before := time.Now(), d.server.Backend().Size()
	if err := d.server.Defragment(); err != nil {
		return err
	}
	d.defragmentedAt, d.denseAt = began, time.Now()
	d.logger.Info("defragmented etcd", "bytes_before", before, "bytes_after", d.server.Backend().Size(), "took", time.Since(began))
	return nil
}

// clearAlarms recovers from a full database. full has the members that raised a space
// alarm. They should defragment one at a time, but a full etcd can't store a lock. So they
// take turns in the order of their ids, and each gets alarmTurn.
func (d *defragmenter) clearAlarms(ctx context.Context, full []uint64) error {
	slices.Sort(full)
	turnsOver := int(time.Since(d.alarmFreeAt) / d.alarmTurn)
	position := slices.Index(full, uint64(d.server.MemberID()))
	// An alarm that outlasts every turn may be a dead member's, so any member then clears
	// it. If its member is alive and still full, the next write raises it again.
	overdue := turnsOver >= len(full)
	if !overdue && (position < 0 || position > turnsOver) {
		return nil
	}
	if err := d.compactor.compact(ctx, d.server.KV().Rev()); err != nil {
		return err
	}
	// The count of bytes in use is only updated by a commit.
	d.server.Backend().ForceCommit()
	size, free := d.space()
	roomy := d.quota / 20 * 19
	if size-free >= roomy {
		d.stillFull.Do(func() {
			d.logger.Error("etcd is full of live records and refuses writes: raise its quota", "bytes_in_use", size-free, "quota", d.quota)
		})
		return nil
	}
	if position >= 0 && free >= d.quota/20 || size >= roomy {
		if err := d.defragment(); err != nil {
			return err
		}
	}
	if !overdue {
		full = full[position : position+1]
	}
	for _, member := range full {
		if _, err := d.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: member, Alarm: pb.AlarmType_NOSPACE}); err != nil {
			return err
		}
	}
	d.logger.Warn("etcd reached its quota; it was compacted and its alarm cleared", "bytes", d.server.Backend().Size(), "quota", d.quota)
	return nil
}
