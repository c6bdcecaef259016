package flow_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// delayedFreeing calls a hook before each transaction that would delete a flow's steps, and
// then sends it however late that is.
type delayedFreeing struct {
	pb.KVClient
	hook func() error
}

func (d delayedFreeing) Txn(ctx context.Context, req *pb.TxnRequest, options ...grpc.CallOption) (*pb.TxnResponse, error) {
	if text := req.String(); strings.Contains(text, "request_delete_range") && strings.Contains(text, "/steps/") {
		if err := d.hook(); err != nil {
			return nil, err
		}
		ctx = context.WithoutCancel(ctx)
	}
	return d.KVClient.Txn(ctx, req, options...)
}

func TestFreeingFailsIfAStepHasBegunSince(t *testing.T) {
	s := newShop(t)
	direct, client := s.Start(), s.Client()
	client.KV = clientv3.NewKVFromKVClient(delayedFreeing{clientv3.RetryKVClient(client), func() error { return s.hook(s.before, "freeing") }}, client)
	opened, err := store.Open(t.Context(), client, s.Archive(), store.Config{})
	require.NoError(t, err)
	slow, err := opened.Start(t.Context(), store.RunnerConfig{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, slow.Shutdown(t.Context())) }()

	claim, err := direct.Claim(t.Context(), store.Request{Key: "order-1", Flow: "checkout", MaxExecution: time.Hour}, "token", time.Hour)
	require.NoError(t, err)
	finished := make(chan struct{})
	release := s.hold(s.before, "freeing", func() {
		_, _ = slow.Finish(t.Context(), claim.ID, "token", noEffect) // It may time out. The record tells what it did.
		close(finished)
	})
	step, err := direct.Flows().BeginStep(t.Context(), claim.ID, "token", record.StepRequest{Name: "a"})
	require.NoError(t, err)
	require.True(t, step.Run)
	release(nil)
	<-finished

	r, err := direct.Store().Get(t.Context(), claim.ID)
	require.NoError(t, err, "its key was freed under a running step")
	assert.Len(t, r.Steps, 1)
}
