package rpc

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/idem/idem/store/protocol"
)

// Domain is that of the google.rpc.ErrorInfo in idem's own errors.
const Domain = "idem"

// statuses has the HTTP status with which a handler's code is judged and stored. Each is
// chosen for what protocol.Policy makes of it, so some differ from gRPC's usual mapping.
// Any other code is a 500, and so in doubt.
var statuses = map[codes.Code]int{
	codes.OK: http.StatusOK,

	// These are the handler's own answer to the request, and final. A call reaches an
	// interceptor only if its method exists, so NotFound is not about routing, as a 404 is.
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.AlreadyExists:      http.StatusConflict,
	codes.NotFound:           http.StatusGone,
	codes.FailedPrecondition: http.StatusPreconditionFailed,
	codes.OutOfRange:         http.StatusRequestedRangeNotSatisfiable,

	// These are about the caller, and free the key.
	codes.Unauthenticated:  http.StatusUnauthorized,
	codes.PermissionDenied: http.StatusForbidden,

	// These are in doubt. gRPC itself gives ResourceExhausted for a reply that is too large,
	// which comes after the effect, so it is no 429.
	codes.Canceled:          http.StatusRequestTimeout,
	codes.Unimplemented:     http.StatusNotImplemented,
	codes.Unavailable:       http.StatusServiceUnavailable,
	codes.DeadlineExceeded:  http.StatusGatewayTimeout,
	codes.ResourceExhausted: http.StatusInsufficientStorage,
}

// statusOf returns the HTTP status of a handler's reply.
func statusOf(r Reply) int {
	status, listed := statuses[codes.Code(r.Status.GetCode())]
	// Another service's refusal of the handler's credentials says nothing of what the handler
	// had done by then.
	if !listed || r.Relayed && (status == http.StatusUnauthorized || status == http.StatusForbidden) {
		return http.StatusInternalServerError
	}
	return status
}

// codeOf returns the code for an HTTP answer that no handler gave, such as an operator's verdict.
func codeOf(status int) codes.Code {
	for code, listed := range statuses {
		if listed == status && code != codes.OK {
			return code
		}
	}
	switch {
	case status == http.StatusTooManyRequests:
		return codes.ResourceExhausted
	case status < http.StatusInternalServerError:
		return codes.FailedPrecondition
	}
	return codes.Internal
}

// refusalCode returns the code for a tenant function's or a validation's own answer. It is not
// about the payment, so unless it is final it must not look like a decline.
func refusalCode(status int) codes.Code {
	switch {
	case status < http.StatusBadRequest:
		return codes.Unauthenticated // It redirects to a login.
	case status == http.StatusNotFound, status == http.StatusRequestTimeout, status >= http.StatusInternalServerError:
		return codes.Unavailable
	}
	return codeOf(status)
}

// problemCodes has the codes of idem's errors that are neither retryable, which makes them
// Unavailable, nor a fault in the request, which makes them InvalidArgument.
var problemCodes = map[protocol.Code]codes.Code{
	protocol.UnknownTenant:       codes.Unauthenticated,
	protocol.PayloadMismatch:     codes.FailedPrecondition,
	protocol.CredentialChanged:   codes.FailedPrecondition,
	protocol.KeyCancelled:        codes.FailedPrecondition,
	protocol.ResponseExpired:     codes.AlreadyExists,
	protocol.ResponseNotKept:     codes.AlreadyExists,
	protocol.UnsupportedProtocol: codes.Unimplemented,
}

// readProblem returns nil unless an answer is one of idem's errors.
func readProblem(header http.Header, body []byte) *protocol.Problem {
	var document struct {
		Code           protocol.Code `json:"code"`
		Detail         string        `json:"detail"`
		OriginalStatus int           `json:"original_status"`
		ID             string        `json:"idempotency_id"`
	}
	if header.Get("Content-Type") != "application/problem+json" || json.Unmarshal(body, &document) != nil || !document.Code.Known() {
		return nil
	}
	retryAfter, _ := strconv.Atoi(header.Get("Retry-After")) // It is 0 if there is none.
	return &protocol.Problem{Code: document.Code, Detail: document.Detail, OriginalStatus: document.OriginalStatus, ID: document.ID, RetryAfter: retryAfter}
}

// refuse returns one of idem's errors. It has no header, since gRPC's clients don't retry a
// call once they have got one.
func refuse(p *protocol.Problem) Reply {
	code, listed := problemCodes[p.Code]
	switch {
	case listed:
	case p.Code.Retryable():
		code = codes.Unavailable
	case p.Code == protocol.TooLarge || p.Status() == http.StatusBadRequest || p.Status() == http.StatusUnprocessableEntity:
		code = codes.InvalidArgument
	default:
		code = codes.FailedPrecondition
	}
	info := &errdetails.ErrorInfo{Domain: Domain, Reason: string(p.Code), Metadata: map[string]string{}}
	if p.ID != "" {
		info.Metadata["idempotency_id"] = p.ID
	}
	if p.OriginalStatus != 0 {
		info.Metadata["original_status"] = strconv.Itoa(p.OriginalStatus)
	}
	details := []proto.Message{info}
	if p.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Duration(p.RetryAfter) * time.Second)})
	}
	status := newStatus(code, p.Detail)
	for _, detail := range details {
		packed, _ := anypb.New(detail) // ASCII and numbers can't fail.
		status.Details = append(status.Details, packed)
	}
	return Reply{Status: status}
}

func newStatus(code codes.Code, message string) *spb.Status {
	return &spb.Status{Code: int32(code), Message: strings.ToValidUTF8(message, "\uFFFD")}
}

// CodeIn returns idem's code in an error's details, or "".
func CodeIn(details []*anypb.Any) protocol.Code {
	for _, detail := range details {
		var info errdetails.ErrorInfo
		if detail.UnmarshalTo(&info) == nil && info.GetDomain() == Domain {
			return protocol.Code(info.GetReason())
		}
	}
	return ""
}
