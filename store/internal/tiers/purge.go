package tiers

import (
	"context"
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

// When the archive's files are purged, apart from after each erasure: soon after a process has
// become the mover, since it does not know of earlier purges, and then daily.
const (
	firstPurge    = 10 * time.Minute
	purgeInterval = 24 * time.Hour
	// Each try reads the whole file, and what fails one, such as another program's reader, can last.
	firstPurgeRetry = 10 * time.Second
	maxPurgeRetry   = time.Hour
)

// purger takes what has been erased or has expired out of the archive's files.
type purger struct {
	due time.Time
	// erased is state.Settings.ErasedThrough as of the last shift.
	erased state.Position
	// retries has the pauses after the tries that fail in a row.
	retries *retry.Pauses
}

func newPurger() *purger {
	return &purger{due: time.Now().Add(firstPurge), retries: retry.NewPauses(firstPurgeRetry, maxPurgeRetry)}
}

// run lasts for one shift. An erasure changes the settings, and so starts a new one.
func (p *purger) run(ctx context.Context, s *shift) error {
	if s.settings.ErasedThrough != p.erased {
		p.due, p.erased = time.Time{}, s.settings.ErasedThrough
		p.retries.Reset()
	}
	for wait := time.Until(p.due); wait <= 0 || retry.Sleep(ctx, wait); wait = time.Until(p.due) {
		err := s.Cold.Purge(ctx)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			s.Log.Warn("cannot purge the archive's files of what was erased or has expired", "error", err)
			p.due = time.Now().Add(p.retries.NextBackOff())
			continue
		}
		p.due = time.Now().Add(purgeInterval)
		p.retries.Reset()
	}
	return ctx.Err()
}
