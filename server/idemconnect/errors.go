package idemconnect

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/types/known/anypb"
)

// typeURLPrefix is what an Any has before the name of its type.
const typeURLPrefix = "type.googleapis.com/"

// coded returns a handler's error with the code that Connect would give it.
func coded(err error) *connect.Error {
	if failure, ok := errors.AsType[*connect.Error](err); ok && failure != nil {
		return failure
	}
	switch {
	case errors.Is(err, context.Canceled):
		return connect.NewError(connect.CodeCanceled, err)
	case errors.Is(err, context.DeadlineExceeded):
		return connect.NewError(connect.CodeDeadlineExceeded, err)
	}
	return connect.NewError(connect.CodeUnknown, err)
}

// metaOf reads a copy, since Meta writes to an error that has none, and calls may share one.
func metaOf(failure *connect.Error) http.Header {
	own := *failure
	return own.Meta()
}

func statusOf(failure *connect.Error) *spb.Status {
	// An error with the code 0 must not pass for a success.
	status := &spb.Status{Code: int32(cmp.Or(failure.Code(), connect.CodeUnknown)), Message: failure.Message()}
	for _, detail := range failure.Details() {
		status.Details = append(status.Details, &anypb.Any{TypeUrl: typeURLPrefix + detail.Type(), Value: detail.Bytes()})
	}
	return status
}

// errorOf undoes statusOf. cause is nil unless the handler has just returned it.
func errorOf(status *spb.Status, cause error) *connect.Error {
	if cause == nil {
		cause = errors.New(status.GetMessage())
	}
	failure := connect.NewError(connect.Code(status.GetCode()), cause)
	for _, packed := range status.GetDetails() {
		detail, _ := connect.NewErrorDetail(packed) // An Any is taken as it is.
		failure.AddDetail(detail)
	}
	return failure
}
