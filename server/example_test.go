package server_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/lone"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleMiddleware() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()

	accounts := map[string]string{"Bearer sk_test_1": "acme"}
	tenant := func(r *http.Request) (string, error) { return accounts[r.Header.Get("Authorization")], nil }
	protect := must(server.Middleware(runner, tenant, server.Config{}))

	charges := 0
	api := protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := server.AttemptFrom(r)
		charges++ // a real handler gives attempt.ID to its payment provider as the key
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "charge %d for %s", charges, attempt.Tenant)
	}))

	for _, body := range []string{`{"amount": 50}`, `{"amount":50.0}`, `{"amount": 500}`} {
		r := httptest.NewRequest(http.MethodPost, "/v1/charges", strings.NewReader(body))
		r.Header.Set("Authorization", "Bearer sk_test_1")
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set(server.HeaderKey, "order-1017")
		w := httptest.NewRecorder()
		api.ServeHTTP(w, r)
		fmt.Printf("%d replayed=%t charges=%d\n", w.Code, w.Header().Get(server.HeaderReplayed) == "true", charges)
	}
	// Output:
	// 201 replayed=false charges=1
	// 201 replayed=true charges=1
	// 422 replayed=false charges=1
}

func ExampleFlowFrom() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()

	type Capture struct {
		Order  string `json:"order"`
		Amount int    `json:"amount"`
	}
	capture := must(flow.New(runner, "capture", func(f *flow.Run, c Capture) (Capture, error) {
		return flow.Step(f, "capture", func(context.Context, string) (Capture, error) {
			fmt.Println("capturing for", f.Tenant())
			return c, nil
		})
	}))
	mux := http.NewServeMux()
	mux.Handle("POST /orders/{id}/capture", server.FlowFrom(capture, func(r *http.Request) (Capture, error) {
		c, err := server.DecodeJSON[Capture](r)
		c.Order = r.PathValue("id")
		return c, err
	}))
	api := must(server.Middleware(runner, func(*http.Request) (string, error) { return "acme", nil }, server.Config{}))(mux)

	for range 2 {
		r := httptest.NewRequest(http.MethodPost, "/orders/1017/capture", strings.NewReader(`{"amount": 50}`))
		r.Header.Set(server.HeaderKey, "capture-1017")
		w := httptest.NewRecorder()
		api.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Body)
	}
	// Output:
	// capturing for acme
	// 200 {"order":"1017","amount":50}
	// 200 {"order":"1017","amount":50}
}

func ExampleConfig_Validate() {
	config := server.Config{Routes: []server.Route{
		{Pattern: "POST /v1/charges", IgnoreFields: []string{"/metadata/sent_at"}},
		{Pattern: "POST /v1/search", Mode: server.Off},
		{Pattern: "POST /v1/payouts", Reconciler: server.Rerun},
	}}
	if mistake, ok := errors.AsType[*server.ConfigError](config.Validate()); ok {
		fmt.Println(mistake.Route, mistake.Field)
	}
	// Output: 2 RerunWindow
}
