package protocol

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem/store/record"
)

// Code names a kind of error. Callers branch on it, so the values never change.
type Code string

// The codes.
const (
	MissingKey          Code = "MISSING_IDEMPOTENCY_KEY"
	InvalidKey          Code = "INVALID_IDEMPOTENCY_KEY"
	AmbiguousPath       Code = "AMBIGUOUS_PATH"
	MalformedPayload    Code = "MALFORMED_PAYLOAD"
	InvalidRequest      Code = "INVALID_REQUEST"
	UnknownTenant       Code = "UNKNOWN_TENANT"
	NotFound            Code = "NOT_FOUND"
	MethodNotAllowed    Code = "METHOD_NOT_ALLOWED"
	RequestTimeout      Code = "REQUEST_TIMEOUT"
	InFlight            Code = "REQUEST_IN_FLIGHT"
	CredentialChanged   Code = "CREDENTIAL_CHANGED"
	TooEarly            Code = "TOO_EARLY"
	ClaimLost           Code = "CLAIM_LOST"
	KeyCancelled        Code = "KEY_CANCELLED"
	ResponseExpired     Code = "RESPONSE_EXPIRED"
	ResponseNotKept     Code = "RESPONSE_NOT_KEPT"
	TooLarge            Code = "REQUEST_TOO_LARGE"
	UnsupportedProtocol Code = "UNSUPPORTED_PROTOCOL"
	PayloadMismatch     Code = "PAYLOAD_MISMATCH"
	InvalidPayload      Code = "INVALID_PAYLOAD"
	RolledBack          Code = "ROLLED_BACK"
	UpstreamUnreachable Code = "UPSTREAM_UNREACHABLE"
	UpstreamFailed      Code = "UPSTREAM_FAILED"
	OutcomeUnknown      Code = "OUTCOME_UNKNOWN"
	StoreUnavailable    Code = "STORE_UNAVAILABLE"
	TenantUnavailable   Code = "TENANT_UNAVAILABLE"
	Overloaded          Code = "OVERLOADED"
)

// Outcome is the code as a label of idem_requests_total.
func (c Code) Outcome() string { return strings.ToLower(string(c)) }

// Codes returns every code, sorted.
func Codes() []Code { return slices.Sorted(maps.Keys(kinds)) }

// Known reports whether c is one of idem's codes.
func (c Code) Known() bool { return kinds[c].status != 0 }

// Retryable reports whether the same request is safe to send again, and may then get
// another answer.
func (c Code) Retryable() bool { return kinds[c].retryAfter > 0 || c == RequestTimeout }

// IdempotencyError is the error.type of the errors that are about a key's earlier use.
const IdempotencyError = "idempotency_error"

// The values of error.type, by which Stripe's SDKs choose an exception class.
const (
	badRequest  = "invalid_request_error"
	idempotency = IdempotencyError
	credentials = "authentication_error"
	ourFault    = "api_error"
)

// A refusal says nothing about earlier tries, one of which may have run with its answer
// lost. So all advice keeps the key, unless that key is known to be finished.
const (
	retrySameKey = "This request started nothing. Retry with the same key."
	correctIt    = "Correct it and send it again, with the same key."
	mismatch     = "This key was first used with a different request, which "
	repeatFirst  = "Repeat that request exactly, with the same key, to learn its outcome. Another key could run it twice."
)

var kinds = map[Code]struct {
	status     int
	family     string
	retryAfter int
	detail     string
}{
	MissingKey:       {400, badRequest, 0, "Send an Idempotency-Key header: one unique value for each operation, and the same value on every retry."},
	InvalidKey:       {400, badRequest, 0, "Send one key of 1 to 255 printable ASCII characters."},
	AmbiguousPath:    {400, badRequest, 0, "This path can be read as either of two routes. Send it without dot segments, backslashes or escaped slashes."},
	MalformedPayload: {400, badRequest, 0, "The body cannot be read. " + correctIt},
	InvalidRequest:   {400, badRequest, 0, "The request is not valid. " + correctIt},
	UnknownTenant:    {401, credentials, 0, "The request does not say who sent it. Send it again with valid credentials and the same key."},
	NotFound:         {404, badRequest, 0, "There is nothing here. Check the path and the id."},
	MethodNotAllowed: {405, badRequest, 0, "Use a method that the Allow header lists."},
	RequestTimeout:   {408, badRequest, 0, "The body arrived too slowly. " + retrySameKey},
	InFlight:         {409, idempotency, 1, "A request with this key is still running. Retry with the same key to get its result."},
	CredentialChanged: {409, idempotency, 0, "This key and request first came with another credential, and have run or may have. " +
		"Ask the service for that result, or repeat the request with that credential. Another key could run it twice."},
	TooEarly:            {409, idempotency, 0, "This step may still take effect. Ask to begin it until the answer has a ticket, then look again, and send that ticket."},
	ClaimLost:           {409, idempotency, 0, "This token does not hold the claim. Start no further work. If you have not sent a finish yet, send one with what you did."},
	KeyCancelled:        {410, idempotency, 0, "This key was cancelled before its request arrived. Nothing ran, and nothing will with this key."},
	ResponseExpired:     {410, idempotency, 0, "This request already ran, and its response is past the retention. original_status says how it ended. A new key would run it again."},
	ResponseNotKept:     {410, idempotency, 0, "This request already ran, and its response was not kept. original_status says how it ended. A new key would run it again."},
	TooLarge:            {413, badRequest, 0, "Send a smaller request."},
	UnsupportedProtocol: {415, badRequest, 0, "This route cannot protect gRPC or gRPC-Web, whose outcome is not in the HTTP status. This request started nothing. Send it as plain HTTP, or have the service protect it with idem's gRPC or Connect interceptor."},
	PayloadMismatch:     {422, idempotency, 0, mismatch + "may have run. " + repeatFirst},
	InvalidPayload:      {422, badRequest, 0, "The body is not valid for this route. " + correctIt},

	// Not 503, which the gateway would take for an outage.
	RolledBack:          {500, ourFault, 1, "This attempt failed and changed nothing. Retry with the same key."},
	UpstreamUnreachable: {502, ourFault, 1, "The service cannot be reached. " + retrySameKey},
	UpstreamFailed:      {502, ourFault, 0, "The service broke off before it answered. Check whether the request took effect before you repeat it."},
	OutcomeUnknown:      {503, ourFault, 5, "A request with this key may have taken effect, and its outcome is being settled. Retry later with the same key, never with a new one."},
	StoreUnavailable:    {503, ourFault, 1, "The idempotency store is unavailable. " + retrySameKey},
	TenantUnavailable:   {503, ourFault, 1, "Your credentials cannot be checked right now. " + retrySameKey},
	Overloaded:          {503, ourFault, 1, "The service is at its limit. " + retrySameKey},
}

// Problem is one error, as a caller will see it.
type Problem struct {
	Code Code
	// Detail says what to do next.
	Detail string
	// RetryAfter is in seconds. With 0 there is no Retry-After header.
	RetryAfter int
	// OriginalStatus is how a request ended whose response is gone.
	OriginalStatus int
	// ID is the record's id in hex, if there is a record to ask support about.
	ID string
	// StepID, Ticket and Fence are about a flow's step that is in doubt. Fence is that of the
	// run that began it.
	StepID, Ticket string
	Fence          int64
}

// NewProblem returns a problem with the given detail, or with the code's own if it is empty.
func NewProblem(code Code, detail string) *Problem {
	kind := kinds[code]
	return &Problem{Code: code, Detail: cmp.Or(detail, kind.detail), RetryAfter: kind.retryAfter}
}

// Problemf is NewProblem with a formatted detail.
func Problemf(code Code, format string, args ...any) *Problem {
	return NewProblem(code, fmt.Sprintf(format, args...))
}

var storeErrors = []struct {
	err       error
	code      Code
	hasRecord bool
}{
	// First, since it wraps causes that callers must not see.
	{record.ErrUnavailable, StoreUnavailable, false},
	{record.ErrMismatch, PayloadMismatch, true},
	{record.ErrCredentialChanged, CredentialChanged, false},
	{record.ErrCancelled, KeyCancelled, true},
	{record.ErrInFlight, InFlight, true},
	{record.ErrInDoubt, OutcomeUnknown, true},
	{record.ErrResponseExpired, ResponseExpired, true},
	{record.ErrResponseNotKept, ResponseNotKept, true},
	{record.ErrNotStarted, UpstreamUnreachable, false},
	{record.ErrOverloaded, Overloaded, false},
	{record.ErrTooEarly, TooEarly, false},
	{record.ErrFlowStopped, OutcomeUnknown, true},
	{record.ErrClaimLost, ClaimLost, false},
	{record.ErrNotFound, NotFound, false},
	{record.ErrInvalid, InvalidRequest, false},
}

// ProblemOf maps the error of a store call, and the Result that came with it if
// any. An error that it does not know is STORE_UNAVAILABLE, with its text withheld.
func ProblemOf(err error, res record.Result) *Problem {
	for _, known := range storeErrors {
		if !errors.Is(err, known.err) {
			continue
		}
		p := NewProblem(known.code, "")
		if known.hasRecord && res.ID != (record.ID{}) {
			p.ID = res.ID.String()
		}
		switch {
		case p.Status() == http.StatusGone:
			// Work that was not HTTP may have left the status out, and replays as 200.
			if p.OriginalStatus = res.Response.Status; res.State == record.Completed {
				p.OriginalStatus = cmp.Or(p.OriginalStatus, http.StatusOK)
			}
		case p.Code == Overloaded && errors.Is(err, record.ErrOverShare):
			p.Detail = "Your account is past its share of this service, so it takes none of your new keys for now. " + retrySameKey
		case p.Code == InvalidRequest:
			p.Detail = err.Error()
		case p.Code == PayloadMismatch && res.State == record.Processing:
			p.Detail = mismatch + "is still running and may have taken effect. " + repeatFirst
		case p.Code == PayloadMismatch && res.State.Ran():
			p.Detail = mismatch + "has finished. Repeat that request exactly to get its result. Use a new key only for a separate operation."
		}
		return p
	}
	return NewProblem(StoreUnavailable, "")
}

func (p *Problem) Error() string { return string(p.Code) + ": " + p.Detail }

// Status is the HTTP status of the problem's code.
func (p *Problem) Status() int { return kinds[p.Code].status }

// document is RFC 9457's, plus the "error" member without which some payment
// SDKs take a JSON body for a success.
type document struct {
	Type           string   `json:"type"`
	Title          string   `json:"title"`
	Status         int      `json:"status"`
	Code           Code     `json:"code"`
	Detail         string   `json:"detail"`
	OriginalStatus int      `json:"original_status,omitempty"`
	ID             string   `json:"idempotency_id,omitempty"`
	StepID         string   `json:"step_id,omitempty"`
	Ticket         string   `json:"ticket,omitempty"`
	Fence          int64    `json:"fence,omitempty"`
	Error          sdkError `json:"error"`
}

type sdkError struct {
	Type    string `json:"type"`
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

// Response returns the problem as a whole response, which is the caller's to change.
func (p *Problem) Response() record.Response {
	kind := kinds[p.Code]
	header := http.Header{
		"Content-Type":           {"application/problem+json"},
		"Cache-Control":          {"no-store"},
		"X-Content-Type-Options": {"nosniff"},
		HeaderShouldRetry:        {strconv.FormatBool(p.Code.Retryable())},
	}
	if p.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	body, _ := json.Marshal(document{ // strings and numbers cannot fail
		Type: "about:blank", Title: http.StatusText(kind.status), Status: kind.status,
		Code: p.Code, Detail: p.Detail, OriginalStatus: p.OriginalStatus, ID: p.ID, StepID: p.StepID, Ticket: p.Ticket, Fence: p.Fence,
		Error: sdkError{Type: kind.family, Code: p.Code, Message: p.Detail},
	})
	return record.Response{Status: kind.status, Header: header, Body: append(body, '\n')}
}

// Write sends the problem as the whole response.
func (p *Problem) Write(w http.ResponseWriter) {
	response := p.Response()
	w.Header().Del("Content-Length")
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.Status)
	_, _ = w.Write(response.Body) // an error means that the caller has gone
}
