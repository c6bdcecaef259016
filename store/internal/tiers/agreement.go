package tiers

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Agreement holds the latest settings that this process has read and accepted. Every
// claim compares their version, so a process can't act on settings that it has not seen.
type Agreement struct {
	marks hot.Marks
	// process lacks its Keys, which can change: see Rekey.
	process state.Process
	keys    atomic.Pointer[[]string]
	current atomic.Pointer[state.Settings]
	// objection is why this process could not accept the settings that it read last.
	objection atomic.Pointer[error]
	// owed is an edit that has to be made before this process takes new keys: see Begin.
	owed atomic.Pointer[func(context.Context) error]
}

// Current returns the accepted settings. The pointer changes only when they do.
func (a *Agreement) Current() *state.Settings { return a.current.Load() }

// Adopt makes s current, unless this process disagrees with it. since is what was current before
// s was read. If newer settings have been adopted meanwhile, s is only a slow answer and is passed
// over. Otherwise even older settings are taken, since etcd may have been restored.
func (a *Agreement) Adopt(since, s *state.Settings) error {
	for {
		known := a.Current()
		if known != since && s != nil && s.Version < known.Version {
			return nil
		}
		if err := a.process.Accepts(known, s); err != nil {
			return err
		}
		if reflect.DeepEqual(known, s) || a.current.CompareAndSwap(known, s) {
			return nil
		}
	}
}

// Refresh reads the marks, and adopts the settings in them.
func (a *Agreement) Refresh(ctx context.Context) (state.Marks, error) {
	since := a.Current()
	marks, err := a.marks.Read(ctx)
	if err == nil {
		err = a.Adopt(since, marks.Settings)
	}
	if newer := errors.Is(err, record.ErrFormat) && !errors.Is(err, record.ErrDamaged); newer || errors.Is(err, record.ErrSettings) {
		a.objection.Store(&err)
	} else if err == nil {
		a.objection.Store(nil)
	}
	return marks, err
}

// Objection returns why this process's own settings or version keep it from taking new
// keys, as of the last Refresh that had an answer.
func (a *Agreement) Objection() error {
	if objection := a.objection.Load(); objection != nil {
		return *objection
	}
	return a.MayStoreResponses(a.Current())
}

// MayStoreResponses returns why this process can't write a response under s.
func (a *Agreement) MayStoreResponses(s *state.Settings) error {
	return state.Process{Keys: *a.keys.Load()}.MayStoreResponses(s)
}

// MayWriteRecords returns why this process can't change a record. The processes of a store
// that has an earlier format could not read what it writes.
func (a *Agreement) MayWriteRecords(ctx context.Context) error {
	if a.Current().Format == codec.FormatVersion {
		return nil
	}
	marks, err := a.Refresh(ctx)
	if err == nil && marks.Settings.Format != codec.FormatVersion {
		return fmt.Errorf("%w (%d), which this idem only reads: %w", record.ErrOldFormat, marks.Settings.Format, record.StartToUpgrade)
	}
	return state.Unavailable(err)
}

// Edit changes the store's settings. edit gets a shallow copy, and may be called again.
func (a *Agreement) Edit(ctx context.Context, edit func(*state.Settings)) error {
	return a.edit(ctx, func(s *state.Settings, _ state.Position) { edit(s) })
}

// edit also passes the position at which the settings were read.
func (a *Agreement) edit(ctx context.Context, edit func(*state.Settings, state.Position)) error {
	for {
		marks, err := a.Refresh(ctx)
		if err != nil {
			return err
		}
		next := *marks.Settings
		if edit(&next, marks.Now); reflect.DeepEqual(&next, marks.Settings) {
			return nil
		}
		since := a.Current()
		if err = a.marks.Save(ctx, &next); err == nil {
			_ = a.Adopt(since, &next) // If this process now disagrees, its next claim says so.
		}
		if !errors.Is(err, state.ErrSettingsChanged) {
			return err
		}
	}
}
