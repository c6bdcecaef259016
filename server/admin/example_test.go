package admin_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/lone"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// The admin port can listen before the store is open.
func ExampleNew() {
	port := admin.New(admin.Config{})
	ready := func() {
		w := httptest.NewRecorder()
		port.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/readyz", nil))
		fmt.Println(w.Code)
	}
	ready()

	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()
	port.Follow(runner)
	ready()
	// Output:
	// 503
	// 200
}
