package client

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// maxProblem bounds how much of an error's body is read to find its code.
const maxProblem = 64 << 10

// transient are the statuses below 500 that waiting alone can cure.
var transient = []int{http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests}

// declines are the statuses with which an API itself refuses a payment. idem stores
// others too, such as 413, but a proxy in front of it sends those as well, so they are
// believed only in a replay.
var declines = []int{
	http.StatusBadRequest, http.StatusPaymentRequired, http.StatusConflict, http.StatusGone, http.StatusUnprocessableEntity,
}

// Outcome is what an answer says about the payment behind its key.
type Outcome uint8

// The outcomes. The zero value is the safe one.
const (
	// Unknown means that the payment may have been made: keep the key.
	Unknown Outcome = iota
	// Succeeded is final: the payment was made.
	Succeeded
	// Failed is final: the payment was declined or cancelled, and another try needs a new key.
	Failed
)

func (o Outcome) String() string {
	switch o {
	case Succeeded:
		return "succeeded"
	case Failed:
		return "failed"
	default:
		return "unknown"
	}
}

// OutcomeOf tells whether resp is final. An answer that only turns this try away,
// such as a 401 or PAYLOAD_MISMATCH, is Unknown, since an earlier try may have run.
// So is a redirect, which frameworks send both before and after charging, and whatever
// an http.Client found by following one, unless it only corrected the URL's spelling.
// Call it before reading the body, which can still be read afterwards. A nil resp is Unknown.
func OutcomeOf(resp *http.Response) Outcome {
	switch {
	case resp == nil || diverted(resp.Request):
		return Unknown
	case replayed(resp):
		return storedOutcome(resp.StatusCode)
	case !stored(resp):
		return Unknown
	case resp.StatusCode < http.StatusBadRequest:
		return storedOutcome(resp.StatusCode)
	case slices.Contains(declines, resp.StatusCode):
		return refusalOutcome(resp)
	}
	return Unknown
}

// storedOutcome returns what a status means once it is its key's answer for good.
func storedOutcome(status int) Outcome {
	switch {
	case status/100 == 2:
		return Succeeded
	case status >= http.StatusBadRequest:
		return Failed
	}
	return Unknown
}

// stored reports whether idem keeps a first answer like resp for its key. Where a
// route's settings or the handler overrule the default policy, HeaderState says so.
func stored(resp *http.Response) bool {
	outcome, _ := protocol.Policy(nil).Judge(protocol.Answer{Status: resp.StatusCode, Header: resp.Header})
	return outcome == record.Executed && resp.Header.Get(protocol.HeaderState) == ""
}

// refusalOutcome tells the API's own decline from one of idem's errors. The body counts
// under any media type, since a caller of the key API may pass an error on as plain JSON.
func refusalOutcome(resp *http.Response) Outcome {
	body, err := peek(resp, maxProblem)
	isProblem := strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), "application/problem+json")
	if err != nil || isProblem && !json.Valid(body) {
		return Unknown
	}
	var problem struct {
		Code           protocol.Code `json:"code"`
		OriginalStatus int           `json:"original_status"`
		Error          struct {
			Type string `json:"type"`
		} `json:"error"`
	}
	_ = json.Unmarshal(body, &problem) // the API's own body may have any shape
	switch {
	case problem.Code == protocol.ResponseExpired || problem.Code == protocol.ResponseNotKept:
		return storedOutcome(problem.OriginalStatus)
	case problem.Code == protocol.KeyCancelled:
		return Failed
	// The type covers the codes of a server that is newer than this client.
	case problem.Code.Known() || problem.Error.Type == protocol.IdempotencyError:
		return Unknown
	}
	return Failed
}

func replayed(resp *http.Response) bool { return resp.Header.Get(protocol.HeaderReplayed) == "true" }

// retryable reports whether the same request may later get another answer.
func retryable(resp *http.Response) bool {
	status := resp.StatusCode
	if status < http.StatusBadRequest || replayed(resp) || strings.EqualFold(resp.Header.Get(protocol.HeaderShouldRetry), "false") {
		return false
	}
	return status >= http.StatusInternalServerError || slices.Contains(transient, status) ||
		protocol.AsksForRetry(resp.Header) || resp.Header.Get(protocol.HeaderState) == protocol.StateInDoubt
}

// peek reads the body, or just past limit if it is longer, and puts back what it read.
func peek(resp *http.Response, limit int64) ([]byte, error) {
	head, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	resp.Body = readCloser{io.MultiReader(bytes.NewReader(head), resp.Body), resp.Body.Close}
	return head, err
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }
