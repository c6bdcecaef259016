package tiers

import (
	"context"
	"errors"
	"fmt"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// keepScopings adds to settings from an earlier time the scopings that the archive knows
// of. It may have records that were made under them. archived may be nil.
func keepScopings(s, archived *state.Settings) {
	if archived == nil || s.Format != archived.Format {
		return
	}
	for _, scoping := range archived.Scopings {
		s.AddScoping(scoping, scoping.AddedAt)
	}
}

// DropScoping is store.Store.DropScoping.
//
// Looking for open records takes time, in which more could be claimed. So the scoping is
// marked first. A claim under it has to take that mark away, and the scoping is removed only
// if the settings are still those that had it.
func DropScoping(ctx context.Context, p *Pair, name string) error {
	mark := func(dropping bool) error {
		return state.Unavailable(p.Settings.Edit(ctx, func(s *state.Settings) { s.MarkDropping(name, dropping) }))
	}
	if err := mark(true); err != nil {
		return err
	}
	marks, err := p.Settings.Refresh(ctx)
	if err != nil {
		return state.Unavailable(err)
	}
	scoping := marks.Settings.Scoping(name)
	if scoping == nil {
		return fmt.Errorf("scoping %q: %w", name, record.ErrNotFound)
	}
	for open, err := range p.Hot.Scans.Open(ctx, nil) {
		if err != nil {
			return state.Unavailable(err)
		}
		if scoping.Made(&open.Record) {
			return errors.Join(fmt.Errorf("%w: record %s is %s under it, and a retry could run beside that: let it finish, or settle it",
				record.ErrScopingInUse, open.ID, open.State), mark(false))
		}
	}
	next := *marks.Settings
	next.RemoveScoping(name)
	if err = state.ErrSettingsChanged; scoping.Dropping {
		err = p.Hot.Marks.Save(ctx, &next)
	}
	if errors.Is(err, state.ErrSettingsChanged) {
		return fmt.Errorf("%w: a process claimed a key under it just now, or other settings changed: stop that process, and try again", record.ErrScopingInUse)
	}
	return state.Unavailable(err)
}
