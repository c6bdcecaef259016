package hot

import (
	"context"
	"fmt"
	"iter"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Events are those that the app has yet to be told of. Each is written in the transaction of
// its change, so no crash can lose one.
type Events struct{ *conn }

func (c *conn) eventOps(e *record.Event) []txn.Op {
	if s := c.settings(); s == nil || !s.Events {
		return nil
	}
	key := fmt.Sprintf("%s%s/%s/%s", c.keys.events, encodeNumber(max(0, e.At.UnixMicro())), e.Record.ID, e.Type)
	return []txn.Op{txn.Put(key, codec.EncodeEvent(e))}
}

// Pending is an event that waits. If it is damaged, Err is set, and only its Key and
// its record's id are.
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

// After streams the events that come after a Pending.Key, oldest first. With none, it streams all.
func (e Events) After(ctx context.Context, key string) iter.Seq2[Pending, error] {
	return func(yield func(Pending, error) bool) {
		for kv, err := range e.pagesAfter(ctx, e.keys.events, key) {
			p := Pending{Key: string(kv.GetKey())}
			if err == nil {
				var id record.ID
				if id, p.Err = e.keys.eventID(p.Key); p.Err == nil {
					p.Event, p.Err = codec.DecodeEvent(id, kv.Value)
				}
				p.Record.ID = id
			}
			if !yield(p, err) {
				return
			}
		}
	}
}

// Remove deletes an event.
func (e Events) Remove(ctx context.Context, key string) error {
	_, err := e.txn(ctx, nil, txn.Delete(key))
	return err
}

// Count counts the events.
func (e Events) Count(ctx context.Context) (int64, error) { return e.count(ctx, e.keys.events) }

// Size reads all the events, and returns their bytes.
func (e Events) Size(ctx context.Context) (size int64, _ error) {
	for kv, err := range e.pages(ctx, e.keys.events) {
		if err != nil {
			return 0, err
		}
		size += int64(len(kv.Key) + len(kv.Value))
	}
	return size, nil
}

// Trim deletes the oldest events, until at least a number of them and of bytes have gone or the
// settings have changed. It returns how many it has deleted.
func (e Events) Trim(ctx context.Context, settings *state.Settings, count, size int64) (dropped int64, _ error) {
	for count > 0 || size > 0 {
		oldest, err := e.get(ctx, e.keys.events, clientv3.WithPrefix(), clientv3.WithLimit(pageSize))
		if err != nil || len(oldest.Kvs) == 0 {
			return dropped, err
		}
		var last []byte
		for _, kv := range oldest.Kvs {
			if count > 0 || size > 0 {
				last, count, size = kv.Key, count-1, size-int64(len(kv.Key)+len(kv.Value))
			}
		}
		resp, err := e.txn(ctx, []txn.Cmp{unchanged(e.keys.meta, settings.Version)}, txn.DeleteRange(e.keys.events, string(last)+"\x00"))
		if err != nil || !resp.Succeeded {
			return dropped, err
		}
		dropped += resp.Responses[0].GetResponseDeleteRange().Deleted
	}
	return dropped, nil
}

// Events signals when an event is added. See notify.
func (w Watches) Events(ctx context.Context) <-chan struct{} {
	return w.notify(ctx, w.keys.events, clientv3.WithPrefix(), clientv3.WithFilterDelete())
}
