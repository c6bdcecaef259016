package tiers

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Bounds of eviction.
const (
	evictInterval = 500 * time.Millisecond
	maxEvictKeys  = 8192 // This many go in one step.
)

// evictor removes from etcd what the archive has, or with no archive, what is past the
// retention.
type evictor struct {
	*shift
	mover               Mover
	failureLog, passLog rate.Sometimes
	// began is when the shift's records were listed, and beganAt that by the wall clock.
	began, beganAt time.Time
}

func newEvictor(s *shift, m Mover) *evictor {
	return &evictor{shift: s, mover: m, failureLog: rate.Sometimes{Interval: time.Second}, passLog: rate.Sometimes{Interval: time.Minute}, began: time.Now(), beganAt: s.Now()}
}

func (e *evictor) run(ctx context.Context) error {
	step := e.evictArchived
	if !e.Cold.Keeps() {
		step = e.evictExpired
	}
	for {
		evicted, err := step(ctx)
		if state.Lasting(err) || errors.Is(err, cold.ErrWentBack) || errors.Is(err, state.ErrSettingsChanged) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			e.failureLog.Do(func() { e.Log.Warn("cannot evict from etcd", "error", err) })
		}
		if evicted < maxEvictKeys && !retry.Sleep(ctx, evictInterval) {
			return ctx.Err()
		}
	}
}

func (e *evictor) evictExpired(ctx context.Context) (int, error) {
	if _, _, err := e.audit(ctx); err != nil {
		return 0, err
	}
	retention, err := e.mover.Retention.Agreed(ctx)
	if err != nil {
		return 0, err
	}
	// The listing took ages from the wall clock. If that has been set back since, they are too high.
	setBack := max(0, e.beganAt.Add(time.Since(e.began)).Sub(e.Now()))
	return e.remove(ctx, e.due(retention+setBack, math.MaxInt64), 0)
}

func (e *evictor) evictArchived(ctx context.Context) (int, error) {
	copied := state.Position(e.through.Load())
	marks, through, err := e.audit(ctx)
	if err != nil {
		return 0, err
	}
	if through < copied {
		return 0, cold.ErrWentBack
	}
	slowest, err := e.Hot.Processes.SlowestReplica(ctx)
	if err != nil {
		return 0, err
	}
	// Passing a replica sends its region to the primary, and a failover to it would lose
	// those records. So that is done only in place of refusing new keys.
	limit, slack := through, e.mover.Room.slack()
	if !e.mover.Room.pressed() {
		limit = min(limit, slowest)
	}
	due := e.due(e.mover.Window(), limit)
	if slack > 0 { // With none, everything is due.
		if err := e.evictLarge(ctx, marks.Horizon, min(limit, slowest), through); err != nil && !errors.Is(err, state.ErrFull) {
			return 0, err
		}
	}
	if len(due) == 0 {
		return 0, nil
	}
	horizon := due[len(due)-1].Position
	if horizon > slowest {
		e.passLog.Do(func() {
			e.Log.Warn("etcd is short of room, so records leave it that a replica of the archive lacks: a failover to that replica would lose them",
				"replica_through", int64(slowest), "evicting_through", int64(horizon))
		})
	}
	if horizon > marks.Horizon {
		if err := e.outbox.RaiseHorizon(ctx, horizon, through); err != nil {
			// A full etcd refuses that put, but not the deletes below the old horizon.
			_, removeErr := e.remove(ctx, e.due(0, marks.Horizon), marks.Horizon)
			return 0, errors.Join(err, removeErr)
		}
	}
	return e.remove(ctx, due, horizon)
}

func (e *evictor) remove(ctx context.Context, due []copiedKey, horizon state.Position) (int, error) {
	for chunk := range slices.Chunk(due, hot.MaxOps) {
		if err := e.confirmInherited(ctx, chunk); err != nil {
			return 0, err
		}
		keys := make([]hot.Key, len(chunk))
		for i, k := range chunk {
			keys[i] = k.Key
		}
		if err := e.outbox.Evict(ctx, keys, horizon); err != nil {
			return 0, err
		}
		e.forget(len(keys))
	}
	return len(due), nil
}

// confirmInherited checks that the archive has the records that an earlier mover is said
// to have copied. If etcd was restored under that mover, its watch can have skipped some.
// Such a record is queued again, which saves it from this eviction.
func (e *evictor) confirmInherited(ctx context.Context, keys []copiedKey) error {
	inherited := map[record.ID]hot.Key{}
	for _, k := range keys {
		if !k.inherited {
			continue
		}
		if id, ok := e.outbox.RecordID(k.Key); ok {
			inherited[id] = k.Key
		}
	}
	if len(inherited) == 0 {
		return nil
	}
	missing, err := e.Cold.Lacks(ctx, slices.Collect(maps.Keys(inherited)))
	for _, id := range missing {
		if err == nil {
			err = e.outbox.Requeue(ctx, inherited[id])
		}
	}
	return err
}
