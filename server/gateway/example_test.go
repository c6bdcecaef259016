package gateway_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"

	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/lone"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleNew() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()
	var charges atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "charge ", charges.Add(1)) }))
	defer upstream.Close()

	tenant := func(*http.Request) (string, error) { return "acme", nil } // See package tenant.
	front := must(gateway.New(runner, tenant, gateway.Config{Upstream: upstream.URL}))
	for range 2 {
		r := httptest.NewRequest(http.MethodPost, "/v1/charges", strings.NewReader("amount=50"))
		r.Header.Set("Idempotency-Key", "order-1017")
		w := httptest.NewRecorder()
		front.ServeHTTP(w, r)
		fmt.Println(w.Body)
	}
	// Output:
	// charge 1
	// charge 1
}
