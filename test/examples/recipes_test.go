package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The routes are read from the page itself, so that what it shows is what works.
func TestRoutesOfTheRecipes(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/recipes.md")
	require.NoError(t, err)
	routes := []byte("routes:\n")
	for _, block := range regexp.MustCompile("```yaml\nroutes:\n([^`]*)```").FindAllSubmatch(page, -1) {
		routes = append(routes, block[1]...)
	}
	config := filepath.Join(t.TempDir(), "idem.yaml")
	require.NoError(t, os.WriteFile(config, routes, 0o600))

	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Signature") == "forged" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	t.Cleanup(upstream.Close)
	idem := serveIdem(t, t.TempDir(), "--config", config, "--upstream", upstream.URL, "--tenant", "api-key")

	const key = "Bearer sk_test_alice"
	for _, c := range []struct {
		path, body string
		header     http.Header
		status     int
		replayed   bool
	}{
		{"/webhooks/payments", `{"id":"evt_1"}`, http.Header{"Signature": {"forged"}}, 400, false},
		{"/webhooks/payments", `{"id":"evt_1","delivery":1}`, http.Header{}, 200, false},
		{"/webhooks/payments", `{"id":"evt_1","delivery":2}`, http.Header{}, 200, true},
		{"/v2/checkout/orders/7/capture", ``, http.Header{"Authorization": {key}, "Paypal-Request-Id": {"p"}}, 200, false},
		{"/v2/checkout/orders/7/capture", ``, http.Header{"Authorization": {key}, "Paypal-Request-Id": {"p"}}, 200, true},
		{"/v2/payments", `{"idempotency_key":"s","amount":5}`, http.Header{"Authorization": {key}}, 200, false},
		{"/v2/payments", `{"amount":5,"idempotency_key":"s"}`, http.Header{"Authorization": {key}}, 200, true},
		{"/v2/payments", `{"amount":6,"idempotency_key":"s"}`, http.Header{"Authorization": {key}}, 422, false},
	} {
		req, err := http.NewRequest(http.MethodPost, idem.Gateway+c.path, strings.NewReader(c.body))
		require.NoError(t, err)
		req.Header = c.header
		req.Header.Set("Content-Type", "application/json")
		got := send(direct, req)
		assert.Equal(t, c.status, got.status, "%v: %v", c, got)
		assert.Equal(t, c.replayed, got.replayed, "%v", c)
	}
}
