package rpc_test

import (
	"context"
	"testing"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/contract"
)

var endings = map[contract.Ending]codes.Code{
	contract.Paid: codes.OK, contract.Declined: codes.FailedPrecondition, contract.TurnedAway: codes.PermissionDenied, contract.Errored: codes.Internal,
}

func TestContract(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"grpc-go", "Connect"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			contract.Run(t, contract.FrontEnd{Start: fronts[name].start})
		})
	}
}

func (f front) start(t *testing.T, setup contract.Setup) contract.Caller {
	call := f(t, setup.Runner, server.Config{Wait: &setup.Wait, MaxExecution: setup.MaxExecution}, func(context.Context, *pb.SimpleRequest) outcome {
		answer := setup.Work()
		if answer.Ending == contract.Paid {
			return outcome{receipt: answer.Receipt}
		}
		return outcome{status: &spb.Status{Code: int32(endings[answer.Ending]), Message: answer.Receipt}}
	})
	return func(ctx context.Context, c contract.Call) (contract.Reply, error) {
		method := map[string]string{"charges": charge, "refunds": refund}[c.Operation]
		got := call(ctx, method, &pb.SimpleRequest{ResponseSize: int32(c.Amount)}, metadata.Pairs("tenant", c.Tenant, server.HeaderKey, c.Key))
		if got.code != "" {
			return contract.Reply{Code: got.code, Detail: got.status.GetMessage()}, nil
		}
		for ending, code := range endings {
			if int32(code) == got.status.GetCode() {
				return contract.Reply{Answer: contract.Answer{Ending: ending, Receipt: got.receipt + got.status.GetMessage()}, Replayed: got.replayed()}, nil
			}
		}
		return contract.Reply{}, status.ErrorProto(got.status)
	}
}
