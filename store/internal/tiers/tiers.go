// Package tiers makes one store of etcd and the archive. It opens them, reads across
// both, moves records from one to the other, notices when either has lost data, and says
// whether there is room for new keys.
//
// Records only move one way: from open, to finished in etcd, to the archive. A read that
// looks in that order can't miss one that moves meanwhile.
//
// Three positions tie the tiers together: horizon <= copied_through <= copying.
//   - The copier raises copying in etcd, and then adds whole revisions to the archive and moves
//     copied_through, in one SQL transaction.
//   - The evictor raises horizon in etcd, at most to copied_through, and then deletes the records
//     at or below it.
//   - A claim succeeds only if the copied_through that its look-up saw lies between the two.
//
// So timing can't hide a key. A look-up that raced an eviction is repeated, and one on a lagging
// replica goes to the primary. A tier that was restored to an older state fails every claim.
package tiers

import (
	"context"
	"log/slog"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
)

// Pair is the two tiers of one store, as one process sees them.
type Pair struct {
	Hot       *hot.Tier
	Cold      cold.Tier
	Settings  *Agreement
	Responses codec.Responses
	// Now is the wall clock, as exact as it is stored.
	Now func() time.Time
	Log *slog.Logger
	// Created tells that Open made the store.
	Created bool
}

// Config is what New needs. Archive and Replica may be nil.
type Config struct {
	Hot              *hot.Tier
	Archive, Replica cold.Archive
	Responses        codec.Responses
	Namespace        string
	TenantRule       string
	Now              func() time.Time
	Log              *slog.Logger
}

// New reads nothing yet: see Open.
func New(cfg Config) *Pair {
	settings := &Agreement{marks: cfg.Hot.Marks, process: state.Process{
		Namespace: cfg.Namespace, TenantRule: cfg.TenantRule, HasArchive: cfg.Archive != nil,
	}}
	settings.keys.Store(new(codec.KeyIDs(cfg.Responses.Keys())))
	cfg.Hot.Heed(settings.Current)
	return &Pair{
		Hot: cfg.Hot, Cold: cold.New(cfg.Archive, cfg.Replica, cfg.Responses, settings.Current),
		Settings: settings, Responses: cfg.Responses, Log: cfg.Log,
		Now: func() time.Time { return cfg.Now().UTC().Truncate(time.Microsecond) },
	}
}

// Audit checks that the two tiers hold every record between them. It returns how far the
// archive reaches, and etcd's marks from after that was read.
func (p *Pair) Audit(ctx context.Context) (state.Marks, state.Position, error) {
	before, err := p.Settings.Refresh(ctx)
	if err != nil || !p.Cold.Keeps() {
		return before, 0, err
	}
	progress, err := p.Cold.Progress(ctx)
	if err != nil {
		return before, 0, err
	}
	after, err := p.Settings.Refresh(ctx)
	if err != nil {
		return before, progress.Through(), err
	}
	if after.Settings.Version != before.Settings.Version {
		return after, progress.Through(), state.ErrSettingsChanged
	}
	return after, progress.Through(), state.CheckTiers(before.Horizon, progress.Through(), after.Copying)
}
