package protocol

import (
	"context"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store/record"
)

func TestDocument(t *testing.T) {
	w := httptest.NewRecorder()
	p := ProblemOf(record.ErrResponseExpired, record.Result{ID: record.ID{0xab}, Verdict: record.Verdict{Response: record.Response{Status: 201}}})
	p.Detail = "Look it up."
	p.Write(w)
	assert.Equal(t, 410, w.Code)
	assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
	assert.JSONEq(t, `{
		"type": "about:blank", "title": "Gone", "status": 410, "code": "RESPONSE_EXPIRED", "detail": "Look it up.",
		"original_status": 201, "idempotency_id": "ab`+strings.Repeat("0", 62)+`",
		"error": {"type": "idempotency_error", "code": "RESPONSE_EXPIRED", "message": "Look it up."}
	}`, w.Body.String())
}

func TestCausesAreWithheld(t *testing.T) {
	for _, err := range []error{
		fmt.Errorf("%w: postgres://secret", record.ErrUnavailable),
		fmt.Errorf("%w: %w: secret", record.ErrUnavailable, record.ErrInvalid),
		fmt.Errorf("%w: secret", context.Canceled),
	} {
		assert.Equal(t, NewProblem(StoreUnavailable, ""), ProblemOf(err, record.Result{ID: record.ID{1}}))
	}
	assert.Equal(t, NewProblem(OutcomeUnknown, ""), ProblemOf(fmt.Errorf("%w: secret", record.ErrInDoubt), record.Result{}))
}
