package server

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest"
)

type deadlineWriter struct {
	*httptest.ResponseRecorder
	deadline time.Time
}

func (w *deadlineWriter) SetWriteDeadline(deadline time.Time) error {
	w.deadline = deadline
	return nil
}

func TestAServersWriteTimeoutDoesNotCutOffASlowPayment(t *testing.T) {
	t.Parallel()
	protect, err := Middleware(storetest.New(t), headerTenant, Config{Wait: new(time.Hour), MaxExecution: time.Hour})
	require.NoError(t, err)
	ctx := context.WithValue(t.Context(), http.ServerContextKey, &http.Server{WriteTimeout: time.Second})
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, chargesPath, strings.NewReader(chargeBody))
	r.Header = http.Header{"Tenant": {"acme"}, HeaderKey: {"k"}}
	w, began := &deadlineWriter{ResponseRecorder: httptest.NewRecorder()}, time.Now()
	protect(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		assert.WithinRange(t, w.deadline, began.Add(2*time.Hour), time.Now().Add(3*time.Hour))
		charge(rw, r)
	})).ServeHTTP(w, r)
	require.Equal(t, http.StatusCreated, w.Code)
}
