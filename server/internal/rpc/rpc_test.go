package rpc_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/idemconnect"
	"github.com/idem/idem/server/internal/rpc"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

// desk is one front end on a store, whose handler gives whatever outcome comes next.
type desk struct {
	*testing.T
	runner *store.Runner
	client client
	next   atomic.Pointer[outcome]
	runs   atomic.Int64
}

func onEachFront(t *testing.T, config server.Config, check func(*desk)) {
	t.Parallel()
	config.Breaker.Disabled = true
	for name, serve := range fronts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := &desk{T: t, runner: storetest.New(t)}
			d.client = serve(t, d.runner, config, d.handle)
			check(d)
		})
	}
}

func (d *desk) handle(_ context.Context, request *pb.SimpleRequest) outcome {
	run := d.runs.Add(1)
	request.Reset() // A handler is free to change it.
	if o := d.next.Swap(nil); o != nil {
		return *o
	}
	return outcome{receipt: fmt.Sprint("run-", run)}
}

func (d *desk) pay(key string) outcome {
	return d.send(charge, key, &pb.SimpleRequest{ResponseSize: 50})
}

func (d *desk) payWith(key string, o outcome) outcome {
	d.next.Store(&o)
	return d.pay(key)
}

func (d *desk) send(method, key string, request *pb.SimpleRequest) outcome {
	md := metadata.Pairs("tenant", "acme", server.HeaderID, "forged")
	if key != "" {
		md.Set(server.HeaderKey, key)
	}
	return d.client(d.Context(), method, request, md)
}

func idOf(key string) store.ID { return store.NewID("acme", "POST "+charge, key) }

func (d *desk) state(key string) store.State {
	r, _ := d.runner.Store().Get(d.Context(), idOf(key))
	return r.State
}

func failure(code codes.Code) *spb.Status { return &spb.Status{Code: int32(code), Message: "no"} }

func TestEachCodeHasASafeOutcome(t *testing.T) {
	const free = store.State(0)
	notInDoubt := map[codes.Code]store.State{
		codes.InvalidArgument: store.Failed, codes.NotFound: store.Failed, codes.AlreadyExists: store.Failed,
		codes.FailedPrecondition: store.Failed, codes.OutOfRange: store.Failed, codes.Unauthenticated: free, codes.PermissionDenied: free,
	}
	onEachFront(t, server.Config{}, func(d *desk) {
		for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
			key := code.String()
			want, listed := notInDoubt[code]
			if !listed {
				want = store.InDoubt
			}
			// In HTTP, this header would free the key.
			first := d.payWith(key, outcome{status: failure(code), header: metadata.Pairs("retry-after", "1")})
			assert.EqualValues(d, code, first.status.GetCode())
			require.Equal(d, want, d.state(key), key)
			switch retry := d.pay(key); want {
			case free:
				assert.Equal(d, []string{protocol.StateFree}, first.trailer.Get(server.HeaderState))
				assert.Contains(d, retry.receipt, "run-")
			case store.InDoubt:
				assert.Equal(d, protocol.OutcomeUnknown, retry.code, key)
			default:
				assert.True(d, retry.replayed() && proto.Equal(first.status, retry.status), key)
			}
		}

		d.payWith("relayed", outcome{status: failure(codes.PermissionDenied), relayed: true})
		assert.Equal(d, store.InDoubt, d.state("relayed"))
		for effect, want := range map[string]store.State{"none": free, "final": store.Failed, "nome": store.InDoubt} {
			got := d.payWith(effect, outcome{status: failure(codes.Unavailable), trailer: metadata.Pairs(server.HeaderEffect, effect)})
			assert.Equal(d, want, d.state(effect), effect)
			assert.Empty(d, got.trailer.Get(server.HeaderEffect))
		}
	})
}

func TestHeadersAndTrailersReplay(t *testing.T) {
	detail, err := anypb.New(&errdetails.ErrorInfo{Domain: "bank", Reason: "NO_FUNDS"})
	require.NoError(t, err)
	declined := &spb.Status{Code: int32(codes.FailedPrecondition), Message: "100% déclined", Details: []*anypb.Any{detail}}
	onEachFront(t, server.Config{}, func(d *desk) {
		for key, o := range map[string]outcome{"paid": {receipt: "r"}, "declined": {status: declined}} {
			o.header = metadata.Pairs("region", "eu", "region", "us", "token-bin", "\x00\xff\n", "set-cookie", "a=b", protocol.HeaderReplayed, "true")
			o.trailer = metadata.Pairs("cost", "3", "trace-bin", "\xfe\r")
			first, retry := d.payWith(key, o), d.pay(key)
			for _, got := range []outcome{first, retry} {
				assert.Equal(d, o.receipt, got.receipt)
				assert.True(d, proto.Equal(o.status, got.status), "%v", got.status)
				assert.Empty(d, got.code)
				assert.Equal(d, [][]string{{"eu", "us"}, {"\x00\xff\n"}, {"3"}, {"\xfe\r"}},
					[][]string{got.header["region"], got.header["token-bin"], got.trailer["cost"], got.trailer["trace-bin"]}, key)
			}
			assert.Equal(d, []bool{false, true}, []bool{first.replayed(), retry.replayed()})
			assert.Equal(d, [][]string{{"a=b"}, nil}, [][]string{first.header["set-cookie"], retry.header["set-cookie"]})
		}
		assert.EqualValues(d, 2, d.runs.Load())
	})
}

func TestErrorsHaveIdemsCodes(t *testing.T) {
	onEachFront(t, server.Config{}, func(d *desk) {
		is := func(got outcome, code codes.Code, ours protocol.Code) {
			d.Helper()
			assert.Equal(d, fmt.Sprint(code, ours), fmt.Sprint(codes.Code(got.status.GetCode()), got.code), got.status.GetMessage())
		}
		is(d.pay(""), codes.InvalidArgument, protocol.MissingKey)
		is(d.pay(strings.Repeat("k", 256)), codes.InvalidArgument, protocol.InvalidKey)
		is(d.client(d.Context(), charge, nil, metadata.Pairs(server.HeaderKey, "k")), codes.Unauthenticated, protocol.UnknownTenant)
		is(d.client(d.Context(), charge, nil, metadata.Pairs(server.HeaderKey, "k", "tenant", "banned")), codes.PermissionDenied, "")
		require.Zero(d, d.runs.Load())

		large := strings.Repeat("x", 2*store.MaxResponseBody)
		assert.Len(d, d.payWith("large", outcome{receipt: large}).receipt, len(large))
		is(d.pay("large"), codes.AlreadyExists, protocol.ResponseNotKept)
		is(d.send(charge, "large", &pb.SimpleRequest{}), codes.FailedPrecondition, protocol.PayloadMismatch)

		is(d.payWith("k", outcome{receipt: "not UTF-8: \xff"}), codes.Internal, "")
		doubted := d.pay("k")
		is(doubted, codes.Unavailable, protocol.OutcomeUnknown)
		details := status.FromProto(doubted.status).Details()
		require.Len(d, details, 2)
		assert.Equal(d, idOf("k").String(), details[0].(*errdetails.ErrorInfo).GetMetadata()["idempotency_id"])
		assert.EqualValues(d, 5, details[1].(*errdetails.RetryInfo).GetRetryDelay().GetSeconds())
	})
}

func TestAnOperatorsVerdictReplays(t *testing.T) {
	onEachFront(t, server.Config{}, func(d *desk) {
		settle := func(key string, status int, body string) outcome {
			d.payWith(key, outcome{status: failure(codes.Internal)})
			_, err := d.runner.Store().Resolve(d.Context(), idOf(key), store.Resolution{
				Verdict: store.Verdict{Outcome: store.Executed, Reason: "asked the bank", Response: store.Response{Status: status, Body: []byte(body)}},
			})
			require.NoError(d, err)
			return d.pay(key)
		}
		assert.Equal(d, "ch_1", settle("paid", http.StatusCreated, `{"username":"ch_1"}`).receipt)
		assert.True(d, proto.Equal(failure(codes.FailedPrecondition), settle("declined", http.StatusPaymentRequired, "no").status))
		assert.Equal(d, protocol.ResponseNotKept, settle("unfit", http.StatusOK, `{"usrname":"ch_1"}`).code)
	})
}

func TestRoutesApplyToMethods(t *testing.T) {
	onEachFront(t, server.Config{Routes: []server.Route{
		{Pattern: charge, KeyField: "/response_status/message", IgnoreFields: []string{"/payload/body"}, Labels: map[string]string{"amount": "body:/response_size"}},
		{Pattern: refund, Mode: server.Off},
	}}, func(d *desk) {
		send := func(key, ignored string, amount int32) outcome {
			return d.send(charge, "", &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Message: key}, Payload: &pb.Payload{Body: []byte(ignored)}, ResponseSize: amount})
		}
		assert.Equal(d, "run-1", send("a", "monday", 50).receipt)
		assert.Equal(d, "run-1", send("a", "tuesday", 50).receipt)
		assert.Equal(d, protocol.PayloadMismatch, send("a", "monday", 51).code)
		paid, err := d.runner.Store().Get(d.Context(), idOf("a"))
		require.NoError(d, err)
		assert.EqualValues(d, map[string]string{"amount": "50"}, paid.Labels)
		assert.Equal(d, "run-2", send("b", "monday", 50).receipt)
		assert.Contains(d, send("", "monday", 50).status.GetMessage(), "Send the field /response_status/message")
		assert.Equal(d, "run-3", d.send(refund, "k", nil).receipt)
		assert.Equal(d, "run-4", d.send(refund, "k", nil).receipt)
	})
}

func TestTenantRulesSeeMetadataAndThePeer(t *testing.T) {
	rules, err := tenant.New("header:Tenant", tenant.Config{}) // It believes only loopback.
	require.NoError(t, err)
	onEachFront(t, server.Config{Routes: []server.Route{{Pattern: charge, Tenant: rules.Main()}}}, func(d *desk) {
		assert.Equal(d, "run-1", d.pay("k").receipt)
		assert.Equal(d, "run-2", d.client(d.Context(), charge, nil, metadata.Pairs(server.HeaderKey, "k", "tenant", "globex")).receipt)
		assert.Equal(d, "run-1", d.pay("k").receipt)
	})
}

func TestOneRecordServesEveryProtocolAndAChangedRoute(t *testing.T) {
	t.Parallel()
	d := &desk{T: t, runner: storetest.New(t)}
	request := func() *pb.SimpleRequest { return &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Message: "order-1"}} }
	byField := server.Config{Routes: []server.Route{{Pattern: charge, KeyField: "/response_status/message", IgnoreFields: []string{"response_size"}}}}
	d.client = fronts["grpc-go"](t, d.runner, byField, d.handle)
	require.Equal(t, "run-1", d.send(charge, "", request()).receipt)
	for name, serve := range fronts {
		d.client = serve(t, d.runner, server.Config{}, d.handle)
		assert.Equal(t, "run-1", d.send(charge, "another", request()).receipt, name)
	}
}

func TestCallsThatOnlyReadPass(t *testing.T) {
	t.Parallel()
	d := &desk{T: t, runner: storetest.New(t)}
	d.client = fronts["Connect"](t, d.runner, server.Config{}, d.handle)
	assert.Equal(t, "run-1", d.send("/shop.Orders/Get", "", nil).receipt)

	guard, err := rpc.New(d.runner, tenantOf, server.Config{})
	require.NoError(t, err)
	_, answered := guard.Serve(t.Context(), rpc.Call{Procedure: "/grpc.health.v1.Health/Check"})
	assert.False(t, answered)

	reply, _ := guard.Serve(t.Context(), rpc.Call{Procedure: charge, Header: http.Header{"Tenant": {"acme"}, server.HeaderKey: {"k"}}, Message: "no protobuf"})
	assert.Equal(t, protocol.UnsupportedProtocol, rpc.CodeIn(reply.Status.GetDetails()))
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	for _, route := range []server.Route{{Pattern: "POST pay.example" + charge}, {Pattern: charge, ScopeHeaders: []string{"host"}}} {
		_, err := idemconnect.NewInterceptor(nil, tenantOf, server.Config{Routes: []server.Route{route}})
		assert.ErrorContains(t, err, "can't see the host")
	}
	_, err := rpc.New(nil, tenantOf, server.Config{Routes: []server.Route{{Pattern: charge, Labels: map[string]string{"charge": "response:/id"}}}})
	assert.ErrorContains(t, err, "store.AddLabel")
}
