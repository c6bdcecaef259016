package store_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/leaktest"
	"github.com/idem/idem/store/storetest/testenv"
)

const patience = time.Minute

// electedJobs is how many jobs a runner with no reconciler stands for.
const electedJobs = 3

// Most of these tests wait for leases and hot windows, not for a core.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the command line, parsed later, still wins
	leaktest.Main(m)
}

var prefix = store.Prefix(store.DefaultNamespace)

// rig is a real etcd and a real archive, with taps on the way to each that let a
// test force an interleaving.
type rig struct {
	*testing.T
	env     *storetest.Env
	etcd    *clientv3.Client
	archive *tappedArchive // nil for archive none
	wrapped store.Archive  // if set, nodes get it in place of archive
	path    string

	mu   sync.Mutex
	runs map[string]int
}

func newRig(t *testing.T, options ...storetest.Option) *rig {
	g := newRigWithoutArchive(t, options...)
	g.path = filepath.Join(t.TempDir(), "archive.db")
	g.archive = &tappedArchive{}
	g.archive.use(g.sqlite(g.path))
	g.archive.Upkeep, g.archive.Details = g.archive.real(), g.archive.real()
	return g
}

func newRigWithoutArchive(t *testing.T, options ...storetest.Option) *rig {
	env := storetest.NewEnv(t, options...)
	return &rig{T: t, env: env, etcd: env.Client(), runs: map[string]int{}}
}

func (g *rig) sqlite(path string) *archive.DB {
	db, err := archive.OpenSQLite(path)
	require.NoError(g, err)
	g.Cleanup(func() { _ = db.Close() })
	return db
}

func (g *rig) cold() store.Archive {
	if g.archive == nil || g.wrapped != nil {
		return g.wrapped
	}
	return g.archive
}

// node is one process's runner, with its own connection, log and metrics.
type node struct {
	*store.Runner
	*tap
	rig      *rig
	client   *clientv3.Client
	logs     *testenv.Buffer
	registry *prometheus.Registry
}

type setting func(*store.Config, *store.RunnerConfig)

func shortWindow(_ *store.Config, c *store.RunnerConfig) { c.HotWindow = time.Second }

func retention(d time.Duration) setting {
	return func(_ *store.Config, c *store.RunnerConfig) { c.Retention = d }
}

func reconcilers(list ...store.Reconciler) setting {
	return func(c *store.Config, _ *store.RunnerConfig) { c.Reconcilers = list }
}

func clockOff(d time.Duration) setting {
	return func(c *store.Config, _ *store.RunnerConfig) { c.Now = func() time.Time { return time.Now().Add(d) } }
}

func (g *rig) start(settings ...setting) *node {
	g.Helper()
	n, err := g.tryStart(&tap{}, settings...)
	require.NoError(g, err)
	return n
}

func (g *rig) tryStart(tap *tap, settings ...setting) (*node, error) {
	n := &node{tap: tap, rig: g, logs: &testenv.Buffer{}, registry: prometheus.NewRegistry()}
	var err error
	n.client, err = embedded.Dial(g.env.Dir(), grpc.WithChainUnaryInterceptor(n.intercept))
	require.NoError(g, err)
	g.Cleanup(func() {
		n.crash()
		if g.Failed() {
			g.Log(n.logs.String())
		}
	})
	cfg := store.Config{Create: true, Logger: slog.New(slog.NewTextHandler(n.logs, nil))}
	// The lease is long, so that only the test ends it.
	runnerCfg := store.RunnerConfig{Registerer: n.registry, LeaseTTL: time.Minute}
	for _, set := range settings {
		set(&cfg, &runnerCfg)
	}
	s, err := store.Open(g.Context(), n.client, g.cold(), cfg)
	if err == nil {
		n.Runner, err = s.Start(g.Context(), runnerCfg)
	}
	return n, err
}

// crash leaves the node's lease in etcd, and lets it write nothing more.
func (n *node) crash() {
	_ = n.client.Close()
	if n.Runner != nil {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = n.Shutdown(ctx)
	}
}

func (n *node) stop() { require.NoError(n.rig, n.Shutdown(n.rig.Context())) }

func request(key string) store.Request {
	return store.Request{Tenant: "shop", Endpoint: "charge", Key: key, Fingerprint: sha256.Sum256([]byte("50 EUR")), Wait: patience}
}

func idOf(key string) store.ID { return store.NewID("shop", "charge", key) }

func executed(body string) store.Verdict {
	return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 201, Body: []byte(body)}}
}

var noEffect = store.Verdict{Outcome: store.NoEffect}

// charge counts a run, and answers with the key and the count.
func (g *rig) charge(ctx context.Context) store.Verdict {
	attempt, _ := store.AttemptFrom(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.runs[attempt.Key]++
	return executed(fmt.Sprintf("%s#%d", attempt.Key, g.runs[attempt.Key]))
}

func (g *rig) ran(key string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.runs[key]
}

func (n *node) try(key string) (store.Result, error) {
	return n.Do(n.rig.Context(), request(key), n.rig.charge)
}

// pay retries as a client does while the store is unavailable, and returns the body.
func (n *node) pay(key string) string {
	n.rig.Helper()
	var res store.Result
	var err error
	n.rig.await("an answer for "+key, func() bool {
		res, err = n.try(key)
		return !errors.Is(err, store.ErrUnavailable)
	})
	require.NoError(n.rig, err)
	return string(res.Response.Body)
}

func (n *node) give(req store.Request, v store.Verdict) store.Result {
	n.rig.Helper()
	res, err := n.Do(n.rig.Context(), req, func(context.Context) store.Verdict { return v })
	require.NoError(n.rig, err)
	return res
}

type answer struct {
	store.Result
	err error
}

func (n *node) async(req store.Request, work func(context.Context) store.Verdict) <-chan answer {
	out := make(chan answer, 1)
	go func() {
		res, err := n.Do(n.rig.Context(), req, work)
		out <- answer{res, err}
	}()
	return out
}

// running is work that has started and waits for its verdict.
type running struct {
	store.Attempt
	ctx     context.Context
	verdict chan store.Verdict
	answer  <-chan answer
}

func (n *node) begin(req store.Request) *running {
	n.rig.Helper()
	r, started := &running{verdict: make(chan store.Verdict, 1)}, make(chan struct{})
	n.rig.Cleanup(func() { close(r.verdict) })
	r.answer = n.async(req, func(ctx context.Context) store.Verdict {
		r.Attempt, _ = store.AttemptFrom(ctx)
		r.ctx = ctx
		close(started)
		return <-r.verdict
	})
	select {
	case <-started:
	case a := <-r.answer:
		n.rig.Fatalf("the work did not start: %+v", a)
	}
	return r
}

func (r *running) end(v store.Verdict) answer {
	r.verdict <- v
	return <-r.answer
}

func (g *rig) await(what string, done func() bool) {
	g.Helper()
	testenv.Await(g, done, what)
}

// never polls in the test's goroutine. require.Never's last poll can outlive the test.
func (g *rig) never(what string, within time.Duration, happened func() bool) {
	g.Helper()
	for end := time.Now().Add(within); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		require.False(g, happened(), "did not expect %s", what)
	}
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatal("gave up waiting for a signal")
		panic("unreachable")
	}
}

func (n *node) record(key string) store.Record {
	n.rig.Helper()
	record, err := n.Store().Get(n.rig.Context(), idOf(key))
	require.NoError(n.rig, err)
	return record
}

func (n *node) awaitState(key string, state store.State) (record store.Record) {
	n.rig.Helper()
	n.rig.await(key+" to be "+state.String(), func() bool {
		record, _ = n.Store().Get(n.rig.Context(), idOf(key))
		return record.State == state
	})
	return record
}

func (n *node) awaitFree(key string) {
	n.rig.Helper()
	n.rig.await(key+" to be free", func() bool {
		_, err := n.Store().Get(n.rig.Context(), idOf(key))
		return errors.Is(err, store.ErrNotFound)
	})
}

// lapse ends the lease of a running attempt, and waits for its dead letter.
func (n *node) lapse(key string) store.Record {
	n.rig.Helper()
	_, err := n.rig.etcd.Revoke(n.rig.Context(), clientv3.LeaseID(n.record(key).Owner))
	require.NoError(n.rig, err)
	return n.awaitState(key, store.InDoubt)
}

func (n *node) resolve(key string, v store.Verdict) error {
	v.Reason = "asked the bank"
	_, err := n.Store().Resolve(n.rig.Context(), idOf(key), store.Resolution{Verdict: v, By: "on-call", Force: true})
	return err
}

func (n *node) logKinds(key string) (kinds []store.LogKind) {
	n.rig.Helper()
	entries, err := n.Store().Log(n.rig.Context(), idOf(key))
	require.NoError(n.rig, err)
	for _, e := range entries {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}

// metric sums a metric's series, or with a label value, reads that one.
func (n *node) metric(name string, label ...string) (sum float64) {
	families, err := n.registry.Gather()
	require.NoError(n.rig, err)
	for _, family := range families {
		for _, m := range family.Metric {
			if family.GetName() == name && (label == nil || m.Label[0].GetValue() == label[0]) {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func (n *node) awaitMetric(name string, want float64) {
	n.rig.Helper()
	n.rig.await(fmt.Sprint(name, " to be ", want), func() bool { return n.metric(name) == want })
}

func (n *node) awaitLog(text string) {
	n.rig.Helper()
	n.rig.await("the log to say "+text, func() bool { return strings.Contains(n.logs.String(), text) })
}

func (g *rig) count(under string) int64 {
	g.Helper()
	resp, err := g.etcd.Get(g.Context(), prefix+under, clientv3.WithPrefix(), clientv3.WithCountOnly())
	require.NoError(g, err)
	return resp.Count
}

func (g *rig) awaitEvicted() {
	g.Helper()
	g.await("eviction", func() bool { return g.count("done/")+g.count("log/") == 0 })
}

func (g *rig) mark(name string) int64 {
	resp, err := g.etcd.Get(g.Context(), prefix+name)
	require.NoError(g, err)
	revision, err := strconv.ParseInt(string(resp.Kvs[0].Value), 10, 64)
	require.NoError(g, err)
	return revision
}

func (g *rig) progress() store.Progress {
	p, _, err := g.archive.real().Lookup(g.Context(), nil)
	require.NoError(g, err)
	return p
}

func (g *rig) awaitCopied(key string) {
	g.Helper()
	g.await(key+" to be copied", func() bool {
		_, rows, _ := g.archive.real().Lookup(g.Context(), []store.ID{idOf(key)})
		return len(rows) == 1
	})
}

// backupArchive returns the archive as it is now, as a database of its own.
func (g *rig) backupArchive() *archive.DB {
	db, err := sqlconn.Open(g.path)
	require.NoError(g, err)
	defer db.Close()
	path := filepath.Join(g.TempDir(), "backup.db")
	_, err = db.Exec("VACUUM INTO ?", path)
	require.NoError(g, err)
	return g.sqlite(path)
}

// snapshotEtcd copies etcd's files, and returns a function that puts them back.
func (g *rig) snapshotEtcd() (restore func()) {
	live, saved := filepath.Join(g.env.Dir(), "etcd"), filepath.Join(g.TempDir(), "etcd")
	replace := func(to, from string) {
		g.env.StopEtcd()
		require.NoError(g, os.RemoveAll(to))
		require.NoError(g, os.CopyFS(to, os.DirFS(from)))
		require.NoError(g, os.Chmod(to, 0o700))
		g.env.StartEtcd()
	}
	replace(saved, live)
	return func() { replace(live, saved) }
}
