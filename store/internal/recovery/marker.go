package recovery

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/tiers"
)

// maxMarks is how many marks are under way at once. It fills a few batches.
const maxMarks = 200

// Marker is the elected job that turns abandoned attempts into dead letters. It reads only
// running work, so its cost does not grow with them.
type Marker struct {
	Pair *tiers.Pair
	// Backlog, if set, is told of the flows that each pass finds.
	Backlog *Backlog

	// seen has when this process first saw each running attempt.
	seen map[state.Attempt]time.Time
}

// Mark is a change that is due.
type Mark struct {
	Record *state.Record
	Change state.Change
}

// Run does the job until ctx ends, or until it has to start over.
func (m Marker) Run(ctx context.Context) error {
	defer m.Backlog.note(nil, time.Time{})
	return sweep(ctx, m.Pair.Hot.Watches.LostOwners(ctx), func() error {
		var writes errgroup.Group
		writes.SetLimit(maxMarks)
		err := m.Pass(ctx, func(mark Mark) { writes.Go(func() error { return m.Apply(ctx, mark) }) })
		return errors.Join(err, writes.Wait())
	})
}

// Pass reads the running records once, and calls due for each that needs a change.
func (m *Marker) Pass(ctx context.Context, due func(Mark)) error {
	var running []*state.Record
	for open, err := range m.Pair.Hot.Scans.Running(ctx) {
		if err != nil {
			return err
		}
		if !open.IsDeadLetter() {
			running = append(running, open)
		} else {
			due(Mark{open, state.Filed(open)}) // Format 1 left it here, with no copy in the log.
		}
	}
	// An owner key is written before its claims, so it is read after them. In the other
	// order, a new owner's claim would look abandoned.
	alive, err := m.Pair.Hot.Processes.Alive(ctx)
	if err != nil {
		return err
	}
	seen, now := make(map[state.Attempt]time.Time, len(running)), time.Now()
	for _, r := range running {
		since := cmp.Or(m.seen[r.Attempt()], now)
		seen[r.Attempt()] = since
		if change, ok := state.Abandoned(r, alive(r.Owner), now.Sub(since), m.Pair.Now()); ok {
			due(Mark{r, change})
		}
	}
	m.seen = seen
	m.Backlog.note(running, m.Pair.Now())
	return nil
}

// Apply makes a change, unless its record has moved on meanwhile.
func (m *Marker) Apply(ctx context.Context, mark Mark) error {
	if mark.Record.Flow != "" {
		return abandonFlow(ctx, m.Pair, mark.Change.Next)
	}
	_, applied, err := m.Pair.Hot.Records.Apply(ctx, mark.Record, mark.Change)
	if applied && !mark.Record.IsDeadLetter() {
		m.Pair.Log.Warn("dead letter", "id", mark.Record.ID, "fence", mark.Record.Fence, "cause", mark.Change.Next.Cause)
	}
	return err
}
