package rpc_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/idemconnect"
	"github.com/idem/idem/server/idemgrpc"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// Two methods with the same types.
const (
	charge = pb.TestService_UnaryCall_FullMethodName
	refund = pb.TestService_CacheableUnaryCall_FullMethodName
)

// outcome is what a handler returns, and what a client gets. Binary metadata is in bytes.
type outcome struct {
	receipt string
	status  *spb.Status
	// relayed makes the error look like one that came from another service.
	relayed         bool
	header, trailer metadata.MD
	// code is idem's, as a client finds it.
	code protocol.Code
}

type (
	handler func(context.Context, *pb.SimpleRequest) outcome
	client  func(ctx context.Context, method string, request *pb.SimpleRequest, md metadata.MD) outcome
	// front serves a handler behind an interceptor, and returns a real client of it.
	front func(*testing.T, *store.Runner, server.Config, handler) client
)

var fronts = map[string]front{
	"grpc-go": func(t *testing.T, r *store.Runner, c server.Config, h handler) client {
		return grpcClient(t, serveGRPC(t, r, c, h))
	},
	"Connect": func(t *testing.T, r *store.Runner, c server.Config, h handler) client {
		return connectClient(t, serveConnect(t, r, c, h), connect.WithProtoJSON(), connect.WithSendGzip())
	},
	"Connect by gRPC": func(t *testing.T, r *store.Runner, c server.Config, h handler) client {
		return grpcClient(t, serveConnect(t, r, c, h))
	},
	"Connect by gRPC-Web": func(t *testing.T, r *store.Runner, c server.Config, h handler) client {
		return connectClient(t, serveConnect(t, r, c, h), connect.WithGRPCWeb())
	},
}

func tenantOf(r *http.Request) (string, error) {
	if r.Header.Get("Tenant") == "banned" {
		return "", &server.Refusal{Status: http.StatusForbidden, Body: []byte("banned")}
	}
	return r.Header.Get("Tenant"), nil
}

type service struct {
	pb.UnimplementedTestServiceServer
	handle handler
}

func (s service) UnaryCall(ctx context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	o := s.handle(ctx, request)
	if err := errors.Join(grpc.SendHeader(ctx, o.header), grpc.SetTrailer(ctx, o.trailer)); err != nil {
		return nil, err
	}
	if o.relayed {
		return nil, errors.Join(status.ErrorProto(o.status))
	}
	return &pb.SimpleResponse{Username: o.receipt}, status.ErrorProto(o.status)
}

func (s service) CacheableUnaryCall(ctx context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return s.UnaryCall(ctx, request)
}

func serveGRPC(t *testing.T, runner *store.Runner, config server.Config, h handler) (address string) {
	protect, err := idemgrpc.UnaryServerInterceptor(runner, tenantOf, config)
	require.NoError(t, err)
	srv := grpc.NewServer(grpc.UnaryInterceptor(protect))
	pb.RegisterTestServiceServer(srv, service{handle: h})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = srv.Serve(listener) }()
	t.Cleanup(srv.Stop)
	return listener.Addr().String()
}

func grpcClient(t *testing.T, address string) client {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return func(ctx context.Context, method string, request *pb.SimpleRequest, md metadata.MD) (o outcome) {
		var response pb.SimpleResponse
		err := conn.Invoke(metadata.NewOutgoingContext(ctx, md), method, request, &response, grpc.Header(&o.header), grpc.Trailer(&o.trailer))
		o.receipt, o.status, o.code = response.GetUsername(), status.Convert(err).Proto(), idemgrpc.CodeOf(err)
		return o
	}
}

func toHeader(dst http.Header, md metadata.MD) {
	for name, values := range md {
		for _, value := range values {
			if strings.HasSuffix(name, "-bin") {
				value = connect.EncodeBinaryHeader([]byte(value))
			}
			dst.Add(name, value)
		}
	}
}

func fromHeader(header http.Header) metadata.MD {
	md := metadata.MD{}
	for name, values := range header {
		for _, value := range values {
			if raw, err := connect.DecodeBinaryHeader(value); err == nil && strings.HasSuffix(name, "-Bin") {
				value = string(raw)
			}
			md.Append(name, value)
		}
	}
	return md
}

func serveConnect(t *testing.T, runner *store.Runner, config server.Config, h handler) (address string) {
	protect, err := idemconnect.NewInterceptor(runner, tenantOf, config)
	require.NoError(t, err)
	unary := func(ctx context.Context, request *connect.Request[pb.SimpleRequest]) (*connect.Response[pb.SimpleResponse], error) {
		o := h(ctx, request.Msg)
		// Connect has several ways to set metadata, and this uses each.
		info, _ := connect.CallInfoForHandlerContext(ctx)
		toHeader(info.ResponseHeader(), o.header)
		if o.status == nil {
			response := connect.NewResponse(&pb.SimpleResponse{Username: o.receipt})
			toHeader(response.Trailer(), o.trailer)
			return response, nil
		}
		failure := connect.NewError(connect.Code(o.status.GetCode()), errors.New(o.status.GetMessage()))
		if o.relayed {
			failure = connect.NewWireError(failure.Code(), failure.Unwrap())
		}
		for _, packed := range o.status.GetDetails() {
			detail, _ := connect.NewErrorDetail(packed)
			failure.AddDetail(detail)
		}
		toHeader(failure.Meta(), o.trailer)
		return nil, failure
	}
	mux := http.NewServeMux()
	for _, method := range []string{charge, refund} {
		mux.Handle(method, connect.NewUnaryHandler(method, unary, connect.WithInterceptors(protect)))
	}
	const read = "/shop.Orders/Get"
	mux.Handle(read, connect.NewUnaryHandler(read, unary, connect.WithInterceptors(protect), connect.WithIdempotency(connect.IdempotencyNoSideEffects)))
	srv := httptest.NewUnstartedServer(mux)
	srv.Config.Protocols = new(http.Protocols)
	srv.Config.Protocols.SetHTTP1(true)
	srv.Config.Protocols.SetUnencryptedHTTP2(true)
	srv.Start()
	t.Cleanup(srv.Close)
	return srv.Listener.Addr().String()
}

func connectClient(t *testing.T, address string, options ...connect.ClientOption) client {
	transport := new(http.Transport)
	t.Cleanup(transport.CloseIdleConnections)
	return func(ctx context.Context, method string, message *pb.SimpleRequest, md metadata.MD) outcome {
		request := connect.NewRequest(message)
		toHeader(request.Header(), md)
		response, err := connect.NewClient[pb.SimpleRequest, pb.SimpleResponse](&http.Client{Transport: transport}, "http://"+address+method, options...).CallUnary(ctx, request)
		failure, failed := errors.AsType[*connect.Error](err)
		if !failed {
			return outcome{receipt: response.Msg.GetUsername(), header: fromHeader(response.Header()), trailer: fromHeader(response.Trailer())}
		}
		// Its client does not keep an error's header and trailer apart.
		o := outcome{header: fromHeader(failure.Meta()), trailer: fromHeader(failure.Meta()), code: idemconnect.CodeOf(err)}
		o.status = &spb.Status{Code: int32(failure.Code()), Message: failure.Message()}
		for _, detail := range failure.Details() {
			o.status.Details = append(o.status.Details, &anypb.Any{TypeUrl: "type.googleapis.com/" + detail.Type(), Value: detail.Bytes()})
		}
		return o
	}
}

func (o outcome) replayed() bool { return len(o.header.Get(protocol.HeaderReplayed)) > 0 }
