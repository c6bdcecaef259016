//go:build unix

package engines

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/postgres"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// site is what one process has of a store.
type site struct {
	client           *clientv3.Client
	archive, replica store.Archive
	log              testenv.Buffer
}

func openPostgres(t *testing.T, url string) *postgres.DB {
	db, err := postgres.Open(url, "")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func onPostgres(t *testing.T, url string) *site {
	return &site{client: storetest.NewEnv(t).Client(), archive: openPostgres(t, url)}
}

func (s *site) tryStart(t *testing.T) (*store.Runner, error) {
	opened, err := store.Open(t.Context(), s.client, s.archive, store.Config{
		Create: true, Replica: s.replica, Logger: slog.New(slog.NewTextHandler(&s.log, nil)),
	})
	if err != nil {
		return nil, err
	}
	runner, err := opened.Start(t.Context(), store.RunnerConfig{HotWindow: time.Second})
	if err == nil {
		t.Cleanup(func() {
			assert.NoError(t, runner.Shutdown(context.Background()))
			if t.Failed() {
				t.Log(s.log.String())
			}
		})
	}
	return runner, err
}

// start tries again, as a supervisor would, since a busy machine can use up a start's time.
func (s *site) start(t *testing.T) (runner *store.Runner) {
	testenv.Await(t, func() bool {
		var err error
		if runner, err = s.tryStart(t); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		return err == nil
	}, "a start")
	return runner
}

// pay retries for as long as the store is unavailable.
func pay(t *testing.T, runner *store.Runner, key string) (result store.Result) {
	testenv.Await(t, func() bool {
		var err error
		result, err = runner.Do(t.Context(), store.Request{Key: key, Wait: time.Minute}, func(context.Context) store.Verdict {
			return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 201, Body: []byte("paid")}}
		})
		if err != nil {
			require.ErrorIs(t, err, store.ErrUnavailable)
		}
		return err == nil
	}, "a payment")
	return result
}

// finishedInEtcd counts the records that have not been evicted.
func (s *site) finishedInEtcd(t *testing.T) int64 {
	resp, err := s.client.Get(t.Context(), store.Prefix(store.DefaultNamespace)+"done/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	require.NoError(t, err)
	return resp.Count
}

func (s *site) awaitEviction(t *testing.T) {
	testenv.Await(t, func() bool { return s.finishedInEtcd(t) == 0 }, "eviction")
}
