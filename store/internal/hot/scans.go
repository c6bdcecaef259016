package hot

import (
	"context"
	"encoding/hex"
	"errors"
	"iter"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Scans streams many records, in the order of their ids. An error ends a stream. A prefix
// is the leading bytes of an id, and may be empty.
type Scans struct{ *conn }

// Open streams PROCESSING records and dead letters.
func (s Scans) Open(ctx context.Context, prefix []byte) iter.Seq2[*state.Record, error] {
	return decoded(s.conn, s.unfinished(ctx, hex.EncodeToString(prefix)), s.decode)
}

// Running streams the PROCESSING records, and any dead letters that format 1 left among them.
func (s Scans) Running(ctx context.Context) iter.Seq2[*state.Record, error] {
	return decoded(s.conn, s.pages(ctx, s.keys.open), s.decode)
}

// Letters streams the dead letters that Running does not.
func (s Scans) Letters(ctx context.Context) iter.Seq2[*state.Record, error] {
	return decoded(s.conn, s.scan(ctx, s.keys.letters), s.decode)
}

// Finished streams the finished records with a prefix that few have.
func (s Scans) Finished(ctx context.Context, prefix []byte) iter.Seq2[*state.Record, error] {
	return decoded(s.conn, s.pages(ctx, s.keys.done+hex.EncodeToString(prefix)), s.decode)
}

// FinishedAfter streams the records that finished after a position.
func (s Scans) FinishedAfter(ctx context.Context, settings *state.Settings, p state.Position) iter.Seq2[*state.Record, error] {
	return decoded(s.conn, s.valuesAfter(ctx, s.scan(ctx, s.keys.done, clientv3.WithKeysOnly()), revisionOf(settings, p)), s.decode)
}

// FirstAfter returns the first record to finish after a position, out of a fair sample of
// bounded size, or nil. It reads no other value. total is from CountFinished.
func (s Scans) FirstAfter(ctx context.Context, settings *state.Settings, p state.Position, total int64) (*state.Record, error) {
	// Ids are hashes, so those with a given prefix are as good as any.
	sample := s.keys.done
	for ; total > sliceSize; total /= int64(len(hexDigits)) {
		sample += "0"
	}
	var oldest *mvccpb.KeyValue
	for kv, err := range s.pages(ctx, sample, clientv3.WithKeysOnly()) {
		if err != nil {
			return nil, err
		}
		if kv.ModRevision > revisionOf(settings, p) && (oldest == nil || kv.ModRevision < oldest.ModRevision) {
			oldest = kv
		}
	}
	if oldest != nil {
		for found, err := range decoded(s.conn, s.pages(ctx, string(oldest.Key)), s.decode) {
			return found, err
		}
	}
	return nil, nil
}

// valuesAfter reads those of the keys that were written after a revision. etcd has a filter
// for that, but with it loads every value of a range, whatever the limit.
func (c *conn) valuesAfter(ctx context.Context, keys iter.Seq2[*mvccpb.KeyValue, error], revision int64) iter.Seq2[*mvccpb.KeyValue, error] {
	const perRead = 16 // Each may have 1 MiB.
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		var gets []txn.Op
		flush := func() bool {
			resp, err := c.txn(ctx, nil, gets...)
			if gets = nil; err != nil {
				yield(nil, err)
				return false
			}
			return !slices.ContainsFunc(resp.Responses, func(get *pb.ResponseOp) bool { return first(get) != nil && !yield(first(get), nil) })
		}
		for kv, err := range keys {
			if err != nil {
				yield(nil, err)
				return
			}
			if kv.ModRevision <= revision {
				continue
			}
			if gets = append(gets, txn.Get(string(kv.Key))); len(gets) == perRead && !flush() {
				return
			}
		}
		if len(gets) > 0 {
			flush()
		}
	}
}

// CountRunning counts what Running streams.
func (s Scans) CountRunning(ctx context.Context) (int64, error) { return s.count(ctx, s.keys.open) }

// CountLetters counts what Letters streams. etcd walks all their keys for that.
func (s Scans) CountLetters(ctx context.Context) (int64, error) { return s.count(ctx, s.keys.letters) }

// CountFinished counts the finished records.
func (s Scans) CountFinished(ctx context.Context) (int64, error) { return s.count(ctx, s.keys.done) }

// Entries streams log entries.
func (s Scans) Entries(ctx context.Context, prefix []byte) iter.Seq2[*state.Entry, error] {
	return decoded(s.conn, s.pages(ctx, s.keys.log+hex.EncodeToString(prefix)), func(id record.ID, kv *mvccpb.KeyValue) (*state.Entry, error) {
		e, err := codec.DecodeEntry(id, kv.Value)
		if errors.Is(err, record.ErrDamaged) {
			e, err = codec.SalvageEntry(id, kv.Value), nil
		}
		s.responses.Open(&e.Attempt)
		return &e, err
	})
}

// decoded reads each key of a record or a log entry with its id.
func decoded[T any](c *conn, kvs iter.Seq2[*mvccpb.KeyValue, error], decode func(record.ID, *mvccpb.KeyValue) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for kv, err := range kvs {
			var id record.ID
			var value T
			if err == nil {
				if id, err = c.keys.idOf(kv.Key); err != nil {
					continue // Dump.Inspect reports it.
				}
				value, err = decode(id, kv)
			}
			if !yield(value, err) || err != nil {
				return
			}
		}
	}
}
