package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store/storetest"
)

func TestReplaysAreIdentical(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	allBytes := make([]byte, 256)
	for i := range allBytes {
		allBytes[i] = byte(i)
	}
	for key, c := range map[string]struct {
		status int
		header http.Header
		chunks []string
	}{
		"declined": {402, http.Header{"Content-Type": {"application/json"}}, []string{`{"error":{}}`}},
		"204":      {204, nil, nil},
		"empty":    {200, nil, nil},
		"binary":   {200, http.Header{"Content-Type": {"application/octet-stream"}}, []string{string(allBytes)}},
		"untyped":  {200, http.Header{"Content-Type": nil}, []string{"<html>"}},
		"flushed":  {200, http.Header{"Content-Type": {"text/plain"}}, []string{"one", "two", "three"}},
		"links":    {303, http.Header{"Location": {"/v1/charges/1"}, "Link": {"</a>", "</b>"}}, nil},
	} {
		up := newUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
			for name, values := range c.header {
				w.Header()[name] = values
			}
			w.Header().Set("Set-Cookie", "session=1")
			w.WriteHeader(c.status)
			for _, chunk := range c.chunks {
				_, _ = io.WriteString(w, chunk)
				if len(c.chunks) > 1 {
					_ = http.NewResponseController(w).Flush()
				}
			}
		})
		f := newFront(t, runner, gateway.Config{Upstream: up.URL})
		first, retry := f.pay(key), f.pay(key)
		assert.Equal(t, c.status, first.status, key)
		assert.Equal(t, strings.Join(c.chunks, ""), first.body, key)
		for name, values := range c.header {
			assert.Equal(t, values, first.header[name], key)
		}
		assertReplay(t, first, retry)
		assert.Equal(t, "session=1", first.header.Get("Set-Cookie"))
		first.header.Del("Set-Cookie")
		retry.header.Del(server.HeaderReplayed)
		retry.header.Del("X-Idempotent-Replay")
		assert.Equal(t, first.header, retry.header, key)
	}
}

func TestLargeResponseReachesTheFirstCaller(t *testing.T) {
	t.Parallel()
	const size = 5 << 20
	up := newUpstream(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) })
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL})
	assert.Equal(t, size, len(f.pay("k").body))
	assert.Equal(t, "RESPONSE_NOT_KEPT", f.pay("k").code())
	assert.EqualValues(t, 1, up.runs.Load())
}

func TestFingerprintAndScope(t *testing.T) {
	t.Parallel()
	up := newUpstream(t, charge)
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL, Server: server.Config{DefaultMode: server.Optional}})
	const body = `{"card":{"a":1,"b":2},"n":9007199254740992}`
	first := f.post(charges, "k", body)
	assertReplay(t, first, f.post(charges, "k", `{ "n": 9007199254740992, "card": {"b":2, "a":1} }`))
	assert.Equal(t, "PAYLOAD_MISMATCH", f.post(charges, "k", strings.Replace(body, "992", "993", 1)).code())

	bodies := map[string]bool{first.body: true}
	for _, got := range []reply{
		f.post(charges, "k", body, "Authorization", "Bearer sk_bob"),
		f.post("/v1/refunds", "k", body),
		f.do(f.request(http.MethodPost, charges, body)),
		f.do(f.request(http.MethodPost, charges, body)),
	} {
		assert.Equal(t, http.StatusCreated, got.status)
		bodies[got.body] = true
	}
	assert.Len(t, bodies, 5)
	assert.EqualValues(t, 5, up.runs.Load())
}
