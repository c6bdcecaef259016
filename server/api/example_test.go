package api_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/idem/idem/server/api"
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
	const bearer = "an-example-token-that-is-long-enough"
	keys := must(api.New(runner, api.Config{Tokens: must(api.ParseTokens(bearer + " acme"))}))

	// Two workers claim one key, each with a random token of its own.
	for _, token := range []string{"9d41c2a07be35f68", "e07a5b19c4d8f326"} {
		r := httptest.NewRequest(http.MethodPost, "/v1/claims", strings.NewReader(
			`{"endpoint": "POST /charges", "key": "order-1017", "payload": {"amount": 50}, "wait_seconds": 0, "token": "`+token+`"}`))
		r.Header.Set("Authorization", "Bearer "+bearer)
		w := httptest.NewRecorder()
		keys.ServeHTTP(w, r)
		fmt.Println(w.Code)
	}
	// Output:
	// 201
	// 409
}
