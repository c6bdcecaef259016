package demo_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/idem/idem/server/demo"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// With no protection, a retry is a second charge.
func ExampleOpenLedger() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	ledger := must(demo.OpenLedger(context.Background(), filepath.Join(dir, "ledger.db"), nil))
	defer ledger.Close()

	for range 2 {
		r := httptest.NewRequest(http.MethodPost, "/v1/charges", strings.NewReader(`{"amount": 50, "currency": "usd"}`))
		r.Header.Set("Content-Type", "application/json")
		ledger.ServeHTTP(httptest.NewRecorder(), r)
	}
	fmt.Println("charges:", must(ledger.Summary(context.Background(), "")).Charges)
	// Output: charges: 2
}
