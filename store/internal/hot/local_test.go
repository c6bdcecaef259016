package hot

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// members is three of them, which take calls in turn. They have no keys, and the first is faulty.
type members struct {
	pb.KVClient
	calls atomic.Int64
	fault func(context.Context) error
}

func (m *members) Txn(ctx context.Context, req *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	if m.calls.Add(1)%3 == 0 {
		return nil, m.fault(ctx)
	}
	return &pb.TxnResponse{Responses: make([]*pb.ResponseOp, len(req.Success))}, nil
}

// answered is the share of 1,000 local reads a second that get an answer.
func (m *members) answered(t *testing.T) float64 {
	const reads = 5000
	var answers atomic.Int64
	synctest.Test(t, func(t *testing.T) {
		r := newRecords(&conn{client: &clientv3.Client{KV: clientv3.NewKVFromKVClient(m, nil)}, keys: newLayout("default")})
		var all sync.WaitGroup
		for n := range reads {
			time.Sleep(time.Millisecond)
			all.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), state.GlanceTimeout)
				defer cancel()
				if _, err := r.ReadLocal(ctx, record.ID{byte(n), byte(n >> 8)}); err == nil {
					answers.Add(1)
				}
			})
		}
		all.Wait()
		time.Sleep(time.Minute) // The batches whose callers have left run out.
	})
	return float64(answers.Load()) / reads
}

func TestAFaultyMemberKeepsNoLocalReadFromTheOthers(t *testing.T) {
	stopping := &members{fault: func(context.Context) error { return rpctypes.ErrGRPCStopped }}
	assert.InDelta(t, 1, stopping.answered(t), 0)
	silent := &members{fault: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
	assert.InDelta(t, 2.0/3, silent.answered(t), 0.05)
}
