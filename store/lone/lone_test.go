package lone_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/lone"
	"github.com/idem/idem/store/storetest/leaktest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestOpenCreatesAStoreOnlyOnPurpose(t *testing.T) {
	var log testenv.Buffer
	dir := filepath.Join(t.TempDir(), "data")
	pay := func(cfg store.Config) (replayed bool, err error) {
		cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
		runner, err := lone.Open(t.Context(), dir, cfg, store.RunnerConfig{})
		if err != nil {
			return false, err
		}
		res, err := runner.Do(t.Context(), store.Request{Key: "k"}, func(context.Context) store.Verdict { return store.Verdict{Outcome: store.Executed} })
		require.NoError(t, runner.Close())
		require.NoError(t, runner.Close())
		return res.Replayed, err
	}

	_, err := pay(store.Config{})
	require.ErrorIs(t, err, store.ErrNoStore)
	require.NoDirExists(t, dir)

	replayed, err := pay(store.Config{Create: true})
	require.NoError(t, err)
	assert.False(t, replayed)
	assert.Contains(t, log.String(), "created a new store")

	_, err = pay(store.Config{Create: true, Namespace: "typo"})
	require.ErrorIs(t, err, store.ErrNoStore)

	replayed, err = pay(store.Config{})
	require.NoError(t, err, "each start has released the directory")
	assert.True(t, replayed)
	assert.Contains(t, log.String(), "last_written")

	require.NoError(t, os.Remove(embedded.ArchivePath(dir, store.DefaultNamespace)))
	_, err = pay(store.Config{Create: true})
	require.ErrorContains(t, err, "not the store's archive")
}
