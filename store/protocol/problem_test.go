package protocol

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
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

func TestOnlyAFinishedKeyIsToldOfANewOne(t *testing.T) {
	for _, code := range Codes() {
		detail := strings.NewReplacer("A new key would run it again", "", "never with a new one", "").Replace(NewProblem(code, "").Detail)
		assert.NotRegexp(t, `(?i)\b(new|fresh)\b`, detail, code)
	}
	for state, want := range map[record.State]string{
		0: "may have run", record.InDoubt: "may have run", record.Processing: "is still running",
		record.Completed: "has finished", record.Failed: "has finished",
	} {
		detail := ProblemOf(record.ErrMismatch, record.Result{State: state}).Detail
		assert.Contains(t, detail, want)
		assert.Equal(t, state.Ran(), strings.Contains(detail, "new key"), detail)
	}
}

func TestRetriesAreInvitedOnlyWhereSafe(t *testing.T) {
	safe := []Code{RequestTimeout, InFlight, RolledBack, UpstreamUnreachable, OutcomeUnknown, StoreUnavailable, TenantUnavailable, Overloaded}
	for _, code := range Codes() {
		header := http.Header(NewProblem(code, "").Response().Header)
		want := slices.Contains(safe, code)
		assert.Equal(t, strconv.FormatBool(want), header.Get(HeaderShouldRetry), code)
		assert.Equal(t, want, AsksForRetry(header), code)
	}
}

func TestSuccessWithoutAStatusIsA200(t *testing.T) {
	assert.Equal(t, 200, ProblemOf(record.ErrResponseNotKept, record.Result{State: record.Completed}).OriginalStatus)
	assert.Zero(t, ProblemOf(record.ErrResponseNotKept, record.Result{}).OriginalStatus)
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
