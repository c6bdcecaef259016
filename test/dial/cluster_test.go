package dial_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/cluster"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
)

func TestOneCallOpensACluster(t *testing.T) {
	t.Parallel()
	archive := pgtest.Database(t)
	etcd := dial.Config{Endpoints: []string{newRoute(t, storetest.NewEnv(t).Dir(), 0).url}}
	pay := func(archive string, cfg store.Config) (replayed bool, err error) {
		runner, err := cluster.Open(t.Context(), etcd, archive, cfg, store.RunnerConfig{})
		if err != nil {
			return false, err
		}
		res, err := runner.Do(t.Context(), store.Request{Key: "k"}, func(context.Context) store.Verdict { return store.Verdict{Outcome: store.Executed} })
		require.NoError(t, runner.Close())
		return res.Replayed, err
	}
	replayed, err := pay(archive, store.Config{Namespace: "shop", Create: true})
	require.NoError(t, err)
	assert.False(t, replayed)
	replayed, err = pay(archive, store.Config{Namespace: "shop"})
	require.NoError(t, err)
	assert.True(t, replayed)

	_, err = pay(archive, store.Config{Namespace: "shpo"})
	require.ErrorIs(t, err, store.ErrNoStore)
	_, err = pay(archive, store.Config{Create: true})
	require.ErrorIs(t, err, store.ErrInvalid)
	_, err = pay("", store.Config{Namespace: "shop"})
	require.ErrorIs(t, err, store.ErrInvalid)

	etcd.Endpoints = []string{newRoute(t, storetest.NewEnv(t).Dir(), 0).url}
	_, err = pay(archive, store.Config{Namespace: "shop", Create: true})
	require.ErrorIs(t, err, store.ErrDataLoss, "an empty etcd is no first start")
	pgtest.Await(t, archive, `SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'`)
}
