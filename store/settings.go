package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/state"
)

// SettingsChange names the shared settings to change. Nil leaves one as it is.
type SettingsChange struct {
	// TenantRule gives every request a new id, so a retry of a request from before
	// the change runs again.
	TenantRule *string
	// Encrypted, when false, lets runners without keys, or with other keys, start.
	Encrypted *bool
	// Retention applies at once, to what is stored already too. A runner that starts with a
	// longer one raises it again.
	Retention *time.Duration
	// AuditRetention is as Retention. With 0, scopes and labels go with their responses.
	AuditRetention *time.Duration
	// Events, when false, drops the events that wait, and notes no more until a runner has
	// RunnerConfig.Events again.
	Events *bool
	// Trust ends each Distrust of this route. Use it once the route's work always goes
	// through its reconciler, and the dead letters from before that are settled.
	Trust *string
}

// ChangeSettings changes settings on purpose. Running processes that disagree
// with the new ones refuse new keys from their next claim on.
func (s *Store) ChangeSettings(ctx context.Context, c SettingsChange) error {
	if c.Retention != nil && *c.Retention < time.Second {
		return fmt.Errorf("%w: Retention is %v and must be at least 1s", ErrInvalid, *c.Retention)
	}
	// An earlier idem drops the settings that it does not know.
	if c.Retention != nil || c.AuditRetention != nil || c.Events != nil {
		if err := s.pair.Settings.MayWriteRecords(ctx); err != nil {
			return err
		}
	}
	return s.pair.Settings.Edit(ctx, func(settings *state.Settings) {
		if c.TenantRule != nil {
			settings.TenantRule = *c.TenantRule
		}
		if c.Encrypted != nil {
			if settings.Encrypted = *c.Encrypted; !settings.Encrypted {
				settings.Keys = nil
			}
		}
		if c.Retention != nil {
			settings.Retention = *c.Retention
		}
		if c.AuditRetention != nil {
			settings.AuditRetention = *c.AuditRetention
		}
		if c.Events != nil {
			settings.Events = *c.Events
		}
		if c.Trust != nil {
			settings.Distrusted = slices.DeleteFunc(slices.Clone(settings.Distrusted), func(d Distrust) bool { return d.Route == *c.Trust })
		}
	})
}
