package etcdversions

import (
	"bytes"
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/embedded"
)

func mustDial(t *testing.T, cfg dial.Config) *clientv3.Client {
	client, err := dial.Dial(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func answer(outcome store.Outcome) func(context.Context) store.Verdict {
	return func(context.Context) store.Verdict {
		return store.Verdict{Outcome: outcome, Response: store.Response{Status: 201, Body: []byte("charged")}}
	}
}

func TestLimitedUser(t *testing.T) {
	for _, version := range []string{"3.5", "3.6", linked} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			etcd := startServer(t, version)
			withPassword := etcd.as("stranger")
			withPassword.User, withPassword.Password = user, password
			clients := []*clientv3.Client{mustDial(t, etcd.as(user)), mustDial(t, withPassword)}
			for _, client := range clients {
				_, err := client.Get(t.Context(), "/idem/other/meta")
				require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
			}
			useTheStore(t, clients)

			withPassword.Password = "wrong"
			_, err := dial.Dial(t.Context(), withPassword)
			assert.ErrorContains(t, err, `refused the user "idem"`)
		})
	}
}

// useTheStore goes through every kind of call that the store makes to etcd.
func useTheStore(t *testing.T, clients []*clientv3.Client) {
	ctx := t.Context()
	db, err := archive.OpenSQLite(filepath.Join(t.TempDir(), "archive.db"))
	require.NoError(t, err)
	defer db.Close()
	var runners []*store.Runner
	for _, client := range clients {
		s, err := store.Open(ctx, client, db, store.Config{
			Namespace: namespace, Create: true, Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
			Reconcilers: []store.Reconciler{{Name: "bank", Fences: true, Ask: func(ctx context.Context, _ store.Record) (store.Verdict, error) {
				return answer(store.Executed)(ctx), nil
			}}},
		})
		require.NoError(t, err)
		runner, err := s.Start(ctx, store.RunnerConfig{HotWindow: time.Second, LeaseTTL: 5 * time.Second})
		require.NoError(t, err)
		defer func() { assert.NoError(t, runner.Shutdown(ctx)) }()
		runners = append(runners, runner)
	}
	s := runners[0].Store()

	// A duplicate on the other instance waits on a watch.
	request := store.Request{Key: "paid", Wait: patience}
	duplicate := make(chan store.Result, 1)
	first, err := runners[0].Do(ctx, request, func(work context.Context) store.Verdict {
		go func() {
			result, err := runners[1].Do(ctx, request, answer(store.NoEffect))
			assert.NoError(t, err)
			duplicate <- result
		}()
		return answer(store.Executed)(work)
	})
	require.NoError(t, err)
	assert.True(t, (<-duplicate).Replayed)

	// Recovery settles a dead letter; then both records are copied and evicted.
	doubted, err := runners[1].Do(ctx, store.Request{Key: "doubted", Reconciler: "bank"}, answer(store.Unknown))
	require.NoError(t, err)
	for _, id := range []store.ID{first.ID, doubted.ID} {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			record, err := s.Get(ctx, id)
			require.NoError(c, err)
			assert.Equal(c, store.Completed, record.State)
			assert.True(c, record.Archived)
		}, patience, poll)
	}
	replay, err := runners[1].Do(ctx, request, answer(store.NoEffect))
	require.NoError(t, err)
	assert.True(t, replay.Replayed)

	for _, runner := range runners {
		require.NoError(t, runner.Store().Quorum(ctx))
		status, err := runner.Store().Status(ctx)
		require.NoError(t, err)
		assert.Len(t, status.Owners, len(runners))
	}
	_, err = s.Backup(ctx, new(bytes.Buffer))
	require.NoError(t, err)
}

func TestUntrustedServerIsNamed(t *testing.T) {
	t.Parallel()
	cfg := startServer(t, linked).as(user)
	otherCA := t.TempDir()
	_, err := embedded.CreateCerts(otherCA, []embedded.Peer{{Name: "x", URL: cfg.Endpoints[0]}})
	require.NoError(t, err)
	cfg.CACert = embedded.CertsIn(otherCA, "x").CA
	_, err = dial.Dial(t.Context(), cfg)
	assert.ErrorContains(t, err, "certificate signed by unknown authority")
}
