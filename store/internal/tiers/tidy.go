package tiers

import (
	"context"
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const tidyInterval = 2 * time.Second

// tidy bounds what is written beside records: etcd's index of labels, and the events that wait.
// A failure is made up for by the next pass.
func (s *shift) tidy(ctx context.Context) error {
	for retry.Sleep(ctx, tidyInterval) {
		if s.Cold.Keeps() {
			_ = s.Hot.Labels.Sweep(ctx, s.settings, state.Position(s.through.Load()))
		}
		var keep int64
		if s.settings.Events {
			keep = record.MaxEvents
		}
		if dropped, _ := s.Hot.Events.Trim(ctx, keep); dropped > 0 {
			s.Log.Error("dropping the oldest events, which no receiver has taken", "dropped", dropped, "kept", keep)
		}
	}
	return ctx.Err()
}

// expireStep drops a bounded number of the responses that are past the retention, and reports
// whether there may be more. Records' scopes and labels outlast them by the audit's extra time.
func (m Mover) expireStep(ctx context.Context, retention time.Duration) (more bool, err error) {
	p, settings := m.Pair, m.Pair.Settings.Current()
	before, extra := p.Now().Add(-retention), max(0, settings.AuditRetention-settings.Retention)
	labels, err := p.Cold.ExpireLabels(ctx, before.Add(-extra), maxExpireRows)
	reached := before
	if err == nil && extra > 0 {
		reached, err = p.Cold.KeepForAudit(ctx, before, extra)
	}
	if err != nil {
		return false, err
	}
	values, err := p.Cold.Expire(ctx, reached, maxExpireRows)
	return max(labels, values) >= maxExpireRows || reached.Before(before), err
}
