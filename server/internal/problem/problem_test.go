package problem

import (
	"context"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store"
)

func TestDocument(t *testing.T) {
	w := httptest.NewRecorder()
	p := FromStore(store.ErrResponseExpired, store.Result{ID: store.ID{0xab}, Verdict: store.Verdict{Response: store.Response{Status: 201}}})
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
		fmt.Errorf("%w: postgres://secret", store.ErrUnavailable),
		fmt.Errorf("%w: %w: secret", store.ErrUnavailable, store.ErrInvalid),
		fmt.Errorf("%w: secret", context.Canceled),
	} {
		assert.Equal(t, New(StoreUnavailable, ""), FromStore(err, store.Result{ID: store.ID{1}}))
	}
	assert.Equal(t, New(OutcomeUnknown, ""), FromStore(fmt.Errorf("%w: secret", store.ErrInDoubt), store.Result{}))
}
