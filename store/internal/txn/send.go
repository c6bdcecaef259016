package txn

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// direct is a client's KV that also takes transactions as they are.
type direct struct {
	clientv3.KV
	remote pb.KVClient
}

// Direct returns a KV for client. Send passes its requests straight to remote, without the
// client's call options.
func Direct(remote pb.KVClient, client *clientv3.Client) clientv3.KV {
	return direct{clientv3.NewKVFromKVClient(remote, client), remote}
}

// Send commits a transaction. Any KV but a Direct one gets it in the client's own types, since
// it may be a wrapper that changes the keys.
func Send(ctx context.Context, kv clientv3.KV, ifs []Cmp, then []Op) (*clientv3.TxnResponse, error) {
	if d, ok := kv.(direct); ok {
		resp, err := d.remote.Txn(ctx, &pb.TxnRequest{Compare: ifs, Success: then})
		return (*clientv3.TxnResponse)(resp), clientv3.ContextError(ctx, err)
	}
	return kv.Txn(ctx).If(each(ifs, clientCmp)...).Then(each(then, clientOp)...).Commit()
}

func each[From, To any](values []From, convert func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}

// clientCmp spares the deep copy of clientv3.FromCompare.
func clientCmp(from Cmp) (c clientv3.Cmp) {
	to := c.GetCompare()
	to.Key, to.RangeEnd, to.Result, to.Target, to.TargetUnion = from.Key, from.RangeEnd, from.Result, from.Target, from.TargetUnion
	return c
}

// clientOp carries over each field that this package sets.
func clientOp(from Op) (op clientv3.Op) {
	switch request := from.Request.(type) {
	case *pb.RequestOp_RequestRange:
		r := request.RequestRange
		op = clientv3.OpGet(string(r.Key))
		op.WithRangeBytes(r.RangeEnd)
		clientv3.WithLimit(r.Limit)(&op)
		if r.Serializable {
			clientv3.WithSerializable()(&op)
		}
		if r.KeysOnly {
			clientv3.WithKeysOnly()(&op)
		}
	case *pb.RequestOp_RequestPut:
		r := request.RequestPut
		op = clientv3.OpPut(string(r.Key), "")
		op.WithValueBytes(r.Value)
		clientv3.WithLease(clientv3.LeaseID(r.Lease))(&op)
		if r.IgnoreValue {
			clientv3.WithIgnoreValue()(&op)
		}
	case *pb.RequestOp_RequestDeleteRange:
		op = clientv3.OpDelete(string(request.RequestDeleteRange.Key))
		op.WithRangeBytes(request.RequestDeleteRange.RangeEnd)
	case *pb.RequestOp_RequestTxn:
		r := request.RequestTxn
		op = clientv3.OpTxn(each(r.Compare, clientCmp), each(r.Success, clientOp), each(r.Failure, clientOp))
	}
	return op
}
