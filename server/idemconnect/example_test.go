package idemconnect_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/idemconnect"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/lone"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleNewInterceptor() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()

	// A real one reads from r.Context() the account that an earlier interceptor has authenticated.
	tenant := func(*http.Request) (string, error) { return "acme", nil }
	protect := connect.WithInterceptors(must(idemconnect.NewInterceptor(runner, tenant, server.Config{})))

	// Generated code makes this handler and its client, and takes the same option.
	const procedure = "/shop.Payments/Charge"
	var charges atomic.Int64
	srv := httptest.NewServer(connect.NewUnaryHandlerSimple(procedure, func(context.Context, *wrapperspb.Int64Value) (*wrapperspb.StringValue, error) {
		return wrapperspb.String(fmt.Sprint("charge ", charges.Add(1))), nil
	}, protect))
	defer srv.Close()
	client := connect.NewClient[wrapperspb.Int64Value, wrapperspb.StringValue](srv.Client(), srv.URL+procedure)

	for _, amount := range []int64{50, 50, 500} {
		request := connect.NewRequest(wrapperspb.Int64(amount))
		request.Header().Set("Idempotency-Key", "order-1017")
		if response, err := client.CallUnary(context.Background(), request); err != nil {
			fmt.Println(idemconnect.CodeOf(err))
		} else {
			fmt.Println(response.Msg.GetValue())
		}
	}
	// Output:
	// charge 1
	// charge 1
	// PAYLOAD_MISMATCH
}
