package tiers

import (
	"context"
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const (
	tidyInterval = 2 * time.Second
	// eventShare is how much of etcd's quota the events that wait may take.
	eventShare = 0.1
	// After the events have been weighed, the next time waits this many times as long as that took.
	weighingRest = 20
)

// tidy bounds what is written beside records: etcd's index of labels, and the events that wait.
// A failure is made up for by the next pass.
func (s *shift) tidy(ctx context.Context, room *Room) error {
	events := eventTrimmer{shift: s, room: room}
	for retry.Sleep(ctx, tidyInterval) {
		if s.Cold.Keeps() {
			_ = s.Hot.Labels.Sweep(ctx, s.settings, state.Position(s.through.Load()))
		}
		events.trim(ctx)
	}
	return ctx.Err()
}

// eventTrimmer keeps a dead receiver's backlog from filling etcd, which would stop payments.
type eventTrimmer struct {
	*shift
	room    *Room
	weighAt time.Time
}

func (t *eventTrimmer) trim(ctx context.Context) {
	waiting, err := t.Hot.Events.Count(ctx)
	if err != nil || waiting == 0 {
		return
	}
	count, size := waiting, int64(0)
	if t.settings.Events {
		count, size = waiting-record.MaxEvents, t.excessBytes(ctx)
	}
	if dropped, _ := t.Hot.Events.Trim(ctx, t.settings, count, size); dropped > 0 {
		t.Log.Error("dropping the oldest events, which no receiver has taken", "dropped", dropped, "kept", max(0, waiting-dropped))
	}
}

// excessBytes is positive if the events are known to be past their share, and says by how much.
func (t *eventTrimmer) excessBytes(ctx context.Context) int64 {
	taken, quota := t.room.taken()
	share, began := int64(eventShare*float64(quota)), time.Now()
	if taken <= share || began.Before(t.weighAt) {
		return 0
	}
	size, _ := t.Hot.Events.Size(ctx) // After a failure it is 0.
	t.weighAt = time.Now().Add(weighingRest * time.Since(began))
	return size - share
}
