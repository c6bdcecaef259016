package gateway_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store/storetest"
)

// dial sends text as it is, and returns the connection for the rest.
func (f front) dial(text string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(f.url, "http://"))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	require.NoError(f.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, text)
	require.NoError(f.t, err)
	return conn
}

// raw returns the final answer to a request that no client would write.
func (f front) raw(text string) reply {
	for reader := bufio.NewReader(f.dial(text)); ; {
		resp, err := http.ReadResponse(reader, nil)
		require.NoError(f.t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(f.t, cmp.Or(err, resp.Body.Close()))
		if resp.StatusCode >= http.StatusOK {
			return reply{resp.StatusCode, resp.Header, string(body)}
		}
	}
}

func TestEveryFramingIsOneRequest(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	up, seen := spy(t)
	cfg := gateway.Config{Upstream: up.URL}
	everyone := func(*http.Request) (string, error) { return "acme", nil }
	f := frontWith(t, runner, everyone, cfg)

	handler, err := gateway.New(runner, everyone, cfg)
	require.NoError(t, err)
	secure := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, 2, r.ProtoMajor)
		handler.ServeHTTP(w, r)
	}))
	secure.EnableHTTP2 = true
	secure.StartTLS()
	t.Cleanup(secure.Close)

	const body = `{"amount":50}`
	written := func(version, rest string) func(string) reply {
		return func(key string) reply {
			return f.raw(fmt.Sprintf("POST %s %s\r\nidempotency-key: %s\r\nCONTENT-TYPE: Application/JSON\r\n%s", charges, version, key, rest))
		}
	}
	framings := map[string]func(key string) reply{
		"HTTP/1.0": written("HTTP/1.0", "Content-Length: 13\r\n\r\n"+body),
		"chunked":  written("HTTP/1.1", "Host: a\r\nTransfer-Encoding: Chunked\r\nTrailer: Sum\r\n\r\n1\r\n{\r\nc\r\n"+body[1:]+"\r\n0\r\nSum: 1\r\n\r\n"),
		"expect":   written("HTTP/1.1", "Host: a\r\nExpect: 100-Continue\r\nContent-Length: 13\r\n\r\n"+body),
		"HTTP/2":   func(key string) reply { return front{t, secure.URL, secure.Client()}.pay(key) },
	}
	for key, send := range framings {
		first := send(key)
		require.Equal(t, http.StatusCreated, first.status, key)
		sent, _ := io.ReadAll((<-seen).Body)
		assert.Equal(t, body, string(sent), key)
		for _, resend := range framings {
			assertReplay(t, first, resend(key))
		}
	}
	assert.EqualValues(t, len(framings), up.runs.Load())
}

func TestNoTargetReachesARouteUnseen(t *testing.T) {
	t.Parallel()
	up := newUpstream(t, charge)
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL + "/api", Server: server.Config{
		DefaultMode: server.Off, Routes: []server.Route{{Pattern: "POST " + charges, Mode: server.Required}},
	}})
	post := func(target string) reply { return f.raw("POST " + target + " HTTP/1.1\r\nHost: a\r\n\r\n") }
	for _, target := range []string{
		"x:" + up.URL + "/api/v1/charges", "http:v1/charges",
		"/../api/v1/charges", "/%2E%2e/api/v1/charges", "/..%2fapi/v1/charges", "/..;/api/v1/charges",
		"/x%5C..%5C..%5Capi/v1/charges", "/%252e%252e/api/v1/charges", "/..",
	} {
		assert.Equal(t, "AMBIGUOUS_PATH", post(target).code(), target)
	}
	assert.Equal(t, "MISSING_IDEMPOTENCY_KEY", post("http://a/v1/charges").code())
	assert.Zero(t, up.runs.Load())
	assert.Equal(t, http.StatusCreated, post("/compare/a..b/..c/...").status)
}

func TestConnectionCannotHideWhatTheRecordCounts(t *testing.T) {
	t.Parallel()
	up, seen := spy(t)
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL, Server: server.Config{
		Routes: []server.Route{{Pattern: charges, ScopeHeaders: []string{"Stripe-Account"}}},
	}})
	f.pay("k", "Stripe-Account", "acct_1", "X-Hop", "1", "Connection", "stripe-account, idempotency-key, Content-Type, Idempotency-Id, X-Hop")
	got := (<-seen).Header
	for _, name := range []string{"Stripe-Account", server.HeaderKey, "Content-Type", server.HeaderID} {
		assert.NotEmpty(t, got[name], name)
	}
	assert.Empty(t, got["X-Hop"])
}

func TestNoMediaTypeIsGuessedAfterEarlyHints(t *testing.T) {
	t.Parallel()
	up := newUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header()["Content-Type"] = nil
		_, _ = io.WriteString(w, "<html>")
	})
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL})
	for _, got := range []reply{f.pay("k"), f.pay("k"), f.do(f.request(http.MethodGet, "/", ""))} {
		assert.Equal(t, "<html>", got.body)
		assert.Empty(t, got.header["Content-Type"])
	}
}

func TestAnEarlyAnswerLosesNoneOfAnUpload(t *testing.T) {
	t.Parallel()
	up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		assert.NoError(t, cmp.Or(control.EnableFullDuplex(), control.Flush()))
		_, _ = io.Copy(w, r.Body)
	})
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL})
	conn := f.dial("PUT /files/1 HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.WriteString(conn, "3\r\ntwo\r\n0\r\n\r\n")
	require.NoError(t, err)
	echoed, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "onetwo", string(echoed))
}
