// Package shop is a user's module, which imports idem at a published version.
package shop

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store/storetest"
)

func TestRetryChargesOnce(t *testing.T) {
	tenantOf := func(*http.Request) (string, error) { return "acme", nil }
	protect, err := server.Middleware(storetest.New(t), tenantOf, server.Config{})
	if err != nil {
		t.Fatal(err)
	}
	charges := 0
	handler := protect(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		charges++
		fmt.Fprint(w, "charge ", charges)
	}))
	for range 2 {
		r := httptest.NewRequest(http.MethodPost, "/charges", strings.NewReader("amount=500"))
		r.Header.Set("Idempotency-Key", "order-1")
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		if got := w.Body.String(); got != "charge 1" {
			t.Fatalf("the answer is %d %q", w.Code, got)
		}
	}
}
