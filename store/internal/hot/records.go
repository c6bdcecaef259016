package hot

import (
	"context"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/idem/idem/store/internal/batch"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Records reads and writes single records. Concurrent calls share a transaction.
type Records struct {
	*conn
	writes batch.Batcher[*write, written]
	reads  batch.Batcher[[]state.Span, gotten]
	// localReads are most in demand when etcd is slow, so they least of all may take a call each.
	localReads batch.Batcher[record.ID, *pb.ResponseOp]

	bytesWritten atomic.Int64
	lastFinish   atomic.Int64 // It is a revision.
}

func newRecords(c *conn) *Records {
	r := &Records{conn: c}
	r.writes.Send, r.writes.Clash = c.commit, clash
	r.reads.Send, r.localReads.Send = c.sendReads, c.sendLocalReads
	return r
}

// Write sends a transaction. It reads no record if the comparison fails, which is rare
// enough to cost a call of its own and not bytes in every Raft entry.
func (r *Records) Write(ctx context.Context, t state.Transaction) (state.Reply, error) {
	w, size := r.prepare(&t)
	r.bytesWritten.Add(int64(size))
	out, err := r.writes.Do(ctx, t.ID, size, w)
	switch {
	case err != nil:
		return state.Reply{}, err
	case out.refused:
		marks, err := decodeMarks(out.resp.Responses, out.revision)
		if err != nil {
			return state.Reply{}, state.Mark(err, state.ErrNotSent)
		}
		owner := state.Version(first(out.resp.Responses[3]).GetModRevision())
		return state.Reply{Refusal: &state.Refusal{Marks: marks, Owner: owner}}, nil
	case !out.resp.Succeeded || t.Change.Next == nil:
		return state.Reply{Landed: out.resp.Succeeded}, nil
	case t.Change.Flow != nil && t.Change.Flow.StepOnly:
		return state.Reply{Landed: true, Record: t.Change.Next, At: state.Version(out.revision)}, nil
	}
	next := *t.Change.Next
	next.Input = nil
	stamp(&next, out.revision, next.IsDeadLetter())
	if next.Finished() {
		r.lastFinish.Store(out.revision)
	}
	return state.Reply{Landed: true, Record: &next, At: state.Version(out.revision)}, nil
}

// Apply makes a change to the open record that it was decided on. It returns the key's
// record as it now is, nil if etcd has none, and whether that is this change's doing.
func (r *Records) Apply(ctx context.Context, open *state.Record, c state.Change) (now *state.Record, applied bool, err error) {
	reply, err := r.Write(ctx, state.Over(open, c))
	if err != nil || reply.Landed {
		return reply.Record, reply.Landed, err
	}
	now, err = r.Read(ctx, open.ID)
	return now, false, err
}

// AddLog writes a log entry by itself, and reports whether it is new.
func (r *Records) AddLog(ctx context.Context, e *state.Entry) (bool, error) {
	key := r.keys.logKey(e)
	event := state.EventOfNote(e)
	resp, err := r.txn(ctx, []txn.Cmp{unchanged(key, state.Absent)}, append(r.eventOps(&event), txn.Put(key, codec.EncodeEntry(e)))...)
	return err == nil && resp.Succeeded, err
}

// Read returns what etcd has for id now, or nil.
func (r *Records) Read(ctx context.Context, id record.ID) (*state.Record, error) {
	found, _, err := r.ReadSpans(ctx, []state.Span{{ID: id}})
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// ReadSpans returns the records in the spans, and the version as of which it read them. Of
// a span that has more than state.MaxKin, it returns at least that many.
func (r *Records) ReadSpans(ctx context.Context, spans []state.Span) (found []*state.Record, at state.Version, err error) {
	spans = widest(spans)
	// A call's size is its share of the operations that one transaction may have.
	got, err := r.reads.Do(ctx, spans[0].ID, getsPerSpan*len(spans)*(batch.MaxBytes/MaxOps), spans)
	if err != nil {
		return nil, 0, err
	}
	for _, get := range got.gets {
		for _, kv := range get.GetResponseRange().GetKvs() {
			id, err := r.keys.idOf(kv.Key)
			if err != nil {
				return nil, 0, err
			}
			next, err := r.decodeSound(id, kv)
			if err != nil {
				return nil, 0, err
			}
			found = append(found, next)
		}
	}
	return found, state.Version(got.revision), nil
}

// getsPerSpan is one for each prefix that a record may be under.
const getsPerSpan = 3

// gotten is one call's share of a batch of reads.
type gotten struct {
	gets     []*pb.ResponseOp
	revision int64
}

// sendReads uses plain Gets, which skip Raft and work when etcd is full. A finished record
// comes before an open one, which an old snapshot can bring back beside it.
func (c *conn) sendReads(ctx context.Context, calls [][]state.Span) ([]gotten, error) {
	ops := make([]txn.Op, 0, getsPerSpan*len(calls))
	for _, spans := range calls {
		for _, span := range spans {
			ops = append(ops, getSpan(c.keys.done, span), getSpan(c.keys.open, span), getSpan(c.keys.letters, span))
		}
	}
	resp, err := c.txn(ctx, nil, ops...)
	if err != nil {
		return nil, err
	}
	out, gets := make([]gotten, len(calls)), resp.Responses
	for i, spans := range calls {
		out[i], gets = gotten{gets[:getsPerSpan*len(spans)], resp.Header.Revision}, gets[getsPerSpan*len(spans):]
	}
	return out, nil
}

// BytesWritten is roughly how much this process has added to etcd.
func (r *Records) BytesWritten() int64 { return r.bytesWritten.Load() }

// LastFinish is the position of the latest record that this process finished, or 0.
func (r *Records) LastFinish(s *state.Settings) state.Position {
	if revision := r.lastFinish.Load(); revision != 0 {
		return positionOf(s, revision)
	}
	return 0
}
