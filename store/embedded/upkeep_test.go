package embedded

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"

	"github.com/idem/idem/store/storetest/testenv"
)

var filler = strings.Repeat("x", 128<<10)

// brisk is the default policy with its waits cut short.
func brisk() upkeepPolicy {
	p := defaultUpkeep
	p.tick, p.history = poll, poll
	return p
}

func awaitCompaction(t *testing.T, c *clientv3.Client, revision int64) {
	t.Helper()
	testenv.Await(t, func() bool {
		_, err := c.Get(t.Context(), "k", clientv3.WithRev(revision))
		return errors.Is(err, rpctypes.ErrCompacted)
	})

}

func TestCompactsByTime(t *testing.T) {
	t.Parallel()
	policy := brisk()
	policy.interval = 50 * time.Millisecond
	c := startWith(t, Config{Dir: t.TempDir()}, policy).Client()
	old := put(t, c, "k", "old")
	put(t, c, "k", "new")
	awaitCompaction(t, c, old)
	assert.Equal(t, "new", get(t, c, "k"))
}

func TestCompactsByGrowth(t *testing.T) {
	t.Parallel()
	c := startWith(t, Config{Dir: t.TempDir(), Quota: 16 << 20}, brisk()).Client()
	old := put(t, c, "k", "old")
	for range 20 {
		put(t, c, "k", filler)
	}
	awaitCompaction(t, c, old)
}

func TestCostlyCompactionsWaitWhileThereIsRoom(t *testing.T) {
	for name, c := range map[string]struct {
		quota, floor, inUse int64 // in MiB
		rested              time.Duration
		want                bool
	}{
		"little growth":    {2048, 400, 500, time.Hour, false},
		"cheap":            {2048, 400, 610, time.Minute, true},
		"costly":           {2048, 400, 610, time.Second, false},
		"doubled":          {2048, 400, 800, time.Second, true},
		"nearly half full": {2048, 700, 970, time.Second, true},
		"a small quota":    {128, 4, 20, time.Second, true},
	} {
		now := time.Now()
		member := compactor{
			tended: tended{upkeepPolicy: defaultUpkeep, quota: c.quota << 20},
			floor:  c.floor << 20, compactedAt: now.Add(-c.rested), compactionTook: time.Second,
		}
		assert.Equal(t, c.want, member.grown(c.inUse<<20, now), name)
	}
}

func TestEvictionFreesSpaceInACrowdedStore(t *testing.T) {
	t.Parallel()
	m := startWith(t, Config{Dir: t.TempDir(), Quota: 8 << 20}, brisk())
	for i := range 40 {
		put(t, m.Client(), fmt.Sprint("k", i), filler)
	}
	inUse := m.etcd.Server.Backend().SizeInUse
	testenv.Await(t, func() bool { return inUse() > 5<<20 })
	_, err := m.Client().Delete(t.Context(), "k", clientv3.WithPrefix())
	require.NoError(t, err)
	testenv.Await(t, func() bool { return inUse() < 1<<20 })
}

// fill writes live records until etcd refuses one.
func fill(t *testing.T, c *clientv3.Client) {
	t.Helper()
	for range 1000 {
		if _, err := c.Put(t.Context(), "k"+rand.Text(), filler); errors.Is(err, rpctypes.ErrNoSpace) {
			return
		}
	}
	t.Fatal("etcd never filled up")
}

func TestFullStoreRecoversOnceRecordsGo(t *testing.T) {
	t.Parallel()
	var log logBuffer
	m := startWith(t, Config{Dir: t.TempDir(), Quota: MinQuota, Logger: log.logger(slog.LevelInfo)}, brisk())
	// The first alarms may be cleared, while there are free pages to give back.
	for deadline := time.Now().Add(patience); !strings.Contains(log.String(), "raise its quota"); time.Sleep(poll) {
		require.False(t, time.Now().After(deadline), "the alarm never stayed")
		fill(t, m.Client())
	}

	_, err := m.Client().Delete(t.Context(), "k", clientv3.WithPrefix())
	require.NoError(t, err)
	put(t, m.Client(), "after", filler)
	assert.Less(t, m.etcd.Server.Backend().Size(), int64(MinQuota/2))
}

func TestFullStoreRecoversWithALargerQuota(t *testing.T) {
	t.Parallel()
	idle := defaultUpkeep
	idle.tick = time.Hour
	m := startWith(t, Config{Dir: t.TempDir(), Quota: MinQuota}, idle)
	put(t, m.Client(), "k0", filler)
	fill(t, m.Client())
	require.NoError(t, m.Close())

	c := startWith(t, Config{Dir: m.cfg.Dir}, brisk()).Client()
	put(t, c, "after", "x")
	assert.Equal(t, filler, get(t, c, "k0"))
}

func TestClusterUpkeep(t *testing.T) {
	t.Parallel()
	policy := brisk()
	policy.interval, policy.sparseFor, policy.minFree, policy.alarmTurn = 100*time.Millisecond, 0, 2<<20, time.Second
	configs := clusterConfigs(t)
	logs := make([]logBuffer, len(configs))
	for i := range configs {
		configs[i].Logger = logs[i].logger(slog.LevelInfo)
	}
	members := startAll(t, configs, policy)
	c := members[0].Client()
	defragmented := func() (n int) {
		for i := range logs {
			n += min(1, strings.Count(logs[i].String(), "defragmented etcd"))
		}
		return n
	}

	t.Run("members defragment only under the lock", func(t *testing.T) {
		put(t, c, defragLock, "someone else")
		for i := range 32 {
			put(t, c, fmt.Sprint("k", i), filler)
		}
		_, err := c.Delete(t.Context(), "k", clientv3.WithPrefix())
		require.NoError(t, err)
		// Each compaction takes the leader a later round of upkeep, with the file sparse.
		for range 2 {
			old := put(t, c, "other", "x")
			put(t, c, "other", "y")
			awaitCompaction(t, c, old)
		}
		assert.Zero(t, defragmented())

		_, err = c.Delete(t.Context(), defragLock)
		require.NoError(t, err)
		testenv.Await(t, func() bool { return defragmented() == len(members) })
		for _, m := range members {
			assert.Less(t, m.etcd.Server.Backend().Size(), int64(2<<20))
		}
	})

	t.Run("a dead member's alarm is cleared", func(t *testing.T) {
		dead := uint64(members[2].etcd.Server.MemberID())
		require.NoError(t, members[2].Close())
		put(t, c, "k", "a leader is back")
		_, err := pb.NewMaintenanceClient(c.ActiveConnection()).Alarm(t.Context(),
			&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: dead, Alarm: pb.AlarmType_NOSPACE})
		require.NoError(t, err)
		put(t, c, "k", "writes are back")
	})
}

// BenchmarkChurn writes records as the store does, a claim and then a result, at
// 12,000 keys a second, and keeps 40% of a 256 MiB quota live.
// peak-%quota shows whether compaction keeps up.
func BenchmarkChurn(b *testing.B) {
	const quota, batch, writers, recordSize = 256 << 20, 60, 4, 900
	const live = quota * 4 / 10 / 1300 / batch
	m, err := Start(b.Context(), Config{Dir: b.TempDir(), Quota: quota, Logger: quiet})
	require.NoError(b, err)
	defer m.Close()
	record := strings.Repeat("r", recordSize)
	pace := rate.NewLimiter(12000, batch)
	var next, peak atomic.Int64
	var writing sync.WaitGroup
	b.ResetTimer()
	for range writers {
		writing.Go(func() {
			for n := next.Add(1); n <= int64(b.N/batch) && !b.Failed(); n = next.Add(1) {
				assert.NoError(b, pace.WaitN(b.Context(), batch))
				var claims, results []clientv3.Op
				for i := range batch {
					id := fmt.Sprintf("%032d/%032d", n, i)
					claims = append(claims, clientv3.OpPut("open/"+id, record[:200]))
					results = append(results, clientv3.OpDelete("open/"+id), clientv3.OpPut("done/"+id, record))
				}
				evict := []clientv3.Op{clientv3.OpDelete(fmt.Sprintf("done/%032d/", n-live), clientv3.WithPrefix())}
				for _, ops := range [][]clientv3.Op{claims, results, evict} {
					_, err := m.Client().Txn(b.Context()).Then(ops...).Commit()
					assert.NoError(b, err)
				}
				peak.Store(max(peak.Load(), m.etcd.Server.Backend().SizeInUse()))
			}
		})
	}
	writing.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "keys/s")
	b.ReportMetric(float64(peak.Load())*100/quota, "peak-%quota")
}
