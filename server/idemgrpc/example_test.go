package idemgrpc_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/idemgrpc"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/lone"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// payments stands in for your service, and its response's Username for a receipt.
type payments struct {
	grpc_testing.UnimplementedTestServiceServer
	charges atomic.Int64
}

func (p *payments) UnaryCall(context.Context, *grpc_testing.SimpleRequest) (*grpc_testing.SimpleResponse, error) {
	return &grpc_testing.SimpleResponse{Username: fmt.Sprint("charge ", p.charges.Add(1))}, nil
}

func ExampleUnaryServerInterceptor() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()

	// A real one reads from r.Context() the account that an earlier interceptor has authenticated.
	tenant := func(*http.Request) (string, error) { return "acme", nil }
	srv := grpc.NewServer(grpc.ChainUnaryInterceptor(must(idemgrpc.UnaryServerInterceptor(runner, tenant, server.Config{}))))
	grpc_testing.RegisterTestServiceServer(srv, new(payments))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = srv.Serve(listener) }()
	defer srv.Stop()

	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(context.Background(), "idempotency-key", "order-1017")
	for _, amount := range []int32{50, 50, 500} {
		response, err := grpc_testing.NewTestServiceClient(conn).UnaryCall(ctx, &grpc_testing.SimpleRequest{ResponseSize: amount})
		fmt.Printf("%q %q\n", response.GetUsername(), idemgrpc.CodeOf(err))
	}
	// Output:
	// "charge 1" ""
	// "charge 1" ""
	// "" "PAYLOAD_MISMATCH"
}
