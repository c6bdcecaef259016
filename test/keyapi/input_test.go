package keyapi

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/api"
	"github.com/idem/idem/store/storetest"
)

func TestPayloadIsComparedAsJSON(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	claim := func(prefix, payload string) reply {
		return c.send(http.MethodPost, "/v1/claims", prefix+`{"endpoint":"e","key":"k","token":"t","payload":`+payload+"}\r\n")
	}
	won := claim("", `{"a":10,"n":9007199254740992}`)
	require.Equal(t, http.StatusCreated, won.HTTP)
	assert.Equal(t, won, claim("\ufeff", `{ "n": 9007199254740992, "a": 1e1 }`))
	assert.Equal(t, "PAYLOAD_MISMATCH", claim("", `{"a":10,"n":9007199254740993}`).Code)
}

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{MaxBody: 4096})
	for code, bodies := range map[string][]object{
		"MISSING_IDEMPOTENCY_KEY": {{"key": ""}},
		"INVALID_IDEMPOTENCY_KEY": {{"key": "é"}, {"key": strings.Repeat("k", 256)}},
		"MALFORMED_PAYLOAD":       {{"ttl": 5}, {"key": 5}, {"ttl_seconds": "5"}},
		"REQUEST_TOO_LARGE":       {{"payload": strings.Repeat("x", 4096)}},
		"INVALID_PAYLOAD": {
			{"token": ""}, {"endpoint": ""}, {"endpoint": "a\nb"}, {"ttl_seconds": 0}, {"ttl_seconds": 1e300},
			{"wait_seconds": -1}, {"wait_seconds": 301}, {"max_execution_seconds": 0},
		},
	} {
		for _, changes := range bodies {
			assert.Equal(t, code, c.claim("t", changes).Code, "%.60v", changes)
		}
	}
	assert.Equal(t, "INVALID_PAYLOAD", c.post("/v1/claims", object{"endpoint": endpoint, "key": "k", "token": "t"}).Code)
	for _, body := range []string{"", "key=k", "[]", `{"key":"a","key":"b"}`} {
		assert.Equal(t, "MALFORMED_PAYLOAD", c.send(http.MethodPost, "/v1/claims", body).Code)
	}
	assert.Equal(t, "NOT_FOUND", c.get(idOfK.String()).Code)
	assert.Equal(t, "NOT_FOUND", c.get("k").Code)

	id := c.claim("t", nil).ID
	assert.Equal(t, "INVALID_PAYLOAD", c.finish(id, "t", object{"outcome": "executed"}).Code)
	assert.Contains(t, c.finish(id, "t", executed.with(object{"bdy": "x"})).Raw, "/bdy")
	assert.Equal(t, "PROCESSING", c.get(id).State)
}

func TestCompressedBodyIsRefusedByName(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	req, err := http.NewRequest(http.MethodPost, c.url+"/v1/claims", strings.NewReader("\x1f\x8b"))
	require.NoError(t, err)
	req.Header = http.Header{"Authorization": {"Bearer " + c.bearer}, "Content-Encoding": {"gzip"}}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	assert.Equal(t, http.StatusBadRequest, resp.StatusCode)
	assert.Contains(t, string(body), "no Content-Encoding")
}

func TestBufferedBodiesAreBounded(t *testing.T) {
	t.Parallel()
	tokens, err := api.ParseTokens(tokenFile)
	require.NoError(t, err)
	handler, err := api.New(storetest.New(t), api.Config{Tokens: tokens, MaxBody: 100, MaxBuffered: 100})
	require.NoError(t, err)
	post := func(body io.Reader) int {
		r, w := httptest.NewRequest(http.MethodPost, "/v1/claims", body), httptest.NewRecorder()
		r.Header.Set("Authorization", "bearer acme-token")
		handler.ServeHTTP(w, r)
		return w.Code
	}
	const claim = `{"endpoint":"e","key":"k","token":"t","payload":1}`
	slow, sender := io.Pipe()
	done := make(chan int)
	go func() { done <- post(slow) }()
	_, _ = sender.Write(make([]byte, 90))
	_, _ = sender.Write([]byte{0}) // is read only once the first part has been counted
	assert.Equal(t, http.StatusServiceUnavailable, post(strings.NewReader(claim)))
	sender.Close()
	assert.Equal(t, http.StatusBadRequest, <-done)
	assert.Equal(t, http.StatusCreated, post(strings.NewReader(claim)))
}

func TestDocumentIsServedAndOtherPathsAreProblems(t *testing.T) {
	t.Parallel()
	c := serve(t, storetest.New(t), api.Config{})
	document, err := os.ReadFile("../../server/api/openapi.yaml")
	require.NoError(t, err)
	for path, want := range map[string]string{"/v1/openapi.yaml": string(document), "/v1/claims": "METHOD_NOT_ALLOWED", "/": "NOT_FOUND"} {
		resp, err := http.Get(c.url + path)
		require.NoError(t, err)
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		assert.Contains(t, string(body), want)
	}
}

func TestTokenFiles(t *testing.T) {
	for text, fault := range map[string]string{
		"\ufeff# tokens\r\n\r\n  hunter2\tacme \r\nother *": "",
		"":                             "no token",
		"\nhunter2":                    "line 2: write a token, a space",
		"hunter2 acme corp":            "line 1: write a token, a space",
		"hunter2 acme\nhunter2 globex": "line 2: the token is already on line 1",
		"hunter2 @single":              "may not start with @",
		"\xff\xfeh\x00 \x00a\x00":      "UTF-8",
	} {
		path := filepath.Join(t.TempDir(), "tokens")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := api.LoadTokens(path)
		if fault == "" {
			assert.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, fault)
		assert.ErrorContains(t, err, path)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
