package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// callTimeout bounds one call to etcd. A proposal sent to a dead leader is lost
// in silence, so only a short deadline and another try get past it.
const callTimeout = 1500 * time.Millisecond

// maxTxnOps leaves room for nesting within the 128 operations that etcd allows.
const maxTxnOps = 100

// call is the context for one call that needs a quorum.
func call(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
}

func (s *Store) txn(ctx context.Context, ifs []clientv3.Cmp, then ...clientv3.Op) (*clientv3.TxnResponse, error) {
	ctx, cancel := call(ctx, callTimeout)
	defer cancel()
	resp, err := s.client.Txn(ctx).If(ifs...).Then(then...).Commit()
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	return resp, nil
}

// first is the key that a Get in a transaction found, or nil.
func first(resp *pb.ResponseOp) *mvccpb.KeyValue {
	if kvs := resp.GetResponseRange().GetKvs(); len(kvs) > 0 {
		return kvs[0]
	}
	return nil
}

// guard is what must hold for a claim to mean anything. The zero guard is none.
type guard struct {
	// The owner key is as it was, so a claim whose reply was lost can be cut off.
	ownerKey      string
	ownerRevision int64
	// The store is the one, and has the settings, that this process has checked.
	metaRevision int64
	// The archive that was consulted had all that etcd has let go, and nothing
	// that this etcd never knew: horizon <= copiedThrough <= copying.
	copiedThrough int64
}

// write is one record's transaction, on its way into a batch.
type write struct {
	op     clientv3.Op
	guard  guard
	doubts bool
}

// written is the answer to a write.
type written struct {
	revision int64
	// refused means that the guard failed. Then resp has what Store.guardReads
	// read, followed by the owner key.
	refused bool
	resp    *pb.TxnResponse
}

// sendWrites is the group commit: each write is a nested transaction. Claims with
// equal guards are nested once more, so that a guard is compared once a batch.
func (s *Store) sendWrites(ctx context.Context, writes []*write) ([]written, error) {
	type place struct{ group, index int }
	guards, counts := []guard{{}}, []int{0}
	places, doubts := make([]place, len(writes)), false
	for i, w := range writes {
		g := slices.Index(guards, w.guard)
		if g < 0 {
			g, guards, counts = len(guards), append(guards, w.guard), append(counts, 0)
		}
		places[i], doubts = place{g, counts[g]}, doubts || w.doubts
		counts[g]++
	}
	groups := make([][]clientv3.Op, len(guards))
	for g, count := range counts {
		groups[g] = make([]clientv3.Op, count, count+len(guards))
	}
	for i, at := range places {
		groups[at.group][at.index] = writes[i].op
	}
	ops, plain := groups[0], len(groups[0])
	for i, g := range guards[1:] {
		ops = append(ops, clientv3.OpTxn([]clientv3.Cmp{
			unchanged(g.ownerKey, g.ownerRevision),
			unchanged(s.keys.meta, g.metaRevision),
			atMost(s.keys.horizon, g.copiedThrough),
			atLeast(s.keys.copying, g.copiedThrough),
		}, groups[i+1], append(s.guardReads(), clientv3.OpGet(g.ownerKey))))
	}
	if doubts {
		ops = append(ops, clientv3.OpPut(s.keys.doubts, ""))
	}
	resp, err := s.txn(ctx, nil, ops...)
	if err != nil {
		return nil, err
	}
	out := make([]written, len(writes))
	for i, at := range places {
		out[i].revision = resp.Header.Revision
		if at.group == 0 {
			out[i].resp = resp.Responses[at.index].GetResponseTxn()
		} else if group := resp.Responses[plain+at.group-1].GetResponseTxn(); group.Succeeded {
			out[i].resp = group.Responses[at.index].GetResponseTxn()
		} else {
			out[i].resp, out[i].refused = group, true
		}
	}
	return out, nil
}

// commit sends c, to land only if open/<id> is at the given mod revision. That
// one comparison is what keeps a delayed write off the next attempt. Revision 0
// claims a free key. It reads nothing on failure, which is rare enough to cost a
// call of its own and not bytes in every Raft entry.
func (s *Store) commit(ctx context.Context, id ID, revision int64, c change, g guard) (written, error) {
	open, done := recordKey(s.keys.open, id), recordKey(s.keys.done, id)
	ifs := append(make([]clientv3.Cmp, 0, 2), unchanged(open, revision))
	if revision == 0 {
		ifs = append(ifs, unchanged(done, 0))
	}
	then, size := make([]clientv3.Op, 0, 2), 4*len(open)
	put := func(key string, value []byte) {
		op := clientv3.OpPut(key, "")
		op.WithValueBytes(value)
		then, size = append(then, op), size+len(value)
	}
	switch {
	case c.next == nil:
		then = append(then, clientv3.OpDelete(open))
	case c.next.Finished():
		then = append(then, clientv3.OpDelete(open))
		put(done, encodeRecord(c.next))
	default:
		put(open, encodeRecord(c.next))
	}
	if c.log != nil {
		put(s.keys.logKey(c.log), encodeLog(c.log))
	}
	s.bytesWritten.Add(int64(size))
	return s.writes.do(ctx, id, size, &write{
		op:     clientv3.OpTxn(ifs, then, nil),
		guard:  g,
		doubts: c.next != nil && c.next.State == InDoubt && !c.next.Finished(),
	})
}

// apply commits a transition of r. It returns the record as it now is, nil if
// etcd has none, and whether that is this transition's doing.
func (s *Store) apply(ctx context.Context, r *Record, c change) (now *Record, applied bool, err error) {
	w, err := s.commit(ctx, r.ID, r.revision, c, guard{})
	if err != nil {
		return nil, false, err
	}
	if !w.resp.Succeeded {
		now, err = s.read(ctx, r.ID)
		return now, false, err
	}
	if c.next == nil {
		return nil, true, nil
	}
	next := *c.next // c.next is not ours to change once it has been sent
	next.revision = w.revision
	return &next, true, nil
}

// addLog writes a log entry by itself, and reports whether it is new.
func (s *Store) addLog(ctx context.Context, e *LogEntry) (bool, error) {
	key := s.keys.logKey(e)
	resp, err := s.txn(ctx, []clientv3.Cmp{unchanged(key, 0)}, clientv3.OpPut(key, string(encodeLog(e))))
	return err == nil && resp.Succeeded, err
}

func (s *Store) decode(id ID, kv *mvccpb.KeyValue) (*Record, error) {
	r, err := decodeRecord(id, kv.Value)
	if err != nil {
		return nil, err
	}
	r.revision = kv.ModRevision
	if r.Fence == 0 {
		// A claim can't know its own revision. Every later write records it.
		r.Fence = r.base + kv.ModRevision
	}
	r.openResponse(s.cfg.Keys)
	return r, nil
}

// sendReads answers with plain Gets, which skip Raft and work when etcd is full.
func (s *Store) sendReads(ctx context.Context, ids []ID) ([][]*pb.ResponseOp, error) {
	ops := make([]clientv3.Op, 0, 2*len(ids))
	for _, id := range ids {
		ops = append(ops, clientv3.OpGet(recordKey(s.keys.open, id)), clientv3.OpGet(recordKey(s.keys.done, id)))
	}
	resp, err := s.txn(ctx, nil, ops...)
	if err != nil {
		return nil, err
	}
	return slices.Collect(slices.Chunk(resp.Responses, 2)), nil
}

// read returns what etcd has for id now, or nil.
func (s *Store) read(ctx context.Context, id ID) (*Record, error) {
	gets, err := s.reads.do(ctx, id, 0, id)
	if err != nil {
		return nil, err
	}
	if kv := cmp.Or(first(gets[1]), first(gets[0])); kv != nil {
		return s.decode(id, kv)
	}
	return nil, nil
}

// readLocal asks one member for a finished record, with no quorum. A stale
// member can only miss one, since finished records never change.
func (s *Store) readLocal(ctx context.Context, id ID) (*Record, error) {
	resp, err := s.client.Get(ctx, recordKey(s.keys.done, id), clientv3.WithSerializable())
	if err != nil || len(resp.Kvs) == 0 {
		return nil, err
	}
	return s.decode(id, resp.Kvs[0])
}
