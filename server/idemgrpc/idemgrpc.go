package idemgrpc

import (
	"context"
	"errors"
	"maps"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/rpc"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// UnaryServerInterceptor protects every unary method but health checks and those whose
// idempotency_level is NO_SIDE_EFFECTS. The arguments are those of server.Middleware. The
// request that tenant gets has the call's context, metadata and peer.
//
// Chain it after authentication and rate limits: a replay skips all that comes later.
func UnaryServerInterceptor(runner *store.Runner, tenant server.TenantFunc, config server.Config) (grpc.UnaryServerInterceptor, error) {
	guard, err := rpc.New(runner, tenant, config)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		incoming, _ := metadata.FromIncomingContext(ctx)
		maps.DeleteFunc(incoming, func(name string, _ []string) bool { return identity.Reserved(name) })
		ctx = metadata.NewIncomingContext(ctx, incoming)

		call := rpc.Call{
			Procedure: info.FullMethod, Header: headerOf(incoming), Host: strings.Join(incoming[":authority"], ""), Message: request,
			Handle: func(ctx context.Context) rpc.Reply { return handle(ctx, request, info, handler) },
		}
		if from, ok := peer.FromContext(ctx); ok && from.Addr != nil {
			call.RemoteAddr = from.Addr.String()
			if secure, ok := from.AuthInfo.(credentials.TLSInfo); ok {
				call.TLS = &secure.State
			}
		}
		reply, answered := guard.Serve(ctx, call)
		if !answered {
			return handler(ctx, request)
		}
		// These fail only if an outer interceptor has sent the header, or the caller has gone.
		_ = grpc.SetHeader(ctx, metadataOf(reply.Header))
		_ = grpc.SetTrailer(ctx, metadataOf(reply.Trailer))
		switch {
		case reply.Err != nil:
			return nil, reply.Err
		case reply.Status != nil:
			return nil, status.ErrorProto(reply.Status)
		}
		return reply.Message, nil
	}, nil
}

func handle(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply rpc.Reply) {
	stream := &heldStream{method: info.FullMethod}
	reply.Message, reply.Err = handler(grpc.NewContextWithServerTransportStream(ctx, stream), request)
	reply.Header, reply.Trailer = stream.held()
	if reply.Err == nil {
		return reply
	}
	// This is how grpc-go reads a handler's error.
	own, ok := status.FromError(reply.Err)
	if !ok {
		own = status.FromContextError(reply.Err)
	} else if own.Code() == codes.OK {
		own = status.New(codes.Unknown, own.Message())
		reply.Err = own.Err()
	}
	// A handler has no cause to wrap a status that it made itself.
	_, bare := reply.Err.(interface{ GRPCStatus() *status.Status }) // It is false for one that is wrapped.
	reply.Status, reply.Relayed = own.Proto(), !bare
	return reply
}

// CodeOf returns idem's code in the error of a call, or "" if the error is not idem's.
func CodeOf(err error) protocol.Code {
	var failure interface{ GRPCStatus() *status.Status }
	if !errors.As(err, &failure) {
		return ""
	}
	return rpc.CodeIn(failure.GRPCStatus().Proto().GetDetails())
}
