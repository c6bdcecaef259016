package keyapi

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/api"
	"github.com/idem/idem/store/storetest"
)

func (c caller) claimHTTP(token string, content object) reply {
	return c.post("/v1/claims", object{"endpoint": endpoint, "key": "k", "token": token, "http": content})
}

func gzipped(t *testing.T, text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.Bytes()
}

func TestAnHTTPRequestIsComparedAsTheMiddlewareDoes(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	c := serve(t, runner, api.Config{MaxBody: 4096})
	form := object{"query": "a=1&b=2", "content_type": "application/x-www-form-urlencoded", "body_base64": []byte("x=1&y=a+b")}
	first := c.claimHTTP("first", form)
	assert.Equal(t, c.get(first.ID).Fingerprint, first.Fingerprint)
	c.finish(first.ID, "first", executed)

	assert.Equal(t, "ch_1", c.claimHTTP("second", form.with(object{"query": "b=2&a=1", "body_base64": []byte("y=a%20b&x=1")})).Body)
	zipped := form.with(object{"content_encoding": "GZIP", "body_base64": gzipped(t, "x=1&y=a+b")})
	assert.Equal(t, "ch_1", c.claimHTTP("second", zipped).Body)
	for _, other := range []object{{"query": "a=1"}, {"content_type": "text/plain"}, {"content_encoding": "gzip"}, {"body_base64": ""}} {
		assert.Equal(t, "PAYLOAD_MISMATCH", c.claimHTTP("second", form.with(other)).Code, other)
	}
	assert.Equal(t, "REQUEST_TOO_LARGE", c.claimHTTP("second", zipped.with(object{"body_base64": gzipped(t, strings.Repeat("x", 4097))})).Code)
	assert.Equal(t, "INVALID_PAYLOAD", c.claim("second", object{"http": form}).Code)

	protect, err := server.Middleware(runner, func(*http.Request) (string, error) { return "acme", nil }, server.Config{})
	require.NoError(t, err)
	retry, replay := httptest.NewRequest(http.MethodPost, "/v1/charges?a=1&b=2", strings.NewReader("x=1&y=a+b")), httptest.NewRecorder()
	retry.Header = http.Header{server.HeaderKey: {"k"}, "Content-Type": {"application/x-www-form-urlencoded"}}
	protect(http.NotFoundHandler()).ServeHTTP(replay, retry)
	assert.Equal(t, "ch_1", replay.Body.String())
}

func TestADiscardedResponseLeavesItsStatus(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	id := c.claim("first", nil).ID
	assert.Equal(t, "COMPLETED", c.finish(id, "first", object{"outcome": "executed", "status": 201, "discard": true}).State)
	retry := c.claim("second", nil)
	assert.Equal(t, "RESPONSE_NOT_KEPT", retry.Code)
	assert.Equal(t, http.StatusCreated, retry.OriginalStatus)
	assert.NotContains(t, c.get(id).Raw, `"body`)
}
