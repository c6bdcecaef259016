package hot

import (
	"context"
	"iter"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Stored is one value in etcd, as a check sees it.
type Stored struct {
	codec.Value
	// Open tells that it is an unfinished record, or a flow's input or step.
	Open bool
	// Err is why it can't be read.
	Err error

	key     string
	version state.Version
}

// Inspect streams every value that belongs to a record, and checks each.
func (d Dump) Inspect(ctx context.Context) iter.Seq2[Stored, error] {
	return func(yield func(Stored, error) bool) {
		for _, prefix := range []string{d.keys.open, d.keys.letters, d.keys.steps, d.keys.done, d.keys.log} {
			for kv, err := range d.scan(ctx, prefix) {
				if err != nil {
					yield(Stored{}, err)
					return
				}
				if !yield(d.inspect(prefix, kv), nil) {
					return
				}
			}
		}
	}
}

func (d Dump) inspect(prefix string, kv *mvccpb.KeyValue) Stored {
	s := Stored{
		Value: codec.Value{IsLog: prefix == d.keys.log, Bytes: kv.Value}, Open: prefix != d.keys.done && prefix != d.keys.log,
		key: string(kv.Key), version: state.Version(kv.ModRevision),
	}
	switch s.ID, s.Err = d.keys.idOf(kv.Key); {
	case s.Err != nil:
	case prefix == d.keys.steps:
		s.Err = codec.CheckSum(s.ID, kv.Value)
	default:
		s.Err = s.Check()
	}
	return s
}

// Replace writes a sound value over a finished record or a log entry, and reports whether
// that was still as Inspect read it.
func (d Dump) Replace(ctx context.Context, old Stored, value []byte) (bool, error) {
	resp, err := d.txn(ctx, []txn.Cmp{unchanged(old.key, old.version)}, txn.Put(old.key, value))
	return err == nil && resp.Succeeded, err
}

// Holds reports whether a stored log entry is the one with this fence and kind.
func (d Dump) Holds(s Stored, fence int64, kind record.LogKind) bool {
	return s.key == d.entryKey(s.ID, fence, kind)
}

func (d Dump) entryKey(id record.ID, fence int64, kind record.LogKind) string {
	return d.keys.logKey(&state.Entry{Kind: kind, Attempt: state.Record{Record: record.Record{ID: id, Fence: fence}}})
}

// FinishedValue returns a finished record as it is stored, or nil.
func (d Dump) FinishedValue(ctx context.Context, id record.ID) ([]byte, error) {
	return d.value(ctx, recordKey(d.keys.done, id))
}

// EntryValue returns a log entry as it is stored, or nil.
func (d Dump) EntryValue(ctx context.Context, id record.ID, fence int64, kind record.LogKind) ([]byte, error) {
	return d.value(ctx, d.entryKey(id, fence, kind))
}

func (d Dump) value(ctx context.Context, key string) ([]byte, error) {
	resp, err := d.get(ctx, key)
	if err != nil || len(resp.Kvs) == 0 {
		return nil, err
	}
	return resp.Kvs[0].Value, nil
}
