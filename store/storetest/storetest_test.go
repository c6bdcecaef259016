package storetest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
)

var (
	request = store.Request{Tenant: "shop", Endpoint: "charge", Key: "order-1"}
	id      = store.NewID(request.Tenant, request.Endpoint, request.Key)
)

func charge(context.Context) store.Verdict {
	return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 201, Body: []byte("charged")}}
}

// begin starts a charge and returns a function that lets it end and waits for Do.
func begin(t *testing.T, runner *store.Runner) (finish func()) {
	started, release, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := runner.Do(t.Context(), request, func(ctx context.Context) store.Verdict {
			close(started)
			<-release
			return charge(ctx)
		})
		done <- err
	}()
	select {
	case <-started:
	case err := <-done:
		t.Fatalf("the work never started: %v", err)
	}
	return func() { close(release); assert.NoError(t, <-done) }
}

func requireReplay(t *testing.T, runner *store.Runner) {
	t.Helper()
	var result store.Result
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		result, err = runner.Do(t.Context(), request, charge)
		require.NoError(c, err)
	}, time.Minute, 10*time.Millisecond)
	require.True(t, result.Replayed)
	require.Equal(t, "charged", string(result.Response.Body))
}

func TestNew(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]storetest.Option{"sqlite": nil, "none": {storetest.WithArchive(nil)}} {
		t.Run(name, func(t *testing.T) {
			runner := storetest.New(t, options...)
			begin(t, runner)()
			requireReplay(t, runner)
		})
	}
}

func TestCrashLosesTheResult(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	crashing, survivor := env.Start(), env.Start()
	finish := begin(t, crashing)
	env.Crash(crashing)
	finish()

	env.Await(id, store.InDoubt)
	_, err := survivor.Do(t.Context(), request, charge)
	require.ErrorIs(t, err, store.ErrInDoubt)
}

func TestCrashSparesClaimsOfTheKeyAPI(t *testing.T) {
	t.Parallel()
	const token = "a token of the caller's own"
	env := storetest.NewEnv(t)
	crashing, survivor := env.Start(), env.Start()
	_, err := crashing.Claim(t.Context(), request, token, time.Minute)
	require.NoError(t, err)
	env.Crash(crashing)
	require.NoError(t, survivor.Heartbeat(t.Context(), id, token))
}

func TestExpiredLeaseKeepsTheResult(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	other, paused := env.Start(), env.Start()
	finish := begin(t, paused)
	env.ExpireLease(paused)
	env.Await(id, store.InDoubt)

	finish()
	env.Await(id, store.Completed)
	requireReplay(t, other)
}

func TestRunnerOutlivesARestartOfEtcd(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	first, second := env.Start(), env.Start()
	begin(t, first)()
	env.Await(id, store.Completed)
	env.StopEtcd()
	env.StartEtcd()
	requireReplay(t, second)
}

func TestClusterOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	env := storetest.NewCluster(t)
	leader := env.Leader()
	begin(t, env.Start(storetest.OnMember(leader)))()
	env.Await(id, store.Completed)
	env.StopEtcd(leader)
	assert.NotEqual(t, leader, env.Leader())
	requireReplay(t, env.Start(storetest.OnMember((leader+1)%3)))
}
