package flow_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/record"
)

// tapped shows a hook each transaction that touches a flow's steps, and then sends it however
// late that is.
type tapped struct {
	pb.KVClient
	hook func(req *pb.TxnRequest, text string) error
}

func (d tapped) Txn(ctx context.Context, req *pb.TxnRequest, options ...grpc.CallOption) (*pb.TxnResponse, error) {
	if text := req.String(); strings.Contains(text, "/steps/") {
		if err := d.hook(req, text); err != nil {
			return nil, err
		}
		ctx = context.WithoutCancel(ctx)
	}
	return d.KVClient.Txn(ctx, req, options...)
}

func (s *shop) startTapped(hook func(req *pb.TxnRequest, text string) error) *store.Runner {
	client := s.Client()
	client.KV = clientv3.NewKVFromKVClient(tapped{clientv3.RetryKVClient(client), hook}, client)
	opened, err := store.Open(s.Context(), client, s.Archive(), store.Config{})
	require.NoError(s, err)
	runner, err := opened.Start(s.Context(), store.RunnerConfig{})
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, runner.Shutdown(context.Background())) })
	return runner
}

// startHeld returns a runner whose transactions with this operation call the hook of that name.
func (s *shop) startHeld(operation string) *store.Runner {
	return s.startTapped(func(_ *pb.TxnRequest, text string) error {
		if !strings.Contains(text, operation) {
			return nil
		}
		return s.hook(s.before, operation)
	})
}

func TestFreeingFailsIfAStepHasBegunSince(t *testing.T) {
	s := newShop(t)
	direct, slow := s.Start(), s.startHeld("request_delete_range")
	claim, err := direct.Claim(t.Context(), store.Request{Key: "order-1", Flow: "checkout", MaxExecution: time.Hour}, "token", time.Hour)
	require.NoError(t, err)
	finished := make(chan struct{})
	release := s.hold(s.before, "request_delete_range", func() {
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

func TestTwoStepsCannotBeginAtOnce(t *testing.T) {
	s := newShop(t)
	direct, slow := s.Start(), s.startHeld("request_put")
	claim, err := direct.Claim(t.Context(), store.Request{Key: "order-1", Flow: "checkout", MaxExecution: time.Hour}, "token", time.Hour)
	require.NoError(t, err)
	late := make(chan record.StepAnswer)
	release := s.hold(s.before, "request_put", func() {
		answer, _ := slow.Flows().BeginStep(t.Context(), claim.ID, "token", record.StepRequest{Name: "a"}) // It is refused, or times out.
		late <- answer
	})
	step, err := direct.Flows().BeginStep(t.Context(), claim.ID, "token", record.StepRequest{Name: "b"})
	require.NoError(t, err)
	require.True(t, step.Run)
	release(nil)
	assert.False(t, (<-late).Run)
}

func TestADelayedBeginningDoesNotUndoAResult(t *testing.T) {
	s := newShop(t)
	direct, beginning := s.Start().Store(), make(chan *pb.TxnRequest, 1)
	runner := s.startTapped(func(req *pb.TxnRequest, text string) error {
		if strings.Contains(text, `/a"`) && len(beginning) == 0 && len(s.done()) == 0 {
			beginning <- req
		}
		return nil
	})
	checkout, err := flow.New(runner, "checkout", s.series(nil, abc...))
	require.NoError(t, err)
	i := &instance{checkout, s, runner}
	release := s.hold(s.before, "b", i.try)
	_, err = clientv3.RetryKVClient(s.Client()).Txn(t.Context(), <-beginning)
	require.NoError(t, err)

	r, err := direct.Get(t.Context(), i.id())
	require.NoError(t, err)
	assert.Equal(t, record.StepDone, r.Steps[0].State)
	release(nil)
	i.requireFinished()
}

func TestASecondSuccessThatRacesTheFinishIsAConflict(t *testing.T) {
	s := newShop(t)
	direct, slow := s.Start(), s.startHeld("request_range")
	ctx, req, ran := t.Context(), store.Request{Key: "order-1", Flow: "checkout", MaxExecution: time.Hour}, record.StepVerdict{Outcome: store.Executed}
	id, flows := store.NewID("", "", req.Key), direct.Flows()
	succeeds := func(_ any, err error) { t.Helper(); require.NoError(t, err) }
	succeeds(direct.Claim(ctx, req, "first", time.Hour))
	succeeds(flows.BeginStep(ctx, id, "first", record.StepRequest{Name: "a"}))
	succeeds(direct.Finish(ctx, id, "first", store.Verdict{}))
	succeeds(direct.Claim(ctx, req, "second", time.Hour))
	require.NoError(t, flows.EndStep(ctx, id, "second", "a", record.StepVerdict{Outcome: store.NoEffect, Fenced: true}))
	succeeds(flows.BeginStep(ctx, id, "second", record.StepRequest{Name: "a"}))
	require.NoError(t, flows.EndStep(ctx, id, "second", "a", ran))

	late := make(chan error)
	release := s.hold(s.before, "request_range", func() { late <- slow.Flows().EndStep(ctx, id, "first", "a", ran) })
	succeeds(direct.Finish(ctx, id, "second", executed("ok")))
	release(nil)
	err := <-late
	if errors.Is(err, store.ErrUnavailable) { // On a slow machine its time ran out meanwhile.
		err = slow.Flows().EndStep(ctx, id, "first", "a", ran)
	}
	require.ErrorIs(t, err, store.ErrClaimLost)
	log, err := direct.Store().Log(ctx, id)
	require.NoError(t, err)
	require.Len(t, log, 1)
	assert.Equal(t, store.LogConflict, log[0].Kind)
}
