package hot

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// fetchTimeout bounds one read of up to MaxOps values.
const fetchTimeout = 30 * time.Second

// Outbox is what waits in etcd to be archived and evicted: finished records and log
// entries. Its positions hold under one version of the settings, so its writes fail with
// state.ErrSettingsChanged under any other.
type Outbox struct {
	*conn
	settings *state.Settings
}

// Outbox returns the outbox under these settings.
func (t *Tier) Outbox(s *state.Settings) Outbox { return Outbox{t.conn, s} }

// Key names one write of a finished record or a log entry. Several may share a position.
type Key struct {
	Position state.Position
	name     string
}

// Item is a key with its value.
type Item struct {
	Key
	codec.Value
}

func (o Outbox) item(id record.ID, kv *mvccpb.KeyValue) (Item, error) {
	return Item{
		Key:   Key{Position: positionOf(o.settings, kv.ModRevision), name: string(kv.Key)},
		Value: codec.Value{ID: id, IsLog: hasPrefix(kv.Key, o.keys.log), Bytes: kv.Value},
	}, nil
}

func (o Outbox) stillAt(k Key) txn.Cmp {
	return unchanged(k.name, state.Version(revisionOf(o.settings, k.Position)))
}

// RecordID returns the id of k, if k is a record's and not a log entry's.
func (o Outbox) RecordID(k Key) (record.ID, bool) {
	id, err := o.keys.idOf([]byte(k.name))
	return id, err == nil && hasPrefix([]byte(k.name), o.keys.done)
}

// List streams all items, in no useful order. Unless withBytes, they lack their bytes.
func (o Outbox) List(ctx context.Context, withBytes bool) iter.Seq2[Item, error] {
	var opts []clientv3.OpOption
	if !withBytes {
		opts = append(opts, clientv3.WithKeysOnly())
	}
	return func(yield func(Item, error) bool) {
		for _, prefix := range []string{o.keys.done, o.keys.log} {
			for item, err := range decoded(o.conn, o.scan(ctx, prefix, opts...), o.item) {
				if !yield(item, err) || err != nil {
					return
				}
			}
		}
	}
}

// Fetch reads up to MaxOps keys. It fails if one is no longer there.
func (o Outbox) Fetch(ctx context.Context, keys []Key) ([]Item, error) {
	gets := make([]txn.Op, len(keys))
	for i, k := range keys {
		gets[i] = txn.Get(k.name)
	}
	ctx, cancel := call(ctx, fetchTimeout)
	defer cancel()
	resp, err := txn.Send(ctx, o.client.KV, nil, gets)
	if err != nil {
		return nil, err
	}
	kvs := make([]*mvccpb.KeyValue, len(keys))
	for i, get := range resp.Responses {
		if kvs[i] = first(get); kvs[i] == nil || positionOf(o.settings, kvs[i].ModRevision) != keys[i].Position {
			return nil, errors.New("another process is moving records too")
		}
	}
	return o.items(kvs)
}

func (o Outbox) items(kvs []*mvccpb.KeyValue) ([]Item, error) {
	items := make([]Item, 0, len(kvs))
	for _, kv := range kvs {
		id, err := o.keys.idOf(kv.Key)
		if err != nil {
			return nil, err
		}
		item, _ := o.item(id, kv)
		items = append(items, item)
	}
	return items, nil
}

// Delivery is the next stretch of the outbox, in whole positions, or why there is no more.
type Delivery struct {
	Items []Item
	Err   error
}

// BulkWatcher is a client's Watcher that has a cheaper one for a single, long watch of many values.
type BulkWatcher interface{ Bulk() clientv3.Watcher }

// Follow delivers what is added after a position, in order, until ctx ends or a delivery
// has an error. The clocks that processes renew lie in the watched range, so an empty
// delivery comes with each, and a long silence means that the watch is dead.
func (o Outbox) Follow(ctx context.Context, p state.Position) <-chan Delivery {
	watcher := o.client.Watcher
	if offered, ok := watcher.(BulkWatcher); ok {
		watcher = offered.Bulk()
	}
	watch := watcher.Watch(clientv3.WithRequireLeader(ctx), o.keys.clocks, clientv3.WithRev(revisionOf(o.settings, p+1)),
		clientv3.WithRange(txn.End(o.keys.log)), clientv3.WithFilterDelete())
	deliveries := make(chan Delivery)
	go func() {
		for d := (Delivery{}); d.Err == nil; {
			if resp, ok := <-watch; !ok || resp.Err() != nil {
				d = Delivery{Err: errors.Join(ErrWatchBroke, resp.Err())}
			} else {
				kvs := make([]*mvccpb.KeyValue, 0, len(resp.Events))
				for _, e := range resp.Events {
					if hasPrefix(e.Kv.Key, o.keys.done) || hasPrefix(e.Kv.Key, o.keys.log) {
						kvs = append(kvs, e.Kv)
					}
				}
				d.Items, d.Err = o.items(kvs)
			}
			select {
			case deliveries <- d:
			case <-ctx.Done():
				return
			}
		}
	}()
	return deliveries
}

// Offer raises the mark "copying" to last, before everything up to last is added to an
// archive that reaches through. If etcd has gone back in time since it gave last, it no
// longer has that key, and the offer fails.
func (o Outbox) Offer(ctx context.Context, last Key, through state.Position) error {
	return o.raise(ctx, o.keys.copying, last.Position, through, o.stillAt(last))
}

// RaiseHorizon announces that everything up to p may be evicted, since the archive
// reaches through.
func (o Outbox) RaiseHorizon(ctx context.Context, p, through state.Position) error {
	return o.raise(ctx, o.keys.horizon, p, through)
}

// raise moves a mark up and never down, so that a delayed write does no harm. It does so
// only while etcd knows all that an archive at through does.
func (o Outbox) raise(ctx context.Context, mark string, p, through state.Position, also ...txn.Cmp) error {
	resp, err := o.txn(ctx,
		append(also, unchanged(o.keys.meta, o.settings.Version), atLeast(o.keys.copying, through)),
		txn.If([]txn.Cmp{atMost(mark, p-1)}, []txn.Op{txn.Put(mark, []byte(encodeNumber(p)))}, nil))
	if err == nil && !resp.Succeeded {
		return fmt.Errorf("%w, or etcd went back in time", state.ErrSettingsChanged)
	}
	return err
}

// Evict deletes up to MaxOps keys, if the horizon is at least the one given. Each goes only
// if it has not been written again. The transaction has no put, so a full etcd takes it.
func (o Outbox) Evict(ctx context.Context, keys []Key, horizon state.Position) error {
	deletes := make([]txn.Op, len(keys))
	for i, k := range keys {
		deletes[i] = txn.If([]txn.Cmp{o.stillAt(k)}, []txn.Op{txn.Delete(k.name)}, nil)
	}
	resp, err := o.txn(ctx, []txn.Cmp{unchanged(o.keys.meta, o.settings.Version), atLeast(o.keys.horizon, horizon)}, deletes...)
	if err == nil && !resp.Succeeded {
		return state.ErrSettingsChanged
	}
	return err
}

// Requeue writes a key again as it is. That gives it a new position, so it is copied
// again, and an eviction of k misses it.
func (o Outbox) Requeue(ctx context.Context, k Key) error {
	_, err := o.txn(ctx, []txn.Cmp{o.stillAt(k)}, txn.PutAgain(k.name))
	return err
}
