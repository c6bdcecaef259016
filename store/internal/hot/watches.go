package hot

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// pollInterval is how often a watch is checked by a read, since one on a member
// that went silent never fires.
const pollInterval = time.Second

// ErrWatchBroke means that a watch ended before its context did.
var ErrWatchBroke = errors.New("its watch on etcd broke")

// Watches tells of changes as they happen.
type Watches struct {
	*conn
	records *Records
}

// Await returns what an open record has become, or nil if it is gone or the watch broke.
//
// The watch starts at the current revision, and the read after it closes the gap. A
// watch from a past revision would wait for etcd's catch-up loop, which takes 100 ms.
func (w Watches) Await(ctx context.Context, open *state.Record) *state.Record {
	changed := w.notify(ctx, recordKey(w.keys.open, open.ID))
	for {
		broke := false
		select {
		case _, ok := <-changed:
			broke = !ok
		case <-time.After(pollInterval):
		}
		now, err := w.records.Read(ctx, open.ID)
		if err == nil && (now == nil || now.Version != open.Version) {
			return now
		}
		if broke || err != nil {
			time.Sleep(50 * time.Millisecond) // Otherwise the waiters would spin while watches fail.
			return nil
		}
	}
}

// LostOwners signals when a lease ends. See notify.
func (w Watches) LostOwners(ctx context.Context) <-chan struct{} {
	return w.notify(ctx, w.keys.owners, clientv3.WithPrefix(), clientv3.WithFilterPut())
}

// notify signals once a watch is in place, and after each change that it sees.
// Signals that nobody has taken merge into one. The channel closes when the watch
// breaks or ctx ends.
func (w Watches) notify(ctx context.Context, key string, opts ...clientv3.OpOption) <-chan struct{} {
	signals := make(chan struct{}, 1)
	go func() {
		defer close(signals)
		for range w.client.Watch(clientv3.WithRequireLeader(ctx), key, append(opts, clientv3.WithCreatedNotify())...) {
			select {
			case signals <- struct{}{}:
			default:
			}
		}
	}()
	return signals
}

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
