package tiers

import (
	"context"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// eventList is what an erasure remembers of the events that wait, so that it need not read them
// again for each batch.
type eventList struct {
	// waiting has them all, since an event may lack a label that its record was given later.
	waiting []waitingEvent
	// notified has, for each chosen key that has events waiting, the latest attempt that they tell
	// of. An event can outlast all else that is stored of its key.
	notified map[record.ID]*state.Entry
}

type waitingEvent struct {
	key   string
	about state.Attempt
}

func (x *eraser) readEvents(ctx context.Context) (eventList, error) {
	list := eventList{notified: map[record.ID]*state.Entry{}}
	for event, err := range x.Hot.Events.After(ctx, "") {
		if err != nil {
			return list, err
		}
		r, only := &state.Record{Record: event.Record}, x.erasure.ID
		list.waiting = append(list.waiting, waitingEvent{event.Key, r.Attempt()})
		if event.Err != nil || only != (record.ID{}) && only != r.ID || !x.filter.Matches(&r.Record) {
			continue
		}
		if known := list.notified[r.ID]; known == nil || known.Attempt.Fence < r.Fence {
			list.notified[r.ID] = &state.Entry{Attempt: *r.Erased()}
		}
	}
	return list, nil
}

// dropEvents spares those of a later attempt, since a freed key may have been used again.
func (x *eraser) dropEvents(ctx context.Context) error {
	spared := x.events.waiting[:0]
	for _, event := range x.events.waiting {
		if upTo, erased := x.upTo[event.about.ID]; !erased || event.about.Fence > upTo {
			spared = append(spared, event)
		} else if err := x.Hot.Events.Remove(ctx, event.key); err != nil {
			return err
		}
	}
	x.events.waiting = spared
	return nil
}
