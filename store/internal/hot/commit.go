package hot

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// write is one key's transaction, on its way into a batch.
type write struct {
	op    txn.Op
	guard state.Guard
	id    record.ID
	// clear is state.Transaction.Clear.
	clear []state.Span
	// suspends tells that it leaves a flow for a resumer.
	suspends bool
}

// clash reports whether one write changes what the other compares. etcd evaluates all of
// a transaction's comparisons before any of its writes, so in one batch both would land.
func clash(a, b *write) bool { return a.compares(b.id) || b.compares(a.id) }

func (w *write) compares(id record.ID) bool {
	return slices.ContainsFunc(w.clear, func(span state.Span) bool { return span.Covers(id) })
}

// written is the answer to a write.
type written struct {
	revision int64
	// refused means that the guard failed. Then resp has what markReads read, followed
	// by the owner key.
	refused bool
	resp    *pb.TxnResponse
}

// prepare builds a transaction's operations, and returns roughly how many bytes they
// take. If it is a claim, its record is replaced by one that has the store's base.
func (c *conn) prepare(t *state.Transaction) (w *write, size int) {
	l := &c.keys
	place, revision := l.placeOf(t.Expect)
	from := recordKey(place, t.ID)
	ifs := make([]txn.Cmp, 0, getsPerSpan)
	switch {
	case t.Clear != nil:
		for _, span := range widest(t.Clear) {
			ifs = append(ifs, clearSince(l.open, span, t.Since), clearSince(l.done, span, t.Since), clearSince(l.letters, span, t.Since))
		}
	case t.Expect == state.Absent:
		ifs = append(ifs, unchanged(from, state.Absent), unchanged(recordKey(l.done, t.ID), state.Absent), unchanged(recordKey(l.letters, t.ID), state.Absent))
	default:
		ifs = append(ifs, unchanged(from, revision))
	}
	next := t.Change.Next
	if next != nil && next.Fence == 0 {
		claim := *next
		claim.Base, next, t.Change.Next = max(t.Guard.Settings.Base, t.Guard.Settings.FenceBase), &claim, &claim
	}
	then := make([]txn.Op, 0, 2)
	add := func(key string, value []byte) { then = append(then, txn.Put(key, value)) }
	stepOnly := t.Change.Flow != nil && t.Change.Flow.StepOnly
	if !stepOnly {
		to := l.keyOf(next)
		if to != from {
			then = append(then, txn.Delete(from))
		}
		if next != nil {
			// A running record names its owner's lease but is not on it. If it were, the lease's
			// end would erase the only sign that a charge may have happened.
			add(to, codec.EncodeRecord(next))
		}
	}
	if t.Change.Log != nil {
		add(l.logKey(t.Change.Log), codec.EncodeEntry(t.Change.Log))
	}
	then = append(then, c.labelOps(t.ID, t.Change)...)
	if event, ok := state.EventOf(t.Change); ok {
		then = append(then, c.eventOps(&event)...)
	}
	flowIfs, flowThen := c.flowOps(t)
	then = append(then, flowThen...)
	w = &write{op: txn.If(append(ifs, flowIfs...), then, nil), guard: t.Guard, id: t.ID, clear: t.Clear}
	w.suspends = next != nil && !stepOnly && next.Suspended()
	return w, (1+len(ifs)+len(flowIfs))*len(from) + txn.Size(then)
}

// keyOf is where a record is written. It is empty for nil.
func (l *layout) keyOf(r *state.Record) string {
	switch {
	case r == nil:
		return ""
	case r.Finished():
		return recordKey(l.done, r.ID)
	case r.IsDeadLetter():
		return recordKey(l.letters, r.ID)
	}
	return recordKey(l.open, r.ID)
}

// guarded nests claims under their guard.
func (l *layout) guarded(g state.Guard, claims []txn.Op) txn.Op {
	owner := lease.Key(l.owners, clientv3.LeaseID(g.Owner.Lease))
	return txn.If([]txn.Cmp{
		unchanged(owner, g.Owner.Version),
		unchanged(l.meta, g.Settings.Version),
		atMost(l.horizon, g.Through),
		atLeast(l.copying, g.Through),
	}, claims, append(l.markReads(), txn.Get(owner)))
}

// commit is the group commit: each write is a nested transaction. Claims with equal
// guards are nested once more, so that a guard is compared once a batch. Group 0 has the
// writes with no guard.
func (c *conn) commit(ctx context.Context, writes []*write) ([]written, error) {
	type place struct{ group, index int }
	guards, counts := []state.Guard{{}}, []int{0}
	places := make([]place, len(writes))
	for i, w := range writes {
		g := slices.Index(guards, w.guard)
		if g < 0 {
			g, guards, counts = len(guards), append(guards, w.guard), append(counts, 0)
		}
		places[i] = place{g, counts[g]}
		counts[g]++
	}
	groups := make([][]txn.Op, len(guards))
	for g, count := range counts {
		groups[g] = make([]txn.Op, count, count+len(guards))
	}
	for i, at := range places {
		groups[at.group][at.index] = writes[i].op
	}
	ops, plain := groups[0], len(groups[0])
	for i, g := range guards[1:] {
		ops = append(ops, c.keys.guarded(g, groups[i+1]))
	}
	if slices.ContainsFunc(writes, func(w *write) bool { return w.suspends }) {
		ops = append(ops, txn.Put(c.keys.suspended, nil))
	}
	resp, err := c.txn(ctx, nil, ops...)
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
