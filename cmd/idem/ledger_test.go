package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
)

// undecided is a ledger's reconciler that never answers, which leaves dead letters to the commands.
func undecided(t *testing.T, name, target string) store.Reconciler {
	db, err := sqlconn.Open(target)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	effects := sqltx.New(db, sqltx.DialectOf(target), sqltx.Config{Name: name})
	require.NoError(t, effects.CreateTable(t.Context()))
	reconciler := effects.Reconciler()
	reconciler.Ask = func(context.Context, store.Record) (store.Verdict, error) { return store.Verdict{}, nil }
	return reconciler
}

func newLedgerFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "ledger.db")
	require.NoError(t, sqlconn.CreateSQLite(t.Context(), path))
	return path
}

func TestResolveFencesInTheRecordsOwnLedger(t *testing.T) {
	file, orders := newLedgerFile(t), pgtest.Database(t)
	pooled := pgtest.Pooler(t, orders)
	s := newShop(t, longAgo, storetest.WithReconcilers(undecided(t, "", file), undecided(t, "orders", pooled)))
	req := request("k")
	req.Reconciler = "orders"
	resolve := []string{"keys", "resolve", s.do(req, store.Verdict{}).ID.String(), "--no-effect", "--reason", "r", "--sqltx", file}

	_, text := s.idem(exitFailed, resolve...)
	require.Contains(t, text, `"orders" is not set up here`)
	require.Contains(t, text, "--sqltx NAME=DATABASE")
	s.idem(exitDone, append(resolve, "--sqltx", "orders="+pooled)...)
	require.Equal(t, 1, pgtest.Value[int](t, orders, "SELECT count(*) FROM idem_effects"))
}

func TestADistrustedRouteIsShownAndLeftToAnOperator(t *testing.T) {
	const route = "POST /pay/{id}"
	file := newLedgerFile(t)
	s := newShop(t, longAgo, storetest.WithReconcilers(undecided(t, "", file)))
	on := func(route, key string, verdict store.Verdict) string {
		req := request(key)
		req.Reconciler, req.Route = sqltx.Name, route
		return s.do(req, verdict).ID.String()
	}
	success, letter := on(route, "paid", executed(201, "")), on(route, "lost", store.Verdict{})

	out, _ := s.idem(exitDone, "status")
	for _, want := range []string{route, success, "--trust-route"} {
		require.Contains(t, out, want)
	}
	out, _ = s.idem(exitDone, "keys", "get", "lost")
	require.Contains(t, out, "left no row")
	require.Contains(t, s.records("keys", "get", "lost")[0].Distrusted, route)

	on("POST /other", "elsewhere", store.Verdict{})
	require.Empty(t, s.records("keys", "get", "elsewhere")[0].Distrusted)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"outcome":"no_effect"}`) }))
	defer service.Close()
	out, _ = s.idem(exitFailed, "keys", "reconcile", "--with", service.URL, "--sqltx", file, "-o", "json", "--dry-run")
	require.Equal(t, 1, counts(t, out)[settle.Refused], out)
	s.idem(exitDone, "keys", "resolve", s.records("keys", "get", "elsewhere")[0].ID.String(), "--no-effect", "--reason", "r", "--sqltx", file)
	out, _ = s.idem(exitFailed, "keys", "reconcile", "--with", service.URL, "--sqltx", file)
	require.Contains(t, out, "left no row")
	require.Equal(t, 1, s.deadLetters())

	s.idem(exitUsage, "settings", "set", "--trust-route", "POST /pay")
	_, text := s.idem(exitFailed, "settings", "set", "--trust-route", route)
	require.Contains(t, text, letter)
	s.idem(exitDone, "keys", "resolve", letter, "--no-effect", "--reason", "r", "--sqltx", file)
	s.idem(exitDone, "settings", "set", "--trust-route", route)
	out, _ = s.idem(exitDone, "status")
	require.NotContains(t, out, route)
}

func TestARefusedStartCreatesNoStore(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "data")
	for want, args := range map[string][]string{
		"idem's own --listen": {"--tenant", "single", "--upstream", "http://localhost:8080"},
		"--trusted-proxies":   {"--tenant", "header:X-Tenant", "--upstream", "http://127.0.0.1:3000"},
		"needs a secret":      {"--tenant", "single", "--upstream", "http://127.0.0.1:3000", "--reconcile", "http://billing.test"},
	} {
		_, text := idem(t, exitUsage, append([]string{"serve", "--data-dir", dir}, args...)...)
		require.Contains(t, text, want)
		_, err := os.Stat(dir)
		require.ErrorIs(t, err, os.ErrNotExist)
	}
}
