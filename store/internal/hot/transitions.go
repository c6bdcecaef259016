package hot

import (
	"cmp"
	"context"
	"iter"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Transitions streams every transition from its return on, until ctx ends. If the
// watch breaks, the last element is an error.
func (w Watches) Transitions(ctx context.Context) (iter.Seq2[record.Event, error], error) {
	ctx, cancel := context.WithCancel(ctx)
	watch := w.client.Watch(clientv3.WithRequireLeader(ctx), w.keys.done,
		clientv3.WithRange(clientv3.GetPrefixRangeEnd(w.keys.letters)), clientv3.WithPrevKV(), clientv3.WithCreatedNotify())
	if resp := <-watch; !resp.Created || resp.Err() != nil {
		defer cancel()
		return nil, state.Unavailable(cmp.Or(resp.Err(), ctx.Err(), ErrWatchBroke))
	}
	return func(yield func(record.Event, error) bool) {
		defer cancel()
		var err error
		for resp := range watch {
			if err = resp.Err(); err != nil {
				break
			}
			events, err := w.events(resp.Events)
			for _, event := range events {
				if !yield(event, nil) {
					return
				}
			}
			if err != nil {
				yield(record.Event{}, err)
				return
			}
		}
		if ctx.Err() == nil {
			yield(record.Event{}, state.Unavailable(cmp.Or(err, ErrWatchBroke)))
		}
	}, nil
}

// events reads etcd's events. A record that leaves open/ or unsettled/ has been freed,
// unless the same revision puts it under another prefix.
func (w Watches) events(events []*clientv3.Event) ([]record.Event, error) {
	type write struct {
		id       record.ID
		revision int64
	}
	events = slices.DeleteFunc(slices.Clone(events), func(e *clientv3.Event) bool {
		finish := e.Type == clientv3.EventTypePut && hasPrefix(e.Kv.Key, w.keys.done)
		return !finish && !hasPrefix(e.Kv.Key, w.keys.open) && !hasPrefix(e.Kv.Key, w.keys.letters)
	})
	puts := map[write]bool{}
	for _, e := range events {
		if id, err := w.keys.idOf(e.Kv.Key); err == nil && e.Type == clientv3.EventTypePut {
			puts[write{id, e.Kv.ModRevision}] = true
		}
	}
	var out []record.Event
	for _, e := range events {
		id, err := w.keys.idOf(e.Kv.Key)
		freed := e.Type == clientv3.EventTypeDelete
		if freed && puts[write{id, e.Kv.ModRevision}] {
			continue
		}
		r, kv := &state.Record{Record: record.Record{ID: id}}, e.Kv
		if freed {
			kv = e.PrevKv // It is nil if it has been compacted.
		}
		if err == nil && kv != nil {
			r, err = w.decode(id, kv)
		}
		if err != nil {
			return out, err
		}
		out = append(out, record.Event{Record: r.Record, Freed: freed})
	}
	return out, nil
}
