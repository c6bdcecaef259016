// Package txn builds etcd's transactions in the types that go over the wire. Those of etcd's
// client are large, and it copies each comparison three times by reflection, which took a tenth
// of a fresh key's time.
package txn

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Cmp is a comparison, and Op an operation. Neither is changed once it has been made.
type (
	Cmp = *pb.Compare
	Op  = *pb.RequestOp
)

// ModifiedAt holds if key was last written at a revision, which is 0 for a key that is absent.
func ModifiedAt(key string, revision int64) Cmp {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}
}

// NotModifiedAfter holds if key is absent, or was last written at or before a revision.
func NotModifiedAfter(key string, revision int64) Cmp {
	c := ModifiedAt(key, revision+1)
	c.Result = pb.Compare_LESS
	return c
}

// NoneModifiedAfter holds if no key with a prefix was written after a revision.
func NoneModifiedAfter(prefix string, revision int64) Cmp {
	c := NotModifiedAfter(prefix, revision)
	c.RangeEnd = []byte(End(prefix))
	return c
}

// CreatedAt holds if key has existed since a revision.
func CreatedAt(key string, revision int64) Cmp {
	return &pb.Compare{Key: []byte(key), Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: revision}}
}

// Below holds if key exists and its value sorts before bound.
func Below(key, bound string) Cmp { return byValue(key, pb.Compare_LESS, bound) }

// Above holds if key exists and its value sorts after bound.
func Above(key, bound string) Cmp { return byValue(key, pb.Compare_GREATER, bound) }

func byValue(key string, result pb.Compare_CompareResult, bound string) Cmp {
	return &pb.Compare{Key: []byte(key), Result: result, Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(bound)}}
}

// End is the first key after all that have a prefix.
func End(prefix string) string { return clientv3.GetPrefixRangeEnd(prefix) }

// Get reads one key.
func Get(key string) Op { return get(&pb.RangeRequest{Key: []byte(key)}) }

// GetLocal reads one key as the member has it. A transaction of nothing else needs no quorum.
func GetLocal(key string) Op { return get(&pb.RangeRequest{Key: []byte(key), Serializable: true}) }

// GetRange reads up to limit keys from key to before end. A limit of 0 is none.
func GetRange(key, end string, limit int64) Op {
	return get(&pb.RangeRequest{Key: []byte(key), RangeEnd: []byte(end), Limit: limit})
}

// FirstKey reads the first key from key to before end, without its value.
func FirstKey(key, end string) Op {
	return get(&pb.RangeRequest{Key: []byte(key), RangeEnd: []byte(end), Limit: 1, KeysOnly: true})
}

func get(r *pb.RangeRequest) Op {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}}
}

// Put writes a key that is on no lease.
func Put(key string, value []byte) Op { return PutOn(0, key, value) }

// PutOn writes a key that ends with a lease.
func PutOn(lease clientv3.LeaseID, key string, value []byte) Op {
	return put(&pb.PutRequest{Key: []byte(key), Value: value, Lease: int64(lease)})
}

// PutAgain gives a key a new revision, and leaves its value.
func PutAgain(key string) Op { return put(&pb.PutRequest{Key: []byte(key), IgnoreValue: true}) }

func put(r *pb.PutRequest) Op {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: r}}
}

// Delete deletes one key.
func Delete(key string) Op { return DeleteRange(key, "") }

// DeleteRange deletes from key to before end.
func DeleteRange(key, end string) Op {
	r := &pb.DeleteRangeRequest{Key: []byte(key)}
	if end != "" {
		r.RangeEnd = []byte(end)
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r}}
}

// If is a nested transaction.
func If(ifs []Cmp, then, otherwise []Op) Op {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Compare: ifs, Success: then, Failure: otherwise}}}
}

// Size is how many bytes of keys and values the puts among ops write.
func Size(ops []Op) (size int) {
	for _, op := range ops {
		size += len(op.GetRequestPut().GetKey()) + len(op.GetRequestPut().GetValue())
	}
	return size
}
