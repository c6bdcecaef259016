// Package idemconnect is a Connect interceptor that runs a retried unary call once, whether it
// comes by the Connect protocol, gRPC or gRPC-Web.
//
// It is the middleware of package server, to which a call is "POST /package.Service/Method".
// A protected handler finds its attempt with store.AttemptFrom, and differs from a plain one
// in these ways:
//   - Its context ends at the route's MaxExecution, and not at the caller's deadline.
//   - It runs in a goroutine of its own, and may outlive the call.
//
// Package idemgrpc describes the replays, errors and fingerprints of both.
package idemconnect

import (
	"context"
	"errors"
	"maps"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/rpc"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// NewInterceptor protects every unary method but health checks and those whose
// idempotency_level is NO_SIDE_EFFECTS. Streams and clients pass. The arguments are those of
// server.Middleware. The request that tenant gets has the call's context, header and peer, but
// no Host, which Connect does not give to interceptors.
//
// List it after authentication and rate limits: a replay skips all that comes later.
func NewInterceptor(runner *store.Runner, tenant server.TenantFunc, config server.Config) (connect.Interceptor, error) {
	if err := checkHosts(config); err != nil {
		return nil, err
	}
	guard, err := rpc.New(runner, tenant, config)
	if err != nil {
		return nil, err
	}
	return connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
			spec := request.Spec()
			if spec.IsClient || spec.IdempotencyLevel == connect.IdempotencyNoSideEffects {
				return next(ctx, request)
			}
			call := rpc.Call{
				Procedure: spec.Procedure, Header: request.Header().Clone(), RemoteAddr: request.Peer().Addr, Message: request.Any(),
				Handle: func(ctx context.Context) rpc.Reply { return handle(ctx, request, next) },
			}
			call.Method, _ = spec.Schema.(protoreflect.MethodDescriptor)
			maps.DeleteFunc(request.Header(), func(name string, _ []string) bool { return identity.Reserved(name) })
			reply, answered := guard.Serve(ctx, call)
			if !answered {
				return next(ctx, request)
			}
			return respond(ctx, reply)
		}
	}), nil
}

// checkHosts refuses a route that depends on the host. It would match no call, or would give
// one host's response to another.
func checkHosts(config server.Config) error {
	for i, route := range config.Routes {
		if identity.NeedsHost(route.Pattern, route.ScopeHeaders) {
			return &server.ConfigError{Route: i, Pattern: route.Pattern, Field: "Pattern", Err: errors.New(
				"a Connect interceptor can't see the host: leave it out of the pattern and of ScopeHeaders, and make it part of the tenant")}
		}
	}
	return nil
}

func handle(ctx context.Context, request connect.AnyRequest, next connect.UnaryFunc) rpc.Reply {
	reply := rpc.Reply{Header: http.Header{}, Trailer: http.Header{}}
	if info, ok := connect.CallInfoForHandlerContext(ctx); ok {
		ctx = &heldContext{ctx, &heldInfo{info, reply.Header, reply.Trailer}}
	}
	response, err := next(ctx, request)
	if err == nil {
		rpc.Merge(reply.Header, response.Header())
		rpc.Merge(reply.Trailer, response.Trailer())
		reply.Message = response.Any()
		return reply
	}
	failure := coded(err)
	reply.Status, reply.Err, reply.Relayed = statusOf(failure), failure.Unwrap(), connect.IsWireError(err)
	if !reply.Relayed { // Connect sends no other service's metadata on.
		rpc.Merge(reply.Trailer, metaOf(failure))
	}
	return reply
}

func respond(ctx context.Context, reply rpc.Reply) (connect.AnyResponse, error) {
	if reply.Status == nil {
		out := response{new(connect.Response[struct{}]), reply.Message}
		rpc.Merge(out.Header(), reply.Header)
		rpc.Merge(out.Trailer(), reply.Trailer)
		return out, nil
	}
	failure := errorOf(reply.Status, reply.Err)
	rpc.Merge(failure.Meta(), reply.Trailer)
	if info, ok := connect.CallInfoForHandlerContext(ctx); ok {
		rpc.Merge(info.ResponseHeader(), reply.Header)
	}
	return nil, failure
}

// response is a connect.AnyResponse for a message whose type is known only at run time.
type response struct {
	*connect.Response[struct{}]
	message any
}

func (r response) Any() any { return r.message }

// heldContext gives a handler a CallInfo of its own. The call's must not be written to by a
// handler that has outlived it, and Connect has no other way to replace it.
type heldContext struct {
	context.Context
	info *heldInfo
}

func (c *heldContext) Value(key any) any {
	value := c.Context.Value(key)
	if info, ok := value.(connect.CallInfo); ok && info == c.info.CallInfo {
		return c.info
	}
	return value
}

type heldInfo struct {
	connect.CallInfo
	header, trailer http.Header
}

func (i *heldInfo) ResponseHeader() http.Header  { return i.header }
func (i *heldInfo) ResponseTrailer() http.Header { return i.trailer }

// CodeOf returns idem's code in the error of a call, or "" if the error is not idem's.
func CodeOf(err error) protocol.Code {
	if err == nil {
		return ""
	}
	return rpc.CodeIn(statusOf(coded(err)).GetDetails())
}
