package tiers

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const (
	// expiryMargin covers the rounding of a lease's time to live, and etcd's delay in
	// ending a lease that has run out.
	expiryMargin = 3 * time.Second
	holdersPoll  = 100 * time.Millisecond
)

// Upgrade moves a store of an earlier format on to this program's. Processes that know
// only the earlier one refuse new keys from then on, so unless force is set, it fails
// while one of them runs.
//
// No record is rewritten. There are two steps, each atomic, and a later call takes
// whichever is missing. The archive goes first: if its schema can't be changed, the store
// is left whole for the processes that use it.
func Upgrade(ctx context.Context, p *Pair, force bool) error {
	marks, err := retry.Patiently(ctx, p.Settings.Refresh)
	if err != nil || marks.Settings.Format == codec.FormatVersion {
		return err
	}
	if !force {
		if err := awaitSolitude(ctx, p); err != nil {
			return err
		}
	}
	if err := p.Cold.Migrate(ctx); err != nil {
		return state.Unavailable(err)
	}
	if err := retry.Until(ctx, func(ctx context.Context) error { return p.Settings.Edit(ctx, moveOn) }); err != nil {
		return err
	}
	p.Log.Info("moved the store on to a newer format", "from", marks.Settings.Format, "to", codec.FormatVersion)
	return nil
}

// moveOn turns settings of any format into those of this program's.
func moveOn(s *state.Settings) {
	if s.Format < codec.FormatVersion {
		s.Format, s.Unscoped = codec.FormatVersion, true
	}
}

// awaitSolitude returns once no process of the earlier format holds a lease. A process of
// this format takes its lease only after the upgrade, so until then every holder is one.
// A holder may have died, and only waiting tells: a lease that outlasts the time that it
// had left has been renewed.
func awaitSolitude(ctx context.Context, p *Pair) error {
	var deadline time.Time
	for {
		holders, err := retry.Patiently(ctx, p.Hot.Processes.Holders)
		if err != nil || len(holders) == 0 {
			return err
		}
		marks, err := retry.Patiently(ctx, p.Settings.Refresh)
		if err != nil || marks.Settings.Format == codec.FormatVersion {
			return err // Another process has upgraded the store meanwhile.
		}
		var names []string
		var longest time.Duration
		for _, h := range holders {
			names, longest = append(names, fmt.Sprintf("%s:%d", h.Host, h.PID)), max(longest, h.Left)
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(longest + expiryMargin)
			p.Log.Info("waiting to see whether an earlier idem still runs", "processes", names, "up_to", (longest + expiryMargin).String())
		} else if time.Now().After(deadline) {
			return fmt.Errorf("%w (%d), and processes that know only that one still run (%s): %w",
				record.ErrOldFormat, marks.Settings.Format, strings.Join(names, ", "), record.StopOrUpgrade)
		}
		if !retry.Sleep(ctx, holdersPoll) {
			return ctx.Err()
		}
	}
}
