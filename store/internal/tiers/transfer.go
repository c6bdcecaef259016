package tiers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// A store moves to another archive, the target, in three steps.
//
//  1. The settings name an empty target in MovingTo. No other archive is ever written to.
//  2. Passes copy the archive to it, while the store runs. The target's position moves only at
//     the end of a pass, so the target is always like a replica that lags.
//  3. One write to etcd makes the target the store's archive. It compares the horizon, so etcd
//     still has whatever the target lacks, and the copier then adds that as usual.
//
// The store does not depend on the target before the third step, nor on the old archive after
// it. So the move can stop anywhere. A process that still has the old archive is stopped as by
// any change of settings: its claims and evictions compare their version.

// A transfer that another one gets ahead of begins its pass again, this often at most.
const (
	maxTransferRaces  = 100
	transferRacePause = 100 * time.Millisecond
)

// transfer is the move of one store's archive.
type transfer struct {
	*Pair
	target cold.Tier
	// identity is the target's.
	identity string
	report   func(record.MoveProgress)
}

// newTransfer reads the target's identity. With create, it first sets the target up.
func newTransfer(ctx context.Context, p *Pair, to cold.Archive, create bool, report func(record.MoveProgress)) (*transfer, cold.Progress, error) {
	t := &transfer{Pair: p, report: report}
	if report == nil {
		t.report = func(record.MoveProgress) {}
	}
	t.target = cold.New(to, nil, p.Responses, func() *state.Settings { return p.Settings.Current().MovedTo(t.identity) })
	progress, err := t.target.Inspect(ctx, create)
	t.identity = progress.Identity
	return t, progress, err
}

// CopyArchive is store.CopyArchive: the first two steps.
func CopyArchive(ctx context.Context, p *Pair, to cold.Archive, report func(record.MoveProgress)) error {
	if _, err := retry.Patiently(ctx, p.Settings.Refresh); err != nil {
		return err
	}
	if err := p.Settings.MayWriteRecords(ctx); err != nil {
		return err
	}
	t, progress, err := newTransfer(ctx, p, to, true, report)
	if err != nil || p.Settings.Current().Archive == t.identity {
		return err
	}
	if err := t.announce(ctx, progress); err != nil {
		return err
	}
	// Each pass copies what came during the last, so a short one leaves little for the switch.
	return t.repeat(ctx, func(last *pass) (bool, error) { return last.rows < maxCopyRows, nil })
}

// FinishMove is store.FinishMove: a last pass, and the third step.
func FinishMove(ctx context.Context, p *Pair, to cold.Archive, report func(record.MoveProgress)) (moved bool, err error) {
	marks, err := retry.Patiently(ctx, p.Hot.Marks.Read)
	if err != nil || marks.Settings == nil || marks.Settings.MovingTo == "" {
		return false, err
	}
	t, _, err := newTransfer(ctx, p, to, false, report)
	if errors.Is(err, record.ErrNoStore) {
		return false, nil
	} else if err != nil || t.identity != marks.Settings.MovingTo {
		return false, err
	}
	err = t.repeat(ctx, func(last *pass) (bool, error) {
		return true, p.Hot.Marks.SaveWithin(ctx, last.settings.MovedTo(t.identity), last.through)
	})
	if err != nil {
		return false, err
	}
	if err := t.retire(ctx); err != nil {
		p.Log.Warn("the old archive could not be marked as left, so never reopen the store on it", "error", err)
	}
	return true, nil
}

// retire gives the old archive the settings that say that it was left. If etcd is lost, nothing
// else keeps a reopen from taking it for the store's.
func (t *transfer) retire(ctx context.Context) error {
	old, err := t.Cold.Inspect(ctx, false)
	if err != nil {
		return err
	}
	left := codec.EncodeSettings(t.Settings.Current().MovedTo(t.identity))
	return t.Cold.Rows().Append(ctx, cold.Batch{From: old.CopiedThrough, Through: old.CopiedThrough, Settings: left})
}

// announce takes only a target that is empty, or that this store has taken before. One that is
// merely bound to this store may be in use by a store that was restored from its backup.
func (t *transfer) announce(ctx context.Context, progress cold.Progress) error {
	if _, _, err := t.Audit(ctx); err != nil {
		return err
	}
	if t.Settings.Current().MovingTo != t.identity {
		end, err := t.target.Rows().End(ctx)
		if err != nil {
			return cold.Failure(err)
		}
		if progress.Store != "" || progress.Through() > 0 || end > 0 {
			return fmt.Errorf("%w: the new archive is not empty, and no move of this store is under way to it: %w", record.ErrSettings, record.EmptyTarget)
		}
	}
	if err := errors.Join(t.target.RefuseReadOnly(ctx), t.target.Migrate(ctx)); err != nil {
		return err
	}
	if err := t.Settings.Edit(ctx, func(s *state.Settings) {
		if s.Archive != t.identity {
			s.MovingTo = t.identity
		}
	}); err != nil {
		return state.Unavailable(err)
	}
	return nil
}

// repeat makes passes until done says that it is, or the target has become the store's archive.
func (t *transfer) repeat(ctx context.Context, done func(*pass) (bool, error)) error {
	for races := 0; ; {
		finished := false
		last, err := t.pass(ctx)
		if err == nil {
			finished, err = done(last)
		}
		if err == nil {
			if finished {
				return nil
			}
			continue
		}
		// The switch may have landed unheard, or another process may have made it.
		if marks, _ := retry.Patiently(ctx, t.Hot.Marks.Read); marks.Settings != nil && marks.Settings.Archive == t.identity {
			return nil
		}
		if !errors.Is(err, cold.ErrArchiveMoved) && !errors.Is(err, state.ErrSettingsChanged) {
			return err
		}
		if races++; races == maxTransferRaces || !retry.Sleep(ctx, transferRacePause) {
			return fmt.Errorf("another process keeps changing the store or its new archive: %w", errors.Join(err, ctx.Err()))
		}
	}
}
