package tiers

import (
	"context"
	"time"

	"github.com/idem/idem/store/internal/retry"
)

// Bounds of expiry.
const (
	expireInterval = time.Second
	maxExpireRows  = 2048 // This many go in one transaction.
)

// expire drops responses that are past the retention, in bounded steps.
func (m Mover) expire(ctx context.Context) error {
	for {
		retention, err := m.Retention.Agreed(ctx)
		if err != nil {
			return err
		}
		more, err := m.expireStep(ctx, retention)
		if err != nil {
			return err
		}
		if !more && !retry.Sleep(ctx, expireInterval) {
			return ctx.Err()
		}
	}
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
