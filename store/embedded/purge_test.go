package embedded

import (
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

const secret = "card 4242 of a customer"

// awaitPurge looks seldom, since each look reads the log, and etcd deletes files only every 30 s.
func awaitPurge(t *testing.T, dir string) {
	t.Helper()
	deadline := time.Now().Add(3 * patience)
	for range time.Tick(2 * time.Second) {
		left := testenv.FilesWith(t, dir, secret)
		if len(left) == 0 {
			return
		}
		require.False(t, time.Now().After(deadline), "still in %v", left)
	}
}

func TestAnErasureLeavesEveryMembersFiles(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	configs := clusterConfigs(t)
	members := startAll(t, configs, brisk())
	c := members[0].Client()
	put(t, c, "/idem/default/done/1", secret)
	require.NotEmpty(t, testenv.FilesWith(t, configs[0].Dir, secret))
	put(t, c, "/idem/default/done/1", "a receipt")
	put(t, c, "/idem/default/log/1/7/erased", "")
	for i, cfg := range configs {
		awaitPurge(t, cfg.Dir)
		assert.Equal(t, "a receipt", get(t, members[i].Client(), "/idem/default/done/1"))
	}
}

func TestWhatHasExpiredLeavesTheFilesOfAStoreThatStillStarts(t *testing.T) {
	t.Parallel()
	cfg := Config{Dir: t.TempDir(), Quota: MinQuota}
	m := mustStart(t, cfg)
	put(t, m.Client(), "expired", secret)
	_, err := m.Client().Delete(t.Context(), "expired")
	require.NoError(t, err)
	put(t, m.Client(), "kept", "a receipt")
	require.NoError(t, m.Close())
	require.NotEmpty(t, testenv.FilesWith(t, cfg.Dir, secret))

	policy := brisk()
	policy.purges.first = 0
	m = startWith(t, cfg, policy)
	awaitPurge(t, cfg.Dir)
	assert.Empty(t, m.etcd.Server.Alarms(), "the padding does not count against the quota")
	require.NoError(t, m.Close())
	assert.Equal(t, "a receipt", get(t, mustStart(t, cfg).Client(), "kept"))
}

func TestAPurgeWaitsWhileItWouldPauseForLong(t *testing.T) {
	t.Parallel()
	idle := brisk()
	idle.tick = time.Hour
	var log logBuffer
	m := startWith(t, Config{Dir: t.TempDir(), Logger: log.logger(slog.LevelInfo)}, idle)
	idle.purges.first, idle.purges.maxInUse = 0, 1
	u := newUpkeep(m, idle)
	step := func() bool {
		require.NoError(t, u.compactIfDue(t.Context()))
		require.NoError(t, u.purgeIfDue(t.Context()))
		return strings.Contains(log.String(), "defragmented etcd")
	}
	assert.False(t, step())
	u.purge.due = u.purge.due.Add(-u.purge.patience)
	assert.True(t, step())
}

func TestAPurgeThatFailsRests(t *testing.T) {
	t.Parallel()
	idle := brisk()
	idle.tick, idle.purges.rest = time.Hour, time.Hour
	u := newUpkeep(startWith(t, Config{Dir: t.TempDir()}, idle), idle)
	u.purge.logDir = filepath.Join(t.TempDir(), "missing")
	require.NoError(t, u.compactIfDue(t.Context()))
	u.writes.erasure.Store(u.recent[0].revision)
	require.ErrorIs(t, u.purgeIfDue(t.Context()), fs.ErrNotExist)
	paused := u.defragmentedAt
	require.NoError(t, u.purgeIfDue(t.Context()))
	assert.Equal(t, paused, u.defragmentedAt)
}
