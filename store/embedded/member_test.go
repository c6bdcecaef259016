package embedded

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/testenv"
)

const patience, poll = time.Minute, 10 * time.Millisecond

var quiet = slog.New(slog.DiscardHandler)

func mustStart(t *testing.T, cfg Config) *Member {
	t.Helper()
	return startWith(t, cfg, defaultUpkeep)
}

func startWith(t *testing.T, cfg Config, policy upkeepPolicy) *Member {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = quiet
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	m, err := start(ctx, cfg, policy)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func put(t *testing.T, c *clientv3.Client, key, value string) int64 {
	t.Helper()
	var revision int64
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		// A write that is sent to a leader as it stops is lost without a word.
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		resp, err := c.Put(ctx, key, value)
		require.NoError(collect, err)
		revision = resp.Header.Revision
	}, patience, poll)
	return revision
}

func get(t *testing.T, c *clientv3.Client, key string) string {
	t.Helper()
	resp, err := c.Get(t.Context(), key)
	require.NoError(t, err)
	require.Len(t, resp.Kvs, 1)
	return string(resp.Kvs[0].Value)
}

// logBuffer collects a log that is written and read concurrently.
type logBuffer struct{ testenv.Buffer }

func (b *logBuffer) logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: level}))
}

func TestLoneMemberKeepsDataAndOpensNoPort(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o755))
	m := mustStart(t, Config{Dir: dir})
	put(t, m.Client(), "k", "v")

	assert.Empty(t, m.etcd.Peers)
	require.Len(t, m.etcd.Clients, 1)
	assert.Equal(t, "unix", m.etcd.Clients[0].Addr().Network())
	assert.False(t, m.etcd.Config().UnsafeNoFsync)
	assert.False(t, m.etcd.Config().EnableGRPCGateway)
	info, err := os.Stat(dir)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())
	status, err := m.Client().Status(t.Context(), m.Client().Endpoints()[0])
	require.NoError(t, err)
	assert.EqualValues(t, DefaultQuota, status.DbSizeQuota)

	require.NoError(t, m.Close())
	require.NoError(t, m.Err())
	_, err = m.Client().Get(t.Context(), "k")
	require.ErrorIs(t, err, rpctypes.ErrStopped)
	assert.Equal(t, "v", get(t, mustStart(t, Config{Dir: dir}).Client(), "k"))
}

func TestSecondServerIsRefusedAndHarmsNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	put(t, mustStart(t, Config{Dir: dir}).Client(), "k", "v")

	_, err := Start(t.Context(), Config{Dir: dir})
	var busy *BusyError
	require.ErrorAs(t, err, &busy)
	assert.ErrorIs(t, err, record.UseAnotherDir)

	client, err := Dial(dir)
	require.NoError(t, err)
	defer client.Close()
	assert.Equal(t, "v", get(t, client, "k"))
}

func TestOddDirectories(t *testing.T) {
	t.Parallel()
	for name, sub := range map[string]string{"odd": "a #%zz?b é", "long": strings.Repeat("long #%?", 25)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), sub)
			m := mustStart(t, Config{Dir: dir})
			put(t, m.Client(), "k", "v")
			assert.Equal(t, "v", get(t, mustAttach(t, dir).Client(), "k"))
			_, err := os.Stat(filepath.Join(dir, socketFile))
			assert.NoError(t, err, "the socket stays inside the private directory")
		})
	}
}

func TestSharedDirectoryIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o777|os.ModeSticky))
	_, err := Start(t.Context(), Config{Dir: dir})
	require.ErrorIs(t, err, ErrConfig)
	info, err := os.Stat(dir)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o777), info.Mode().Perm())
}

func TestArchivePathStaysInTheDirectory(t *testing.T) {
	assert.Equal(t, filepath.Join("d", "archive-default.db"), ArchivePath("d", "default"))
	assert.Equal(t, "d", filepath.Dir(ArchivePath("d", "/../../x")))
}

func TestLogsHoldNoKeyOrValue(t *testing.T) {
	t.Parallel()
	var log logBuffer
	m := mustStart(t, Config{Dir: t.TempDir(), Logger: log.logger(slog.LevelDebug)})
	// etcd logs the whole request of a write that fails.
	_, err := m.Client().Put(t.Context(), "secret-key", "secret-value", clientv3.WithLease(1))
	require.ErrorIs(t, err, rpctypes.ErrLeaseNotFound)
	require.NoError(t, m.Close())
	assert.Contains(t, log.String(), "failed to apply request")
	assert.NotContains(t, log.String(), "secret")
}

func TestLogsAreQuiet(t *testing.T) {
	t.Parallel()
	var log logBuffer
	require.NoError(t, mustStart(t, Config{Dir: t.TempDir(), Logger: log.logger(slog.LevelInfo)}).Close())
	for line := range strings.Lines(log.String()) {
		assert.Contains(t, line, "slow fdatasync", "only a slow disk is worth a line")
	}

	var repeated logBuffer
	logger := newEtcdLogger(t.Context(), repeated.logger(slog.LevelInfo))
	for range 3 {
		logger.Error("disk failed", zap.Error(os.ErrPermission))
	}
	assert.Equal(t, 1, strings.Count(repeated.String(), `msg="etcd: disk failed" error="permission denied"`))
}
