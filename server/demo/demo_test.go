package demo_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
)

const (
	asJSON = "application/json"
	asForm = "application/x-www-form-urlencoded"
)

func sqliteFile(t testing.TB) string { return filepath.Join(t.TempDir(), "ledger.db") }

func open(t *testing.T, target string) *demo.Ledger {
	ledger, err := demo.OpenLedger(t.Context(), target, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, ledger.Close()) })
	return ledger
}

func onBoth(t *testing.T, test func(t *testing.T, target string)) {
	t.Parallel()
	for name, target := range map[string]func(testing.TB) string{"sqlite": sqliteFile, "postgres": pgtest.Database} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target(t))
		})
	}
}

func post(handler http.Handler, contentType, body string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/charges", strings.NewReader(body))
	r.Header.Set("Content-Type", contentType)
	r.Header.Set(server.HeaderKey, "one key")
	handler.ServeHTTP(w, r)
	return w
}

func get(handler http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func TestLedgerAloneBooksEveryRequest(t *testing.T) {
	onBoth(t, func(t *testing.T, target string) {
		ledger := open(t, target)
		require.JSONEq(t, `{"charges": 0, "balanced": true, "totals": []}`, get(ledger, "/v1/ledger").Body.String())
		for _, order := range [][2]string{
			{asJSON, `{"amount": 1999, "currency": "usd", "customer": "ann", "description": "'); é"}`},
			{"Application/JSON; charset=utf-8", "\ufeff{\"amount\":1999,\r\n\"currency\":\"USD\",\"customer\":\"ann\",\"description\":\"'); é\",\"extra\":1}\r\n"},
			{asForm, "amount=1999&currency=Usd&customer=ann&description=')%3B+%C3%A9\r\n"},
		} {
			w := post(ledger, order[0], order[1])
			require.Equal(t, http.StatusCreated, w.Code, w.Body)
			var charge demo.Charge
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &charge))
			require.Equal(t, demo.Charge{ID: charge.ID, Amount: 1999, Currency: "usd", Customer: "ann", Description: "'); é", Created: charge.Created}, charge)
			require.Equal(t, w.Body.String(), get(ledger, w.Header().Get("Location")).Body.String())
		}
		require.Equal(t, http.StatusCreated, post(ledger, asForm, "amount=99999999&currency=jpy").Code)

		ledger = open(t, target)
		require.JSONEq(t, `{"charges": 4, "balanced": true, "totals": [
			{"currency": "jpy", "debits": 99999999, "credits": 99999999}, {"currency": "usd", "debits": 5997, "credits": 5997}]}`,
			get(ledger, "/v1/ledger").Body.String())
		require.Contains(t, get(ledger, "/v1/ledger?customer=guest").Body.String(), `"charges":1,`)
		for path, status := range map[string]int{"/healthz": 200, "/v1/charges/ch_0": 404, "/v1/charges/%00": 404, "/v1/ledger?customer=%00": 400} {
			require.Equal(t, status, get(ledger, path).Code, path)
		}

		db, err := sqlconn.Open(target)
		require.NoError(t, err)
		defer db.Close()
		_, err = db.Exec("DELETE FROM entries WHERE credit = 99999999")
		require.NoError(t, err)
		require.Contains(t, get(ledger, "/v1/ledger").Body.String(), `"balanced":false`)
	})
}

func TestBadOrderLeavesItsKeyFree(t *testing.T) {
	t.Parallel()
	ledger := open(t, sqliteFile(t))
	protect, err := server.Middleware(storetest.New(t, storetest.WithReconcilers(ledger.Reconciler())),
		func(*http.Request) (string, error) { return "acme", nil }, server.Config{Routes: []server.Route{demo.ChargeRoute()}})
	require.NoError(t, err)
	api := protect(ledger)
	for _, c := range []struct {
		contentType, body string
		status            int
		cause             string
	}{
		{asJSON, `{"amount": 19.99, "currency": "usd"}`, 422, "minor unit"},
		{asJSON, `{"amount": "1999", "currency": "usd"}`, 422, "amount"},
		{asJSON, `{"amount": 18446744073709551617, "currency": "usd"}`, 422, "amount"},
		{asJSON, `{"currency": "usd"}`, 422, "amount"},
		{asJSON, `{"amount": 1, "amount": 2, "currency": "usd"}`, 400, "repeated"},
		{asJSON, `{"amount": 1`, 400, "not JSON"},
		{asForm, "amount=0&currency=usd", 422, "amount"},
		{asForm, "amount=-1&currency=usd", 422, "amount"},
		{asForm, "amount=100000000&currency=usd", 422, "amount"},
		{asForm, "amount=1&amount=2&currency=usd", 400, "repeats amount"},
		{asForm, "amount=1&currency=dollars", 422, "currency"},
		{asForm, "amount=1&currency=usd&customer=a+b", 422, "customer"},
		{asForm, "amount=1&currency=usd&description=%00", 422, "description"},
		{asForm, "amount=1&currency=usd&description=%ff", 422, "description"},
		{asForm, "amount=%", 400, "form"},
		{asForm, `{"amount": 1, "currency": "usd"}`, 400, "looks like JSON"},
		{"text/plain", "amount=1&currency=usd", 400, "Content-Type"},
		{asForm, strings.Repeat("x", 1<<17), 413, "at most"},
	} {
		w := post(api, c.contentType, c.body)
		require.Equal(t, c.status, w.Code, c.cause)
		require.Contains(t, w.Body.String(), c.cause)
	}
	first, again := post(api, asForm, "amount=1&currency=usd"), post(api, asForm, "currency=usd&amount=1")
	require.Equal(t, http.StatusCreated, first.Code)
	require.Equal(t, first.Body, again.Body)
	require.Contains(t, get(api, "/v1/ledger").Body.String(), `"charges":1,`)
}
