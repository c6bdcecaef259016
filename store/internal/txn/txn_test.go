package txn

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

type recorder struct {
	pb.KVClient
	got *pb.TxnRequest
}

func (r *recorder) Txn(_ context.Context, req *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	r.got = req
	return nil, rpctypes.ErrGRPCNoSpace
}

func TestEveryKVGetsTheSameTransaction(t *testing.T) {
	ifs := []Cmp{ModifiedAt("a", 0), ModifiedAt("a", 7), NoneModifiedAfter("b/", 3), CreatedAt("c", 4), Below("d", "5"), Above("e", "6")}
	ops := []Op{
		Get("f"), GetRange("g", "h", 8), FirstKey("i", "j"), Put("k", []byte("v")), PutOn(9, "l", nil), PutAgain("m"),
		Delete("n"), DeleteRange("o", "p"), GetLocal("q"),
	}
	want, remote := &pb.TxnRequest{Compare: ifs, Success: append([]Op{If(ifs, ops[:4], ops[4:])}, ops...)}, &recorder{}
	for _, kv := range []clientv3.KV{Direct(remote, nil), clientv3.NewKVFromKVClient(remote, nil)} {
		_, err := Send(t.Context(), kv, want.Compare, want.Success)
		require.ErrorIs(t, err, rpctypes.ErrNoSpace)
		assert.True(t, proto.Equal(want, remote.got), "%T sent %v", kv, remote.got)
	}
}

// Two stores that only such a prefix keeps apart would otherwise write each other's keys.
func TestAWrappedKVIsNotBypassed(t *testing.T) {
	remote := &recorder{}
	_, _ = Send(t.Context(), namespace.NewKV(Direct(remote, nil), "team/"), []Cmp{ModifiedAt("a", 0)}, []Op{Put("a", nil)})
	want := &pb.TxnRequest{Compare: []Cmp{ModifiedAt("team/a", 0)}, Success: []Op{Put("team/a", nil)}}
	assert.True(t, proto.Equal(want, remote.got), "it sent %v", remote.got)
}
