package tiers

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

// copyPatience is how long an erasure waits for its entry to reach the archive and its replicas.
const copyPatience = 30 * time.Second

// announce has every process empty its cache, and returns once they have had time to.
//
// A copy of an erased record may have been on its way to the archive, and a replica has its own.
// Each is erased when the erasure's entry follows it, so the caches are emptied only after that.
func (x *eraser) announce(ctx context.Context) error {
	holders, err := x.Hot.Processes.Holders(ctx)
	if err != nil {
		return err
	}
	through, err := x.Hot.Scans.LastErasure(ctx, x.Settings.Current())
	if err != nil {
		return err
	}
	var late error
	for giveUp := time.Now().Add(copyPatience); len(holders) > 0 && x.Cold.Keeps() && late == nil; {
		reached, err := x.reachedEverywhere(ctx)
		if err == nil && reached >= through {
			break
		}
		if !retry.Sleep(ctx, holdersPoll) || time.Now().After(giveUp) {
			late = errors.Join(errors.New("the erasure is stored, and has not reached the archive or one of its replicas yet: erase again to confirm it"), err)
		}
	}
	if err := x.Settings.Edit(ctx, func(s *state.Settings) { s.ErasedThrough = max(s.ErasedThrough+1, through) }); err != nil {
		return err
	}
	if len(holders) > 0 && !retry.Sleep(ctx, 2*MonitorInterval) {
		return ctx.Err()
	}
	return late
}

// reachedEverywhere is how far the archive and all its replicas in use have come.
func (x *eraser) reachedEverywhere(ctx context.Context) (state.Position, error) {
	progress, err := x.Cold.Progress(ctx)
	if err != nil {
		return 0, err
	}
	slowest, err := x.Hot.Processes.SlowestReplica(ctx)
	return min(progress.Through(), slowest), err
}
