package lease_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store/storetest"
)

func start(t *testing.T, client *clientv3.Client, ttl time.Duration) (*lease.Owner, *lease.Term) {
	owner := lease.Start(t.Context(), client, lease.Config{Prefix: "/owners/", Value: "me", TTL: ttl, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(owner.Close)
	return owner, await(t, owner)
}

func await(t *testing.T, owner *lease.Owner) *lease.Term {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	term, err := owner.Await(ctx)
	require.NoError(t, err)
	return term
}

func exists(t *testing.T, client *clientv3.Client, key string) bool {
	resp, err := client.Get(t.Context(), key)
	require.NoError(t, err)
	return resp.Count == 1
}

func TestHeartbeatOutlastsTheTTL(t *testing.T) {
	t.Parallel()
	client := storetest.NewEnv(t).Client()
	owner, term := start(t, client, 2*time.Second)
	// A lease with no heartbeat is the clock: it is longer, and ends first.
	idle, err := lease.Grant(t.Context(), client, "/owners/", "idle", 4*time.Second)
	require.NoError(t, err)
	<-client.Watch(t.Context(), idle.Key, clientv3.WithRev(idle.Revision()+1))
	assert.True(t, exists(t, client, term.Key))

	owner.Close()
	<-term.Lost()
	assert.False(t, exists(t, client, term.Key))
	_, err = owner.Await(t.Context())
	require.ErrorIs(t, err, lease.ErrNotHeld)
}

func TestLostLeaseIsReplaced(t *testing.T) {
	t.Parallel()
	client := storetest.NewEnv(t).Client()
	owner, term := start(t, client, 2*time.Second)
	require.NoError(t, lease.Revoke(t.Context(), client, term.ID))
	<-term.Lost()
	next := await(t, owner)
	assert.NotEqual(t, term.ID, next.ID)
	assert.True(t, exists(t, client, next.Key))
}

func TestTermEndsByItsOwnDeadlineAndKeepsALeaseThatSurvived(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	owner, term := start(t, env.Client(), 4*time.Second)
	env.StopEtcd()
	<-term.Lost()
	_, err := owner.Current()
	require.ErrorIs(t, err, lease.ErrNotHeld)
	env.StartEtcd()
	assert.Equal(t, term.ID, await(t, owner).ID)
}

func TestRewriteCutsOffDelayedTransactions(t *testing.T) {
	t.Parallel()
	client := storetest.NewEnv(t).Client()
	_, term := start(t, client, time.Minute)
	before := term.Revision()
	require.NoError(t, term.Rewrite(t.Context(), before))
	after := term.Revision()
	require.NoError(t, term.Rewrite(t.Context(), before))
	assert.Equal(t, after, term.Revision(), "one rewrite serves every caller")
	resp, err := client.Get(t.Context(), term.Key)
	require.NoError(t, err)
	assert.Greater(t, after, before)
	assert.Equal(t, []int64{after, int64(term.ID)}, []int64{resp.Kvs[0].ModRevision, resp.Kvs[0].Lease})

	require.NoError(t, lease.Revoke(t.Context(), client, term.ID))
	require.NoError(t, term.Rewrite(t.Context(), after))
	<-term.Lost()
}

func TestElection(t *testing.T) {
	t.Parallel()
	client := storetest.NewEnv(t).Client()
	type leader struct {
		owner  *lease.Owner
		ctx    context.Context
		resign chan struct{}
	}
	leaders := make(chan leader, 10)
	for range 2 {
		owner, _ := start(t, client, time.Minute)
		go owner.Lead(t.Context(), "/election", func(ctx context.Context) {
			l := leader{owner, ctx, make(chan struct{})}
			leaders <- l
			select {
			case <-l.resign:
			case <-ctx.Done():
			}
		})
	}
	holder := func() clientv3.LeaseID {
		resp, err := client.Get(t.Context(), "/election")
		require.NoError(t, err)
		return clientv3.LeaseID(resp.Kvs[0].Lease)
	}
	first := <-leaders
	assert.Equal(t, await(t, first.owner).ID, holder())
	assert.Empty(t, leaders)

	close(first.resign)
	second := <-leaders
	assert.Equal(t, await(t, second.owner).ID, holder())

	second.owner.Close()
	<-second.ctx.Done()
	third := <-leaders
	assert.NotSame(t, second.owner, third.owner)
	assert.Equal(t, await(t, third.owner).ID, holder())
}
