package main

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/cmd/idem/internal/bench"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
)

func TestABackupReplacesOnlyABackupAndOnlyWhenWhole(t *testing.T) {
	s := newShop(t)
	s.do(request("paid"), executed(201, ""))
	precious := write(t, "the only copy of a key")
	_, text := s.idem(exitUsage, "backup", precious)
	require.Contains(t, text, "is not a backup")

	dir := t.TempDir()
	path := filepath.Join(dir, "idem.gz")
	s.idem(exitDone, "backup", path)
	s.idem(exitDone, "backup", path)
	before, err := os.ReadFile(path)
	require.NoError(t, err)
	s.idem(exitFailed, "backup", path, "--archive", "postgres://127.0.0.1:1/down")
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, before, after)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)

	piped, _ := s.idem(exitDone, "backup", "-")
	s.start(t.Context(), piped[:len(piped)-9], "restore", "-", "--namespace", "copy").exits(t, exitFailed)
	s.idem(exitFailed, "keys", "get", "paid", "--namespace", "copy")
	s.start(t.Context(), piped, "restore", "-", "--namespace", "copy").exits(t, exitDone)
	require.Equal(t, "COMPLETED", s.records("keys", "get", "paid", "--namespace", "copy")[0].State)
}

func TestNoEffectOnASqltxRecordGoesThroughTheLedger(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger.db")
	require.NoError(t, sqlconn.CreateSQLite(t.Context(), path))
	db, err := sqlconn.Open(path)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, sqltx.New(db, sqltx.SQLite, sqltx.Config{}).CreateTable(t.Context()))
	// The server's own reconciler never answers, which leaves the dead letter to us.
	s := newShop(t, longAgo, storetest.WithReconcilers(store.Reconciler{
		Name: sqltx.Name, Fences: true, Ask: func(context.Context, store.Record) (store.Verdict, error) { return store.Verdict{}, nil },
	}))
	req := request("k")
	req.Reconciler = sqltx.Name
	resolve := []string{"keys", "resolve", s.do(req, store.Verdict{}).ID.String(), "--no-effect", "--reason", "r"}

	_, text := s.idem(exitFailed, resolve...)
	require.Contains(t, text, "--sqltx")
	s.idem(exitDone, append(resolve, "--sqltx", path)...)
	var rows int
	require.NoError(t, db.QueryRow("SELECT count(*) FROM idem_effects").Scan(&rows))
	require.Equal(t, 1, rows)
}

func TestBench(t *testing.T) {
	s := newShop(t)
	args := []string{"bench", "--concurrency", "4", "--duration", "50ms", "-o", "json"}
	temporary, _ := idem(t, exitDone, args...)
	given, _ := s.idem(exitDone, args...)
	for _, out := range []string{temporary, given} {
		result := decode[bench.Result](t, out)
		require.GreaterOrEqual(t, result.Keys, int64(4))
		require.InEpsilon(t, float64(result.Keys)/result.Seconds, result.KeysPerSecond, 1e-9)
		require.Positive(t, result.Latency.P50)
		require.EqualValues(t, 650, result.ResponseBytes)
	}
	left, err := s.env.Client().Get(t.Context(), "/idem/bench-", clientv3.WithPrefix(), clientv3.WithCountOnly())
	require.NoError(t, err)
	require.Zero(t, left.Count)
	files, err := filepath.Glob(filepath.Join(s.env.Dir(), "*bench*"))
	require.NoError(t, err)
	require.Empty(t, files)
	require.Empty(t, s.records("keys", "list"))
}

func TestBenchOfFlows(t *testing.T) {
	t.Parallel()
	out, _ := idem(t, exitDone, "bench", "--steps", "3", "--concurrency", "2", "--duration", "10ms", "-o", "json")
	result := decode[bench.Result](t, out)
	require.Equal(t, 3, result.Steps)
	require.GreaterOrEqual(t, result.Keys, int64(2))
	_, text := idem(t, exitUsage, "bench", "--steps", "101")
	require.Contains(t, text, "at most 100")
}

func TestBenchRemovesItsSchema(t *testing.T) {
	t.Parallel()
	url := pgtest.Database(t)
	idem(t, exitDone, "bench", "--concurrency", "2", "--duration", "10ms", "--archive", url)
	require.Zero(t, pgtest.Value[int](t, url, "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'idem%'"))
}
