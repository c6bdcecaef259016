package hot

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Erase writes an erasure's log entry, after replacing each value that etcd has of its key's
// attempts by what is left of it. It returns the entry's position. The entry goes to the
// archive after all that came before it, and has that erased there too.
func (r *Records) Erase(ctx context.Context, erasure *state.Entry, settings *state.Settings) (state.Position, error) {
	id := erasure.Attempt.ID
	for _, prefix := range []string{r.keys.done, r.keys.log} {
		for kv, err := range r.pages(ctx, recordKey(prefix, id)) {
			if err == nil {
				err = r.eraseValue(ctx, erasure.Attempt.Attempt(), kv)
			}
			if err != nil {
				return 0, err
			}
		}
	}
	resp, err := r.txn(ctx, nil, put(r.keys.logKey(erasure), codec.EncodeEntry(erasure)))
	if err != nil {
		return 0, err
	}
	return positionOf(settings, resp.Header.Revision), nil
}

// eraseValue compares only that the key still exists, since a finished record or a log entry
// never changes. If it has been evicted, the archive has it.
func (r *Records) eraseValue(ctx context.Context, upTo state.Attempt, kv *mvccpb.KeyValue) error {
	var about *state.Record
	var left []byte
	if hasPrefix(kv.Key, r.keys.log) {
		e, err := codec.DecodeEntry(upTo.ID, kv.Value)
		if err != nil {
			return err
		}
		about, left = &e.Attempt, codec.EncodeEntry(e.Erased())
	} else {
		found, err := r.decode(upTo.ID, kv)
		if err != nil {
			return err
		}
		about, left = found, codec.EncodeRecord(found.Erased())
	}
	if about.Key == "" || about.Fence > int64(upTo.Fence) {
		return nil
	}
	key := string(kv.Key)
	ops := []clientv3.Op{put(key, left)}
	for _, label := range about.Labels.Sorted() {
		ops = append(ops, clientv3.OpDelete(recordKey(r.keys.labelPrefix(label), upTo.ID)))
	}
	_, err := r.txn(ctx, []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", kv.CreateRevision)}, ops...)
	return err
}

// Forget deletes the events that are about some ids.
func (e Events) Forget(ctx context.Context, ids map[record.ID]bool) error {
	for kv, err := range e.pages(ctx, e.keys.events, clientv3.WithKeysOnly()) {
		if err != nil {
			return err
		}
		if id, _ := e.keys.eventID(string(kv.Key)); ids[id] {
			if err := e.Remove(ctx, string(kv.Key)); err != nil {
				return err
			}
		}
	}
	return nil
}
