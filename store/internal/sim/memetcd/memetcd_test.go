package memetcd_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/sim/memetcd"
	"github.com/idem/idem/store/storetest"
)

const (
	keyCount  = 6
	leaseSpan = 3
)

// generator makes random requests over a few keys and leases.
type generator struct {
	*rand.Rand
	revision int64
	// unwritten has the keys that this transaction may still write, since etcd allows each once.
	unwritten []int
}

func name(i int) []byte { return fmt.Append(nil, "k", i) }

func (g *generator) value() []byte { return fmt.Append(nil, g.IntN(3)) }

func (g *generator) recent() int64 { return max(0, g.revision-g.Int64N(6)) * g.Int64N(2) }

func (g *generator) compare() *pb.Compare {
	c := &pb.Compare{Key: name(g.IntN(keyCount)), Result: pb.Compare_CompareResult(g.IntN(4))}
	if g.IntN(4) == 0 {
		c.RangeEnd = name(1 + g.IntN(keyCount))
	}
	switch g.IntN(5) {
	case 0:
		c.Target, c.TargetUnion = pb.Compare_VALUE, &pb.Compare_Value{Value: g.value()}
	case 1:
		c.Target, c.TargetUnion = pb.Compare_MOD, &pb.Compare_ModRevision{ModRevision: g.recent()}
	case 2:
		c.Target, c.TargetUnion = pb.Compare_CREATE, &pb.Compare_CreateRevision{CreateRevision: g.recent()}
	case 3:
		c.Target, c.TargetUnion = pb.Compare_VERSION, &pb.Compare_Version{Version: g.Int64N(3)}
	default:
		c.Target, c.TargetUnion = pb.Compare_LEASE, &pb.Compare_Lease{Lease: g.Int64N(leaseSpan)}
	}
	return c
}

func (g *generator) op(depth int) *pb.RequestOp {
	kind := g.IntN(6)
	if kind == 0 && depth < 2 {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: g.txn(depth + 1)}}
	}
	if kind < 3 || len(g.unwritten) == 0 {
		read := &pb.RangeRequest{Key: name(g.IntN(keyCount)), Limit: g.Int64N(4), KeysOnly: g.IntN(4) == 0, CountOnly: g.IntN(6) == 0, MinModRevision: g.recent()}
		if g.IntN(2) == 0 {
			read.RangeEnd = name(1 + g.IntN(keyCount))
		}
		return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: read}}
	}
	key := name(g.unwritten[0])
	if g.unwritten = g.unwritten[1:]; kind == 3 {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key}}}
	}
	put := &pb.PutRequest{Key: key, IgnoreValue: g.IntN(8) == 0}
	if !put.IgnoreValue {
		put.Value, put.Lease = g.value(), g.Int64N(leaseSpan)
	}
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}

func (g *generator) txn(depth int) *pb.TxnRequest {
	req := &pb.TxnRequest{}
	for range g.IntN(3) {
		req.Compare = append(req.Compare, g.compare())
	}
	for range 1 + g.IntN(3) {
		req.Success, req.Failure = append(req.Success, g.op(depth)), append(req.Failure, g.op(depth))
	}
	return req
}

// The descriptions leave out the lease of a key that is read, which etcd's versions differ on
// for a read of keys only. The comparisons cover it.
func describeKey(kv *mvccpb.KeyValue) string {
	return fmt.Sprintf("%s=%s@%d/%d/%d ", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version)
}

func describe(resp *pb.TxnResponse) string {
	text := fmt.Sprint(resp.Succeeded)
	for _, op := range resp.Responses {
		switch op := op.Response.(type) {
		case *pb.ResponseOp_ResponseTxn:
			text += " (" + describe(op.ResponseTxn) + ")"
		case *pb.ResponseOp_ResponseDeleteRange:
			text += fmt.Sprint(" deleted ", op.ResponseDeleteRange.Deleted)
		case *pb.ResponseOp_ResponsePut:
			text += " put"
		case *pb.ResponseOp_ResponseRange:
			text += fmt.Sprintf(" count %d, more %t: ", op.ResponseRange.Count, op.ResponseRange.More)
			for _, kv := range op.ResponseRange.Kvs {
				text += describeKey(kv)
			}
		}
	}
	return text
}

func TestAgreesWithRealEtcd(t *testing.T) {
	ctx, client, model := t.Context(), storetest.NewEnv(t).Client(), memetcd.New()
	kv, leases := pb.NewKVClient(client.ActiveConnection()), pb.NewLeaseClient(client.ActiveConnection())
	g := &generator{Rand: rand.New(rand.NewPCG(1, 2))}
	for step := range 600 {
		if id := 1 + g.Int64N(leaseSpan-1); !model.Alive(id) && g.IntN(2) == 0 {
			model.Grant(id)
			_, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: 3600})
			require.NoError(t, err)
		} else if g.IntN(15) == 0 {
			_, err := leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})
			require.Equal(t, rpctypes.Error(err), rpctypes.Error(model.Revoke(id)), "step %d", step)
		}
		g.revision, g.unwritten = model.Revision(), g.Perm(keyCount)
		req := g.txn(0)
		got, gotErr := model.Txn(req)
		want, err := kv.Txn(ctx, req)
		require.Equal(t, rpctypes.Error(err), rpctypes.Error(gotErr), "step %d: %v", step, req)
		if err == nil {
			require.Equal(t, describe(want), describe(got), "step %d: %v", step, req)
			require.Equal(t, want.Header.Revision, got.Header.Revision, "step %d: %v", step, req)
		}
	}

	require.Greater(t, len(model.History), 200)
	history := model.History
	for watch := client.Watch(ctx, "k", clientv3.WithPrefix(), clientv3.WithRev(1)); len(history) > 0; {
		resp := <-watch
		require.NotEmpty(t, resp.Events, "%v", resp.Err())
		for _, want := range resp.Events {
			require.Equal(t, want.Type.String()+describeKey(want.Kv), history[0].Type.String()+describeKey(history[0].Kv))
			history = history[1:]
		}
	}
}
