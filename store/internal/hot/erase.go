package hot

import (
	"bytes"
	"context"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Erase writes an erasure's log entry, and replaces each value that etcd has of its key's
// attempts by what is left of it. The entry goes to the archive after all that came before it,
// and has that erased there too.
//
// Each transaction has the entry. A value that was erased without it would hide the archive's
// copy from a second call.
func (r *Records) Erase(ctx context.Context, erasure *state.Entry) error {
	entryKey := r.keys.logKey(erasure)
	entry := txn.Put(entryKey, codec.EncodeEntry(erasure))
	ops := []txn.Op{entry}
	for _, prefix := range []string{r.keys.done, r.keys.log} {
		for kv, err := range r.pages(ctx, recordKey(prefix, erasure.Attempt.ID)) {
			if err == nil && len(ops) == MaxOps {
				_, err = r.txn(ctx, nil, ops...)
				ops = []txn.Op{entry}
			}
			if err == nil && string(kv.Key) != entryKey {
				ops, err = r.appendErasure(ops, erasure.Attempt.Attempt(), kv)
			}
			if err != nil {
				return err
			}
		}
	}
	_, err := r.txn(ctx, nil, ops...)
	return err
}

// appendErasure adds the operation that erases one value, if that needs any. It compares only
// that the key still exists, since nothing else changes a finished record or the log entry of an
// attempt that is over. If it has been evicted, the archive has it.
func (r *Records) appendErasure(ops []txn.Op, upTo state.Attempt, kv *mvccpb.KeyValue) ([]txn.Op, error) {
	var about *state.Record
	var left []byte
	if hasPrefix(kv.Key, r.keys.log) {
		e, err := codec.DecodeEntry(upTo.ID, kv.Value)
		if err != nil {
			return nil, err
		}
		about, left = &e.Attempt, codec.EncodeEntry(e.Erased())
	} else {
		found, err := r.decodeSound(upTo.ID, kv)
		if err != nil {
			return nil, err
		}
		about, left = found, codec.EncodeRecord(found.Erased())
	}
	if bytes.Equal(left, kv.Value) || about.Fence > int64(upTo.Fence) {
		return ops, nil
	}
	key := string(kv.Key)
	then := []txn.Op{txn.Put(key, left)}
	for _, indexed := range r.keys.labelKeys(upTo.ID, about.Labels) {
		then = append(then, txn.Delete(indexed))
	}
	return append(ops, txn.If([]txn.Cmp{txn.CreatedAt(key, kv.CreateRevision)}, then, nil)), nil
}

func isErasure(key string) bool { return strings.HasSuffix(key, "/"+string(record.LogErased)) }

// IsErasure reports whether k is an erasure's log entry.
func (k Key) IsErasure() bool { return isErasure(k.name) }

// LastErasure returns the position of the latest erasure whose entry etcd still has, or 0.
func (s Scans) LastErasure(ctx context.Context, settings *state.Settings) (last state.Position, _ error) {
	for kv, err := range s.scan(ctx, s.keys.log, clientv3.WithKeysOnly()) {
		if err != nil {
			return 0, err
		}
		if isErasure(string(kv.Key)) {
			last = max(last, positionOf(settings, kv.ModRevision))
		}
	}
	return last, nil
}
