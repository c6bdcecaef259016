package sqltx_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An upstream books a payment. The gateway never gets the answer, and asks the
// reconciler what happened.
func ExampleEffects_Serve() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "ledger")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "ledger.db")
	check(sqlconn.CreateSQLite(ctx, path))
	db, err := sqlconn.Open(path)
	check(err)
	defer db.Close()
	_, err = db.ExecContext(ctx, "CREATE TABLE payments (id INTEGER PRIMARY KEY, cents INTEGER)")
	check(err)

	effects := sqltx.New(db, sqltx.SQLite, sqltx.Config{})
	check(effects.CreateTable(ctx))
	handler := func(w http.ResponseWriter, r *http.Request) {
		effects.Serve(w, r, func(ctx context.Context, tx sqltx.Tx) (store.Response, error) {
			var id int
			err := tx.QueryRowContext(ctx, "INSERT INTO payments (cents) VALUES (1999) RETURNING id").Scan(&id)
			return store.Response{Status: http.StatusCreated, Body: fmt.Appendf(nil, "payment %d", id)}, err
		})
	}

	id := store.NewID("acme", "POST /pay", "order-1")
	request := httptest.NewRequest(http.MethodPost, "/pay", nil)
	request.Header.Set("Idempotency-Id", id.String())
	request.Header.Set("Idempotency-Fence", "42")
	handler(httptest.NewRecorder(), request)

	verdict, err := effects.Reconciler().Ask(ctx, store.Record{ID: id, Fence: 42})
	check(err)
	fmt.Println(verdict.Outcome, verdict.Response.Status, string(verdict.Response.Body))
	// Output: executed 201 payment 1
}
