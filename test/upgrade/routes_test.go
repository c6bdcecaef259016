package upgrade

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

const signedRoute = `routes:
  - {match: POST /signed, ignore-fields: [jti]}
`

// testRoutes upgrades routes whose settings have gained a meaning since the release.
func testRoutes(t *testing.T, released, current binary) {
	t.Parallel()
	var runs atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "run ", runs.Add(1)) }))
	t.Cleanup(upstream.Close)
	where, config := []string{"--data-dir", t.TempDir(), "--upstream", upstream.URL, "--tenant", "api-key"}, filepath.Join(t.TempDir(), "idem.yaml")
	var gateway string
	serve := func(b binary, hook string) (stop func()) {
		require.NoError(t, os.WriteFile(config, []byte(signedRoute+"  - {match: POST /hook, key-field: /id, "+hook+"}\n"), 0o600))
		p := b.serve(t, where, []string{"--config", config})
		gateway = p.Gateway
		return func() { p.Stop(t) }
	}
	post := func(path, contentType, key, body string) string {
		req, err := http.NewRequest(http.MethodPost, gateway+path, strings.NewReader(body))
		require.NoError(t, err)
		req.Header = http.Header{"Idempotency-Key": {key}, "Authorization": {"Bearer sk_test_0123456789abcdef"}, "Content-Type": {contentType}}
		resp, err := client.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return string(answer)
	}
	signed := func(key string, amount, try int) string {
		payload := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"amount":%d,"jti":%d}`, amount, try))
		return post("/signed", "application/jwt", key, "e30."+payload+".c2ln")
	}
	event := func(delivery int) string {
		return post("/hook", "application/json", "", fmt.Sprintf(`{"id":1042,"delivery":%d}`, delivery))
	}

	stop := serve(released, "tenant: single, free-statuses: [400]")
	require.Equal(t, "run 1", signed("old", 50, 1))
	require.Equal(t, "run 2", event(1))
	stop()

	defer serve(current, "webhook: true")()
	require.Equal(t, "run 1", signed("old", 50, 1))
	require.Contains(t, signed("old", 51, 1), "PAYLOAD_MISMATCH")
	require.Equal(t, "run 2", event(2))
	require.Equal(t, "run 3", signed("new", 50, 1))
	require.Equal(t, "run 3", signed("new", 50, 2))
}
