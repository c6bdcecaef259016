package tiers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// baseMargin is more writes than a lost etcd can have had beyond the last known one.
const baseMargin = 1_000_000_000

// Reopen is store.Reopen.
func Reopen(ctx context.Context, p *Pair, opts record.ReopenOptions) (record.Gap, error) {
	before, err := retry.Patiently(ctx, p.Hot.Marks.Read)
	if err != nil {
		return record.Gap{}, err
	}
	progress, err := p.Cold.Inspect(ctx, !opts.DryRun && before.Settings != nil)
	if err != nil && !errors.Is(err, record.ErrNoStore) {
		return record.Gap{}, err
	}
	marks, err := p.Hot.Marks.Read(ctx)
	if err != nil {
		return record.Gap{}, state.Unavailable(err)
	}
	marks.Horizon = min(marks.Horizon, before.Horizon) // See state.CheckTiers.
	gap, sound, err := assess(ctx, p, marks, progress)
	if err == nil && opts.EtcdRestored {
		gap, sound = etcdGap(p, progress), false
	}
	if err != nil || sound || opts.DryRun {
		return gap, err
	}
	if progress, err = p.Cold.Inspect(ctx, true); err != nil {
		return gap, err
	}
	archived, err := p.Cold.Settings(ctx)
	if err != nil {
		return gap, err
	}
	next := newSettings(progress.Identity)
	if known := cmp.Or(marks.Settings, archived); known != nil {
		*next = *known
	} else {
		next.Identity, next.Unscoped = cmp.Or(progress.Store, next.Identity), true
		next.TenantRule, next.Encrypted = p.Settings.process.TenantRule, p.Responses.Keys() != nil
	}
	keepScopings(next, archived)
	if gap.Open {
		if err := p.Hot.Dump.DropSteps(ctx); err != nil {
			return gap, state.Unavailable(err)
		}
	}
	next.Archive, next.Base = progress.Identity, baseAbove(p.Now(), next.FenceAt(progress.Through()), next.FenceAt(marks.Copying), next.FenceAt(marks.Now))
	return gap, install(ctx, p, next, progress.Through())
}

// assess works out what was lost. A sound store needs no change.
func assess(ctx context.Context, p *Pair, marks state.Marks, progress cold.Progress) (gap record.Gap, sound bool, err error) {
	switch {
	case marks.Settings == nil:
		if orphaned, err := p.Hot.Marks.Orphaned(ctx); progress.Store == "" && !orphaned {
			return gap, false, errors.Join(fmt.Errorf("%w in namespace %q", record.ErrNoStore, p.Settings.process.Namespace), err)
		}
		return etcdGap(p, progress), false, refuseRetired(ctx, p, progress)
	case !p.Cold.Keeps():
		return gap, true, p.Settings.Adopt(p.Settings.Current(), marks.Settings)
	case progress.Store != "" && progress.Store != marks.Settings.Identity:
		return gap, false, fmt.Errorf("%w: the archive belongs to another store: %w", record.ErrSettings, record.PassOwnArchive)
	case progress.Through() > marks.Copying:
		return etcdGap(p, progress), false, nil
	case progress.Through() >= marks.Horizon:
		return gap, progress.Identity == marks.Settings.Archive && progress.Identity != "", nil
	case marks.Settings.HasLeft(progress.Identity):
		// The keys that this one lacks are not lost. They are in the archive that took its place.
		return gap, false, marks.Settings.CheckArchive(progress.Identity, progress.Store)
	}
	// Records leave etcd in order, so the loss ends where those past the horizon begin.
	gap = record.Gap{Lost: "archive", From: progress.CopiedAt.UTC(), Until: p.Now()}
	for kept, err := range p.Hot.Scans.FinishedAfter(ctx, marks.Settings, marks.Horizon) {
		if err != nil {
			return gap, false, state.Unavailable(err)
		}
		if kept.FinishedAt.Before(gap.Until) {
			gap.Until = kept.FinishedAt
		}
	}
	return gap, false, nil
}

// refuseRetired fails for an archive whose own settings say that the store has moved from it.
func refuseRetired(ctx context.Context, p *Pair, progress cold.Progress) error {
	// Settings that can't be read are reported where they are needed.
	if archived, _ := p.Cold.Settings(ctx); archived != nil && archived.HasLeft(progress.Identity) {
		return archived.CheckArchive(progress.Identity, progress.Store)
	}
	return nil
}

func etcdGap(p *Pair, progress cold.Progress) record.Gap {
	return record.Gap{Lost: "etcd", From: progress.CopiedAt.UTC(), Until: p.Now(), Open: true}
}

// baseAbove returns a base past every position that the store has had. The clock
// covers a base from an earlier Reopen that was itself lost.
func baseAbove(now time.Time, known ...state.Position) state.Position {
	return max(slices.Max(known)+baseMargin, state.Position(now.UnixMicro()))
}

// install makes s the store's settings, in place of those at s.Version. With its new
// base, every record in etcd counts as newer than the archive, and is copied.
func install(ctx context.Context, p *Pair, s *state.Settings, through state.Position) error {
	s.MovingTo = "" // That archive was filled from another history, or may be in use by now.
	p.Settings.current.Store(new(*s))
	if err := dropSuperseded(ctx, p); err != nil {
		return state.Unavailable(err)
	}
	if err := rebuildLetters(ctx, p); err != nil {
		return state.Unavailable(err)
	}
	if err := p.Hot.Marks.Reset(ctx, s, through); errors.Is(err, state.ErrSettingsChanged) {
		return fmt.Errorf("%w: try again", err)
	} else if err != nil {
		return state.Unavailable(err)
	}
	return p.Cold.Bind(ctx)
}

// dropSuperseded deletes open records whose key has since finished, which an old
// snapshot brings back. Left alone, each would become a dead letter that a
// verdict could finish a second time.
func dropSuperseded(ctx context.Context, p *Pair) error {
	return each(ctx, maxRebuilds, p.Hot.Scans.Open(ctx, nil), func(ctx context.Context, open *state.Record) error {
		seen, err := p.Cold.LookUp(ctx, open.ID, state.Need{Primary: true})
		known := seen.Record
		if err == nil && known == nil {
			known, err = p.Hot.Records.Read(ctx, open.ID)
		}
		if err == nil && known != nil && known.Finished() {
			_, _, err = p.Hot.Records.Apply(ctx, open, state.Change{})
		}
		if damaged(err) {
			return nil // The record stays, and keeps its key from running.
		}
		return err
	})
}
