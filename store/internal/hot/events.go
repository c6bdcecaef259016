package hot

import (
	"context"
	"fmt"
	"iter"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/record"
)

// Events are those that the app has yet to be told of. Each is written in the transaction of
// its change, so no crash can lose one.
type Events struct{ *conn }

func (c *conn) eventOps(e *record.Event) []clientv3.Op {
	if s := c.settings(); s == nil || !s.Events {
		return nil
	}
	key := fmt.Sprintf("%s%s/%s/%s", c.keys.events, encodeNumber(max(0, e.At.UnixMicro())), e.Record.ID, e.Type)
	return []clientv3.Op{put(key, codec.EncodeEvent(e))}
}

// Pending is an event that waits. If it is damaged, Err is set and only its Key is.
type Pending struct {
	record.Event
	Key string
	Err error
}

// eventID reads the record's id from an event's key.
func (l *layout) eventID(key string) (record.ID, error) {
	_, rest, _ := strings.Cut(strings.TrimPrefix(key, l.events), "/")
	digits, _, _ := strings.Cut(rest, "/")
	return record.ParseID(digits)
}

// All streams the events, oldest first.
func (e Events) All(ctx context.Context) iter.Seq2[Pending, error] {
	return func(yield func(Pending, error) bool) {
		for kv, err := range e.pages(ctx, e.keys.events) {
			p := Pending{Key: string(kv.GetKey())}
			if err == nil {
				var id record.ID
				if id, p.Err = e.keys.eventID(p.Key); p.Err == nil {
					p.Event, p.Err = codec.DecodeEvent(id, kv.Value)
				}
			}
			if !yield(p, err) {
				return
			}
		}
	}
}

// Remove deletes an event.
func (e Events) Remove(ctx context.Context, key string) error {
	_, err := e.txn(ctx, nil, clientv3.OpDelete(key))
	return err
}

// Count counts the events.
func (e Events) Count(ctx context.Context) (int64, error) { return e.count(ctx, e.keys.events) }

// Trim deletes the oldest events beyond a number, up to a slice of them, and returns how many.
func (e Events) Trim(ctx context.Context, keep int64) (int64, error) {
	n, err := e.Count(ctx)
	if err != nil || n <= keep {
		return 0, err
	}
	oldest, err := e.get(ctx, e.keys.events, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(min(n-keep, sliceSize)))
	if err != nil || len(oldest.Kvs) == 0 {
		return 0, err
	}
	resp, err := e.txn(ctx, nil, clientv3.OpDelete(e.keys.events, clientv3.WithRange(string(oldest.Kvs[len(oldest.Kvs)-1].Key)+"\x00")))
	if err != nil {
		return 0, err
	}
	return resp.Responses[0].GetResponseDeleteRange().Deleted, nil
}

// Events signals when an event is added. See notify.
func (w Watches) Events(ctx context.Context) <-chan struct{} {
	return w.notify(ctx, w.keys.events, clientv3.WithPrefix(), clientv3.WithFilterDelete())
}
