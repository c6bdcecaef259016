package store

import (
	"cmp"
	"context"
	"iter"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Event is one transition. If Freed is set, Record is what the key was freed from.
type Event struct {
	Record Record
	Freed  bool
}

// Watch streams every transition from its return on, until ctx ends. If the
// watch breaks, the last element is an error.
func (s *Store) Watch(ctx context.Context) (iter.Seq2[Event, error], error) {
	ctx, cancel := context.WithCancel(ctx)
	watch := s.client.Watch(clientv3.WithRequireLeader(ctx), s.keys.done,
		clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.keys.open)), clientv3.WithPrevKV(), clientv3.WithCreatedNotify())
	if resp := <-watch; !resp.Created || resp.Err() != nil {
		defer cancel()
		return nil, unavailable(cmp.Or(resp.Err(), ctx.Err(), errWatchBroke))
	}
	return func(yield func(Event, error) bool) {
		defer cancel()
		var err error
		for resp := range watch {
			if err = resp.Err(); err != nil {
				break
			}
			events, err := s.transitions(resp.Events)
			for _, event := range events {
				if !yield(event, nil) {
					return
				}
			}
			if err != nil {
				yield(Event{}, err)
				return
			}
		}
		if ctx.Err() == nil {
			yield(Event{}, unavailable(cmp.Or(err, errWatchBroke)))
		}
	}, nil
}

// transitions reads etcd's events. A finish and a release both delete open/<id>;
// a finish also puts done/<id> in the same revision.
func (s *Store) transitions(events []*clientv3.Event) ([]Event, error) {
	finishedAt := map[string]int64{}
	for _, e := range events {
		if e.Type == clientv3.EventTypePut && hasPrefix(e.Kv.Key, s.keys.done) {
			finishedAt[string(e.Kv.Key[len(s.keys.done):])] = e.Kv.ModRevision
		}
	}
	var out []Event
	for _, e := range events {
		open, freed := hasPrefix(e.Kv.Key, s.keys.open), e.Type == clientv3.EventTypeDelete
		if !open && (freed || !hasPrefix(e.Kv.Key, s.keys.done)) ||
			freed && finishedAt[string(e.Kv.Key[len(s.keys.open):])] == e.Kv.ModRevision {
			continue
		}
		id, err := s.keys.idOf(e.Kv.Key)
		record, kv := &Record{ID: id}, e.Kv
		if freed {
			kv = e.PrevKv // nil if it has been compacted
		}
		if err == nil && kv != nil {
			record, err = s.decode(id, kv)
		}
		if err != nil {
			return out, err
		}
		out = append(out, Event{Record: *record, Freed: freed})
	}
	return out, nil
}
