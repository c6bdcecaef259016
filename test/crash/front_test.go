package crash

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// front is the middleware or the gateway, before handlers that break sqltx's conditions.
// Its routes /named and /other name the database, and no other does.
type front struct {
	t        *testing.T
	url      string
	mux      *http.ServeMux
	effects  *sqltx.Effects[sqltx.Tx]
	store    *store.Store
	registry *prometheus.Registry
}

func onEachFront(t *testing.T, test func(*testing.T, *front)) {
	t.Parallel()
	for _, kind := range []string{"middleware", "gateway"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newFront(t, kind))
		})
	}
}

func newFront(t *testing.T, kind string) *front {
	path := filepath.Join(t.TempDir(), "ledger.db")
	require.NoError(t, sqlconn.CreateSQLite(t.Context(), path))
	db, err := sqlconn.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	f := &front{t: t, mux: http.NewServeMux(), effects: sqltx.New(db, sqltx.SQLite, sqltx.Config{}), registry: prometheus.NewRegistry()}
	require.NoError(t, f.effects.CreateTable(t.Context()))
	runner := storetest.New(t, storetest.WithReconcilers(f.effects.Reconciler()),
		storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Registerer = f.registry }))
	f.store = runner.Store()

	listen := func(handler http.Handler) string {
		s := httptest.NewServer(handler)
		t.Cleanup(s.Close)
		return s.URL
	}
	tenantOf := func(*http.Request) (string, error) { return tenant, nil }
	config := server.Config{Routes: []server.Route{{Pattern: "POST /named", Reconciler: sqltx.Name}, {Pattern: "POST /other", Reconciler: sqltx.Name}}}
	if kind == "gateway" {
		handler, err := gateway.New(runner, tenantOf, gateway.Config{Upstream: listen(f.mux), Server: config})
		require.NoError(t, err)
		f.url = listen(handler)
		return f
	}
	protect, err := server.Middleware(runner, tenantOf, config)
	require.NoError(t, err)
	f.url = listen(protect(f.mux))
	return f
}

func (f *front) post(path, key string) (status int, body string) {
	r, err := http.NewRequest(http.MethodPost, f.url+path, nil)
	require.NoError(f.t, err)
	r.Header.Set(server.HeaderKey, key)
	r.Close = true // or the client would itself resend after a broken connection
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(f.t, err)
	return response.StatusCode, string(text)
}

// awaitAnswer waits until the store has counted this answer of the reconciler's.
func (f *front) awaitAnswer(answer string) {
	testenv.Await(f.t, func() bool {
		families, _ := f.registry.Gather()
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				if family.GetName() == "idem_reconciles_total" && metric.GetLabel()[0].GetValue() == answer && metric.GetCounter().GetValue() > 0 {
					return true
				}
			}
		}
		return false
	})

}

func TestASuccessWithNoRowStopsNoEffect(t *testing.T) {
	onEachFront(t, func(t *testing.T, f *front) {
		var charges atomic.Int32
		f.mux.HandleFunc("/named", func(w http.ResponseWriter, _ *http.Request) {
			if charges.Add(1) == 6 {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(http.StatusCreated)
		})
		var crashed atomic.Bool
		f.mux.HandleFunc("/other", func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get(server.HeaderKey) == "crash" && !crashed.Swap(true) {
				panic(http.ErrAbortHandler)
			}
			f.effects.Serve(w, r, func(context.Context, sqltx.Tx) (store.Response, error) { return store.Response{Status: 201}, nil })
		})
		requirePaid := func(path, key string) {
			status, body := f.post(path, key)
			require.Equal(t, http.StatusCreated, status, body)
		}
		for n := range 5 {
			requirePaid("/named", strconv.Itoa(n))
			requirePaid("/other", strconv.Itoa(n))
		}
		f.post("/named", "crash")
		f.awaitAnswer("distrusted")
		_, body := f.post("/named", "crash")
		require.Contains(t, body, "OUTCOME_UNKNOWN")
		require.EqualValues(t, 6, charges.Load())

		// The route whose handler does write its rows is still believed.
		f.post("/other", "crash")
		f.awaitAnswer("no_effect")
		requirePaid("/other", "crash")
		status, err := f.store.Status(t.Context())
		require.NoError(t, err)
		require.Len(t, status.Distrusted, 1)
		require.Equal(t, "POST /named", status.Distrusted[0].Route)
	})
}

func TestARollbackFreesOnlyARouteThatNamesTheDatabase(t *testing.T) {
	onEachFront(t, func(t *testing.T, f *front) {
		var calls atomic.Int32
		f.mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
			calls.Add(1) // as a call to a provider would
			f.effects.Serve(w, r, func(context.Context, sqltx.Tx) (store.Response, error) {
				return store.Response{}, errors.New("deadlock")
			})
		})
		for range 2 {
			_, body := f.post("/unnamed", "k")
			require.Contains(t, body, "OUTCOME_UNKNOWN")
			require.EqualValues(t, 1, calls.Load())
		}
		for range 2 {
			_, body := f.post("/named", "k")
			require.Contains(t, body, "ROLLED_BACK")
		}
		require.EqualValues(t, 3, calls.Load())
	})
}
