package bench

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/testenv"
)

var (
	duration = flag.Duration("duration", 10*time.Second, "length of one run")
	rounds   = flag.Int("rounds", 1, "how often the alternating runs are repeated")
)

const (
	callers  = 256
	tenant   = "acct_1Nv0FGQ9RKHgCVdK"
	endpoint = "POST /v1/charges"
)

var response = bytes.Repeat([]byte(`{"id":"ch_3MmlLrLkdIwHu7ix0snN0B15","amount":1099}`), 13) // 650 bytes

// keyOf is 36 characters long, like a UUID, and as scattered.
func keyOf(n int64) string {
	sum := sha256.Sum256(strconv.AppendInt(nil, n, 10))
	return store.ID(sum).String()[:36]
}

func requestOf(n int64) store.Request {
	key := keyOf(n)
	return store.Request{Tenant: tenant, Endpoint: endpoint, Key: key, Fingerprint: sha256.Sum256([]byte(key)), Wait: time.Minute}
}

func charge(context.Context) store.Verdict {
	return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 201, Body: response}}
}

// operation handles the nth key.
type operation func(ctx context.Context, n int64) error

func expect(runner *store.Runner, replayed bool) operation {
	return func(ctx context.Context, n int64) error {
		res, err := runner.Do(ctx, requestOf(n), charge)
		if err == nil && (res.Replayed != replayed || !bytes.Equal(res.Response.Body, response)) {
			err = errors.New("wrong answer for key " + keyOf(n))
		}
		return err
	}
}

func fresh(runner *store.Runner) operation  { return expect(runner, false) }
func replay(runner *store.Runner) operation { return expect(runner, true) }

type result struct {
	count    int64
	rate     float64
	p50, p99 time.Duration
}

// drive calls op with 0, 1, 2 and so on from many callers, while more takes numbers.
// Any error, a refusal too, fails the benchmark.
func drive(b *testing.B, callers int, more func(take func() int64) (int64, bool), op operation) result {
	b.Helper()
	var next atomic.Int64
	take := func() int64 { return next.Add(1) - 1 }
	latencies := make([][]time.Duration, callers)
	group, ctx := errgroup.WithContext(b.Context())
	started := time.Now()
	for i := range callers {
		group.Go(func() error {
			for n, ok := more(take); ok; n, ok = more(take) {
				before := time.Now()
				if err := op(ctx, n); err != nil {
					return err
				}
				latencies[i] = append(latencies[i], time.Since(before))
			}
			return nil
		})
	}
	require.NoError(b, group.Wait())
	elapsed, all := time.Since(started), slices.Concat(latencies...)
	slices.Sort(all)
	return result{int64(len(all)), float64(len(all)) / elapsed.Seconds(), all[len(all)/2], all[len(all)*99/100]}
}

func timed(b *testing.B, callers int, op operation) result {
	b.Helper()
	end := time.Now().Add(*duration)
	return drive(b, callers, func(take func() int64) (int64, bool) {
		if time.Now().After(end) {
			return 0, false
		}
		return take(), true
	}, op)
}

func counted(b *testing.B, count int64, op operation) result {
	b.Helper()
	return drive(b, callers, func(take func() int64) (int64, bool) { n := take(); return n, n < count }, op)
}

func from(first int64, op operation) operation {
	return func(ctx context.Context, n int64) error { return op(ctx, first+n) }
}

func median[T ~int64 | ~float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(values)-1)/2] + sorted[len(values)/2]) / 2
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func report(b *testing.B, metrics map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, value := range metrics {
		b.ReportMetric(value, unit)
	}
}

var logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

// startEtcd starts a lone member, or a cluster on loopback.
func startEtcd(b *testing.B, size int, quota int64) []*embedded.Member {
	var peers []embedded.Peer
	for i := 0; size > 1 && i < size; i++ {
		peers = append(peers, embedded.Peer{Name: "m" + strconv.Itoa(i), URL: "http://" + testenv.FreeAddress(b)})
	}
	members := make([]*embedded.Member, size)
	var starting errgroup.Group
	for i := range members {
		cfg := embedded.Config{Dir: b.TempDir(), Quota: quota, Logger: logger}
		if size > 1 {
			cfg.Name, cfg.Peers, cfg.InsecurePeers = peers[i].Name, peers, true
		}
		starting.Go(func() (err error) {
			members[i], err = embedded.Start(b.Context(), cfg)
			return err
		})
	}
	require.NoError(b, starting.Wait())
	b.Cleanup(func() {
		for _, m := range members {
			require.NoError(b, m.Close())
		}
		runtime.GC()
	})
	return members
}

// startIdem starts a runner as a lone server does: in etcd's process, with a SQLite archive.
func startIdem(b *testing.B, member *embedded.Member, cfg store.RunnerConfig) *store.Runner {
	return startIdemOn(b, member, embedded.ArchivePath(b.TempDir(), store.DefaultNamespace), cfg, logger)
}

func startIdemOn(b *testing.B, member *embedded.Member, archivePath string, cfg store.RunnerConfig, logger *slog.Logger) *store.Runner {
	cold, err := archive.OpenSQLite(archivePath)
	require.NoError(b, err)
	s, err := store.Open(b.Context(), member.Client(), cold, store.Config{Create: true, Logger: logger})
	require.NoError(b, err)
	runner, err := s.Start(b.Context(), cfg)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, errors.Join(runner.Shutdown(context.Background()), cold.Close())) })
	return runner
}

// steady is the default, but for a hot window short enough that eviction runs
// through most of a run, as it does in a server that has been up for a while.
func steady() store.RunnerConfig {
	return store.RunnerConfig{HotWindow: max(time.Second, *duration/12)}
}

func loneIdem(b *testing.B) *store.Runner { return startIdem(b, startEtcd(b, 1, 0)[0], steady()) }

func status(b *testing.B, runner *store.Runner) store.Status {
	st, err := runner.Store().Status(b.Context())
	require.NoError(b, err)
	return st
}
