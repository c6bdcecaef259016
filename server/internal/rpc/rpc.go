// Package rpc protects unary calls, for the interceptors of grpc-go and Connect.
//
// It hands each call to the middleware as the HTTP request "POST /package.Service/Method", and
// the handler's reply as an HTTP response. So routes, tenants, scopings, limits and errors are
// the middleware's own, and one record serves a call whichever protocol it comes back in.
package rpc

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/labels"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Call is one unary call. Here and in Reply, metadata is as on the wire: a value whose name
// ends in "-bin" is in base64.
type Call struct {
	// Procedure is "/package.Service/Method". Method may be nil, and is then looked up.
	Procedure string
	Method    protoreflect.MethodDescriptor

	Header           http.Header
	Host, RemoteAddr string
	TLS              *tls.ConnectionState
	Message          any
	// Handle runs the handler. It may outlive Guard.Serve.
	Handle func(context.Context) Reply
}

// Reply is a handler's answer, a replay, or one of idem's errors.
type Reply struct {
	// Status is nil for a success, which has a Message.
	Status  *spb.Status
	Message any
	// Err is the handler's own error, for outer interceptors to see.
	Err error
	// Relayed tells that the error is one that the handler got from another service.
	Relayed         bool
	Header, Trailer http.Header
}

// Guard is the middleware, for calls.
type Guard struct {
	protect func(http.Handler) http.Handler
}

// New takes the arguments of server.Middleware.
func New(runner *store.Runner, tenant server.TenantFunc, config server.Config) (*Guard, error) {
	for i, route := range config.Routes {
		if route.KeyQuery != "" {
			return nil, &server.ConfigError{Route: i, Pattern: route.Pattern, Field: "KeyQuery", Err: errors.New("a call has no query: use KeyField")}
		}
		if route.Webhook {
			return nil, &server.ConfigError{Route: i, Pattern: route.Pattern, Field: "Webhook", Err: errors.New("only an HTTP route can be a webhook's")}
		}
		if sources, _ := labels.Parse(route.Labels); sources.NeedResponse() { // Middleware reports other mistakes.
			return nil, &server.ConfigError{Route: i, Pattern: route.Pattern, Field: "Labels", Err: errors.New(
				"a call's response is not JSON: have the handler call store.AddLabel")}
		}
	}
	config.CORSOrigins = nil // No browser sees the headers of these responses.
	protect, err := server.Middleware(runner, tenant, config)
	return &Guard{protect}, err
}

// Serve answers a call. It reports false, and has done nothing, if the call is to pass
// unprotected.
func (g *Guard) Serve(ctx context.Context, call Call) (reply Reply, answered bool) {
	if call.Method == nil {
		call.Method = findMethod(call.Procedure)
	}
	if onlyReads(call) {
		return Reply{}, false
	}
	var passed atomic.Bool
	var own atomic.Pointer[Reply]
	var got answer
	whole := got.from(g.protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only the middleware sets this header. The context's attempt could be an outer one.
		if r.Header.Get(server.HeaderID) == "" {
			passed.Store(true)
			return
		}
		first := write(w, call.Handle(r.Context()))
		own.Store(&first)
	})), newRequest(ctx, call))

	header, body := got.Header(), got.body.Bytes()
	switch first := own.Load(); {
	case passed.Load():
		return Reply{}, false
	case !whole:
		return refuse(protocol.NewProblem(protocol.OutcomeUnknown, "")), true
	case header.Get(protocol.HeaderReplayed) != "":
		return replay(call.Method, got.status, header, body), true
	case first != nil && header.Get(headerCode) != "":
		if state := header.Get(protocol.HeaderState); state != "" {
			first.Trailer = Merge(first.Trailer, http.Header{protocol.HeaderState: {state}})
		}
		return *first, true
	}
	if p := readProblem(header, body); p != nil {
		return refuse(p), true
	}
	return Reply{Status: textStatus(refusalCode(got.status), got.status, body)}, true
}

func findMethod(procedure string) protoreflect.MethodDescriptor {
	name := strings.ReplaceAll(strings.TrimPrefix(procedure, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name)) // A service may be written by hand.
	method, _ := found.(protoreflect.MethodDescriptor)
	return method
}

// onlyReads reports whether a call is what a GET is to HTTP.
func onlyReads(call Call) bool {
	if call.Method != nil {
		options, _ := call.Method.Options().(*descriptorpb.MethodOptions)
		if options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS {
			return true
		}
	}
	return strings.HasPrefix(call.Procedure, "/grpc.health.v1.Health/")
}

func newRequest(ctx context.Context, call Call) *http.Request {
	header := Merge(nil, call.Header)
	// These are about the bytes on the wire, which have been decoded.
	for _, name := range [...]string{"Content-Encoding", "Content-Length", "Accept-Encoding", "Expect"} {
		delete(header, name)
	}
	header.Set("Content-Type", protobufType)
	return (&http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: call.Procedure}, RequestURI: call.Procedure, Proto: "HTTP/2.0", ProtoMajor: 2,
		Header: header, Host: call.Host, RemoteAddr: call.RemoteAddr, TLS: call.TLS, Body: newBody(call.Message), ContentLength: -1,
	}).WithContext(ctx)
}

// Merge adds the values of src to dst, under canonical names, and returns dst. It makes one if
// dst is nil.
func Merge(dst, src http.Header) http.Header {
	if dst == nil {
		dst = make(http.Header, len(src))
	}
	for name, values := range src {
		name = http.CanonicalHeaderKey(name)
		dst[name] = append(dst[name], values...)
	}
	return dst
}

// answer is the middleware's response.
type answer struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func (a *answer) Header() http.Header         { return a.header }
func (a *answer) WriteHeader(status int)      { a.status = status }
func (a *answer) Write(p []byte) (int, error) { return a.body.Write(p) }

// from takes the answer to r, and reports false if the middleware broke it off.
func (a *answer) from(h http.Handler, r *http.Request) (whole bool) {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // It is never wrapped.
			panic(cause)
		}
	}()
	a.header = http.Header{}
	h.ServeHTTP(a, r)
	return true
}
