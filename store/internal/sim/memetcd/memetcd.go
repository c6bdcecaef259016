// Package memetcd is etcd's data model in memory: revisions, transactions and leases, as
// far as the store uses them. It has no clock, no network and no locks. Its test holds it
// to a real etcd.
package memetcd

import (
	"bytes"
	"cmp"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// Store is one cluster. The values that it returns are shared and must not be changed.
type Store struct {
	// History has every change so far, in order.
	History []*mvccpb.Event

	revision int64
	kvs      []*mvccpb.KeyValue // They are sorted by key.
	leases   map[int64]bool
}

// New returns an empty store.
func New() *Store { return &Store{revision: 1, leases: map[int64]bool{}} }

// Revision is that of the latest change.
func (s *Store) Revision() int64 { return s.revision }

// Grant creates a lease, which lives until Revoke.
func (s *Store) Grant(id int64) { s.leases[id] = true }

// Alive reports whether a lease exists.
func (s *Store) Alive(id int64) bool { return s.leases[id] }

// Revoke ends a lease, and deletes its keys in one revision.
func (s *Store) Revoke(id int64) error {
	if !s.leases[id] {
		return rpctypes.ErrGRPCLeaseNotFound
	}
	delete(s.leases, id)
	s.commit(func() {
		for _, kv := range slices.Clone(s.kvs) {
			if kv.Lease == id {
				s.delete(kv.Key, nil)
			}
		}
	})
	return nil
}

// Txn applies a transaction. As in etcd, even nested comparisons see the state from before it.
func (s *Store) Txn(req *pb.TxnRequest) (*pb.TxnResponse, error) {
	var steps []func()
	resp, err := s.plan(req, &steps)
	if err != nil {
		return nil, err
	}
	s.commit(func() {
		for _, step := range steps {
			step()
		}
	})
	resp.Header = &pb.ResponseHeader{Revision: s.revision}
	return resp, nil
}

// commit uses up a revision only if something changes.
func (s *Store) commit(change func()) {
	before := len(s.History)
	if change(); len(s.History) > before {
		s.revision++
	}
}

// plan chooses the branches, and adds the steps that will fill the response in.
func (s *Store) plan(req *pb.TxnRequest, steps *[]func()) (*pb.TxnResponse, error) {
	resp, ops := &pb.TxnResponse{Succeeded: !slices.ContainsFunc(req.Compare, s.fails)}, req.Failure
	if resp.Succeeded {
		ops = req.Success
	}
	for _, op := range ops {
		out := &pb.ResponseOp{}
		resp.Responses = append(resp.Responses, out)
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestTxn:
			nested, err := s.plan(op.RequestTxn, steps)
			if err != nil {
				return nil, err
			}
			out.Response = &pb.ResponseOp_ResponseTxn{ResponseTxn: nested}
		case *pb.RequestOp_RequestRange:
			*steps = append(*steps, func() { out.Response = &pb.ResponseOp_ResponseRange{ResponseRange: s.Range(op.RequestRange)} })
		case *pb.RequestOp_RequestDeleteRange:
			*steps = append(*steps, func() {
				deleted := s.delete(op.RequestDeleteRange.Key, op.RequestDeleteRange.RangeEnd)
				out.Response = &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: &pb.DeleteRangeResponse{Deleted: deleted}}
			})
		case *pb.RequestOp_RequestPut:
			put := op.RequestPut
			if _, exists := s.find(put.Key); put.IgnoreValue && !exists {
				return nil, rpctypes.ErrGRPCKeyNotFound
			}
			if put.Lease != 0 && !s.leases[put.Lease] {
				return nil, rpctypes.ErrGRPCLeaseNotFound
			}
			out.Response = &pb.ResponseOp_ResponsePut{ResponsePut: &pb.PutResponse{}}
			*steps = append(*steps, func() { s.put(put) })
		}
	}
	return resp, nil
}

// fails reports whether a comparison does for any key in its range. An empty range is compared
// like one key that is absent.
func (s *Store) fails(c *pb.Compare) bool {
	from, to := s.span(c.Key, c.RangeEnd)
	if from == to {
		return failsFor(c, nil)
	}
	return slices.ContainsFunc(s.kvs[from:to], func(kv *mvccpb.KeyValue) bool { return failsFor(c, kv) })
}

func failsFor(c *pb.Compare, kv *mvccpb.KeyValue) bool {
	var order int
	switch c.Target {
	case pb.Compare_VALUE:
		if kv == nil {
			return true
		}
		order = bytes.Compare(kv.Value, c.GetValue())
	case pb.Compare_MOD:
		order = cmp.Compare(kv.GetModRevision(), c.GetModRevision())
	case pb.Compare_CREATE:
		order = cmp.Compare(kv.GetCreateRevision(), c.GetCreateRevision())
	case pb.Compare_VERSION:
		order = cmp.Compare(kv.GetVersion(), c.GetVersion())
	case pb.Compare_LEASE:
		order = cmp.Compare(kv.GetLease(), c.GetLease())
	}
	switch c.Result {
	case pb.Compare_EQUAL:
		return order != 0
	case pb.Compare_NOT_EQUAL:
		return order == 0
	case pb.Compare_LESS:
		return order >= 0
	default:
		return order <= 0
	}
}

// Range reads the current revision, in the order of the keys.
func (s *Store) Range(req *pb.RangeRequest) *pb.RangeResponse {
	if req.Revision != 0 || req.SortOrder != pb.RangeRequest_NONE || req.MaxModRevision|req.MinCreateRevision|req.MaxCreateRevision != 0 {
		panic("memetcd: this kind of read is not modelled")
	}
	from, to := s.span(req.Key, req.RangeEnd)
	resp := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: s.revision}, Count: int64(to - from)}
	for _, kv := range s.kvs[from:to] {
		if req.CountOnly || kv.ModRevision < req.MinModRevision {
			continue
		}
		if resp.More = req.Limit > 0 && int64(len(resp.Kvs)) == req.Limit; resp.More {
			break
		}
		if req.KeysOnly {
			kv = &mvccpb.KeyValue{Key: kv.Key, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Version: kv.Version}
		}
		resp.Kvs = append(resp.Kvs, kv)
	}
	return resp
}

func (s *Store) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(s.kvs, key, func(kv *mvccpb.KeyValue, key []byte) int { return bytes.Compare(kv.Key, key) })
}

// span is the part of kvs from key up to end, or with no end, that key alone.
func (s *Store) span(key, end []byte) (from, to int) {
	from, exists := s.find(key)
	switch {
	case len(end) > 0:
		to, _ = s.find(end)
	case exists:
		to = from + 1
	}
	return from, max(from, to)
}

func (s *Store) put(req *pb.PutRequest) {
	kv := &mvccpb.KeyValue{Key: req.Key, Value: req.Value, Lease: req.Lease, CreateRevision: s.revision + 1, ModRevision: s.revision + 1, Version: 1}
	event := &mvccpb.Event{Type: mvccpb.Event_PUT, Kv: kv}
	if i, exists := s.find(req.Key); exists {
		old := s.kvs[i]
		kv.CreateRevision, kv.Version, event.PrevKv, s.kvs[i] = old.CreateRevision, old.Version+1, old, kv
		if req.IgnoreValue {
			kv.Value = old.Value
		}
	} else {
		s.kvs = slices.Insert(s.kvs, i, kv)
	}
	s.History = append(s.History, event)
}

func (s *Store) delete(key, end []byte) int64 {
	from, to := s.span(key, end)
	for _, old := range s.kvs[from:to] {
		s.History = append(s.History, &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: old.Key, ModRevision: s.revision + 1}, PrevKv: old})
	}
	s.kvs = slices.Delete(s.kvs, from, to)
	return int64(to - from)
}
