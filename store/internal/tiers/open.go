package tiers

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Open checks that the two tiers are one store, and adopts its settings. With create, it
// makes the store if there is none.
func Open(ctx context.Context, p *Pair, create bool) error {
	// The archive is read first: it is bound only after the settings exist, so a bound
	// archive with no settings is a loss and never a race with another first start.
	progress, archiveErr := p.Cold.Inspect(ctx, create)
	marks, err := retry.Patiently(ctx, p.Hot.Marks.Read)
	if err != nil {
		return err
	}
	if marks.Settings == nil {
		switch namespace := p.Settings.process.Namespace; {
		case progress.Store != "":
			return fmt.Errorf("%w: the archive belongs to a store that this etcd does not have in namespace %q: %w",
				record.ErrDataLoss, namespace, record.CheckBothTiers)
		case !create:
			return fmt.Errorf("%w in namespace %q", record.ErrNoStore, namespace)
		case archiveErr != nil:
			return archiveErr
		}
		if marks, err = createStore(ctx, p, progress.Identity); err != nil {
			return err
		}
	}
	if err := p.Settings.Adopt(p.Settings.Current(), marks.Settings); err != nil {
		return err
	}
	if archiveErr != nil {
		return openWithoutPrimary(ctx, p, create, archiveErr)
	}
	if err := marks.Settings.CheckArchive(progress.Identity, progress.Store); err != nil {
		return err
	}
	if progress.Store == "" && create {
		return p.Cold.Bind(ctx)
	}
	return nil
}

// openWithoutPrimary lets a process open the store while the primary's region is lost,
// if its replica is the right archive. A tool may look at etcd alone.
func openWithoutPrimary(ctx context.Context, p *Pair, create bool, cause error) error {
	if errors.Is(cause, record.ErrFormat) {
		return cause
	}
	if !create {
		return nil
	}
	// A first connection may take longer than one check waits. It goes on, and a later check gets it.
	_, err := p.Cold.CheckReplica(ctx)
	for began := time.Now(); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && time.Since(began) < retry.StartTimeout; {
		_, err = p.Cold.CheckReplica(ctx)
	}
	if errors.Is(err, cold.ErrNoReplica) {
		return cause
	} else if err != nil {
		return fmt.Errorf("%w; and its replica: %w", cause, err)
	}
	p.Log.Warn("the archive's primary is down; starting on the replica", "error", cause)
	return nil
}

func newSettings(archive string) *state.Settings {
	return &state.Settings{Format: codec.FormatVersion, Identity: rand.Text(), Archive: archive}
}

// createStore returns the marks of the new store, or of one that another process has
// created meanwhile.
func createStore(ctx context.Context, p *Pair, archive string) (state.Marks, error) {
	settings := newSettings(archive)
	return retry.Patiently(ctx, func(ctx context.Context) (state.Marks, error) {
		// An interrupted restore leaves keys and no settings. A new store there would know
		// only some of the old keys.
		if orphaned, err := p.Hot.Marks.Orphaned(ctx); err != nil {
			return state.Marks{}, err
		} else if orphaned {
			return state.Marks{}, fmt.Errorf("%w: namespace %q has keys but no meta key: %w",
				record.ErrDataLoss, p.Settings.process.Namespace, record.FinishRestore)
		}
		if err := p.Hot.Marks.Reset(ctx, new(*settings), 0); err != nil && !errors.Is(err, state.ErrSettingsChanged) {
			return state.Marks{}, err
		}
		marks, err := p.Hot.Marks.Read(ctx)
		p.Created = marks.Settings != nil && marks.Settings.Identity == settings.Identity
		return marks, err
	})
}
