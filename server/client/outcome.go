package client

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
)

// maxProblem bounds how much of an error's body is read to find its code.
const maxProblem = 64 << 10

// declines are the statuses with which an API itself refuses a payment.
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
	// Failed is final: the payment was declined, and another try needs a new key.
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
// So is a 3xx, 403 or 404 that is not a replay: an auth service or a proxy may have sent it.
// Call it before reading the body, which can still be read afterwards. A nil resp is Unknown.
func OutcomeOf(resp *http.Response) Outcome {
	if resp == nil {
		return Unknown
	}
	status := resp.StatusCode
	if replayed(resp) || status/100 == 2 {
		return finalOutcome(status)
	}
	if !slices.Contains(declines, status) || retryable(resp) {
		return Unknown
	}
	// The code counts under any media type, since a caller of the key API may pass an
	// error on as plain JSON.
	var problem struct {
		Code           json.RawMessage `json:"code"`
		OriginalStatus int             `json:"original_status"`
	}
	body, err := peek(resp, maxProblem)
	isProblem := strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), "application/problem+json")
	if err != nil || json.Unmarshal(body, &problem) != nil && isProblem {
		return Unknown
	}
	switch strings.Trim(string(problem.Code), `"`) {
	case "RESPONSE_EXPIRED", "RESPONSE_NOT_KEPT":
		return finalOutcome(problem.OriginalStatus)
	case "MISSING_IDEMPOTENCY_KEY", "INVALID_IDEMPOTENCY_KEY", "REQUEST_IN_FLIGHT", "CLAIM_LOST", "INVALID_REQUEST",
		"AMBIGUOUS_PATH", "PAYLOAD_MISMATCH", "MALFORMED_PAYLOAD", "INVALID_PAYLOAD":
		return Unknown
	default:
		return Failed
	}
}

func finalOutcome(status int) Outcome {
	if status < http.StatusBadRequest {
		return Succeeded
	}
	return Failed
}

func replayed(resp *http.Response) bool { return resp.Header.Get("Idempotent-Replayed") == "true" }

// retryable reports whether the same request may later get another answer.
func retryable(resp *http.Response) bool {
	if replayed(resp) {
		return false
	}
	switch resp.StatusCode {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	case http.StatusConflict:
		return resp.Header.Get("Retry-After") != ""
	default:
		return resp.StatusCode >= http.StatusInternalServerError
	}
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
