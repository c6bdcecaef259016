package gateway_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/net/websocket"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
)

// spy returns an upstream that hands over each request, with its body read.
func spy(t *testing.T) (*upstream, <-chan *http.Request) {
	seen := make(chan *http.Request, 1)
	return newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		copied := r.Clone(t.Context())
		copied.Body = io.NopCloser(strings.NewReader(string(body)))
		seen <- copied
		charge(w, r)
	}), seen
}

func TestWhatTheUpstreamGets(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.TracerProvider = sdktrace.NewTracerProvider() }))
	up, seen := spy(t)
	f := newFront(t, runner, gateway.Config{Upstream: up.URL + "/base"})
	const traceID, parent = "0123456789abcdef0123456789abcdef", "0123456789abcdef"
	const target, body = "/v1/a%2Fb?x=1;y=%zz", `{ "amount": 5e1 }`
	header := []string{
		server.HeaderID, "forged", server.HeaderFence, "999999", "Connection", "Idempotency-Id, Upgrade", "Upgrade", "websocket",
		"Traceparent", "00-" + traceID + "-" + parent + "-01",
	}
	require.Equal(t, http.StatusCreated, f.post(target, `"k"`, body, header...).status)
	got := <-seen
	records, err := runner.Store().Find(t.Context(), "k")
	require.NoError(t, err)
	require.Len(t, records, 1)
	sent, _ := io.ReadAll(got.Body)
	assert.Equal(t, body, string(sent))
	assert.Equal(t, "/base"+target, got.RequestURI)
	assert.Equal(t, f.url, "http://"+got.Host)
	assert.Equal(t, []string{records[0].ID.String()}, got.Header[server.HeaderID])
	assert.NotContains(t, []string{"", "999999"}, got.Header.Get(server.HeaderFence))
	assert.Equal(t, []string{`"k"`}, got.Header[server.HeaderKey])
	assert.Empty(t, got.Header["Upgrade"])
	assert.Empty(t, got.Header["Accept-Encoding"])
	assert.Contains(t, got.Header.Get("Traceparent"), traceID)
	assert.NotContains(t, got.Header.Get("Traceparent"), "-"+parent+"-", "the upstream's parent is idem's span")

	f.do(f.request(http.MethodGet, target, "", header...))
	got = <-seen
	assert.Empty(t, got.Header[server.HeaderID])
	assert.Empty(t, got.Header[server.HeaderFence])
	assert.Equal(t, "00-"+traceID+"-"+parent+"-01", got.Header.Get("Traceparent"))
}

func TestForwardingHeadersAreBelievedOnlyFromTrustedProxies(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	up, seen := spy(t)
	claimed := []string{"X-Forwarded-For", "192.0.2.1", "X-Forwarded-Proto", "https", "Forwarded", "for=192.0.2.1"}

	newFront(t, runner, gateway.Config{Upstream: up.URL}).pay("a", claimed...)
	got := <-seen
	assert.Equal(t, "192.0.2.1, 127.0.0.1", got.Header.Get("X-Forwarded-For"))
	assert.Equal(t, "https", got.Header.Get("X-Forwarded-Proto"))

	elsewhere := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	newFront(t, runner, gateway.Config{Upstream: up.URL, TrustedProxies: elsewhere, RewriteHost: true}).pay("b", claimed...)
	got = <-seen
	assert.Equal(t, "127.0.0.1", got.Header.Get("X-Forwarded-For"))
	assert.Equal(t, "http", got.Header.Get("X-Forwarded-Proto"))
	assert.Empty(t, got.Header["Forwarded"])
	assert.Equal(t, up.URL, "http://"+got.Host)
}

func TestUnprotectedRequestsStream(t *testing.T) {
	t.Parallel()
	began, finish := make(chan struct{}), newGate(t)
	up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = r.Body.Read(make([]byte, 1))
		close(began)
		n, _ := io.Copy(io.Discard, r.Body)
		assert.EqualValues(t, 4096, n, "MaxBody does not apply")
		_, _ = io.WriteString(w, "first\n")
		_ = http.NewResponseController(w).Flush()
		<-finish.opened.Done()
	})
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL, Server: server.Config{MaxBody: 1024}})
	body, sender := io.Pipe()
	go func() {
		_, _ = sender.Write([]byte{0})
		<-began // the upstream has the start before the end exists
		_, _ = sender.Write(make([]byte, 4096))
		sender.Close()
	}()
	req, err := http.NewRequest(http.MethodPut, f.url+"/files/1", body)
	require.NoError(t, err)
	resp, err := f.client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "first\n", line)
}

func TestWebSocket(t *testing.T) {
	t.Parallel()
	up := newUpstream(t, websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }).ServeHTTP)
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL, Server: server.Config{CORSOrigins: []string{"https://shop.test"}}})
	conn, err := websocket.Dial("ws"+strings.TrimPrefix(f.url, "http"), "", "https://shop.test")
	require.NoError(t, err)
	defer conn.Close()
	for _, sent := range []string{"ping", "pong"} {
		var echoed string
		require.NoError(t, websocket.Message.Send(conn, sent))
		require.NoError(t, websocket.Message.Receive(conn, &echoed))
		assert.Equal(t, sent, echoed)
	}
}

func TestNoTunnelCarriesPaymentsPastTheGateway(t *testing.T) {
	t.Parallel()
	up, seen := spy(t)
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL})
	got := f.do(f.request(http.MethodGet, "/", "", "Connection", "Upgrade, HTTP2-Settings", "Upgrade", "h2c", "HTTP2-Settings", "AAMAAABk"))
	assert.Equal(t, http.StatusCreated, got.status)
	assert.Empty(t, (<-seen).Header["Upgrade"])
}

func TestTLSUpstreamIsVerifiedAndSpeaksHTTP1(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	up := unstartedUpstream(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Proto) })
	up.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	up.Config.ErrorLog = log.New(io.Discard, "", 0)
	up.StartTLS()

	assert.Equal(t, "UPSTREAM_UNREACHABLE", newFront(t, runner, gateway.Config{Upstream: up.URL, Server: noWait}).pay("k").code())
	assert.Zero(t, up.runs.Load())

	roots := x509.NewCertPool()
	roots.AddCert(up.Certificate())
	trusting := gateway.Config{Upstream: up.URL, TLS: &tls.Config{RootCAs: roots, NextProtos: []string{"h2"}}}
	assert.Equal(t, "HTTP/1.1", newFront(t, runner, trusting).pay("k").body, "the failed handshake freed the key")
}

// A read of a TLS connection returns one record, so it shows where the sender's write ended.
func TestASmallPaymentGoesUpstreamInOneWrite(t *testing.T) {
	t.Parallel()
	up := unstartedUpstream(t, charge)
	up.StartTLS()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", up.TLS)
	require.NoError(t, err)
	defer listener.Close()
	trust := up.Client().Transport.(*http.Transport).TLSClientConfig
	done := newFront(t, storetest.New(t), gateway.Config{Upstream: "https://" + listener.Addr().String(), TLS: trust}).payLater("k")

	conn, err := listener.Accept()
	require.NoError(t, err)
	defer conn.Close()
	first := make([]byte, 4096)
	n, err := conn.Read(first)
	require.NoError(t, err)
	assert.Contains(t, string(first[:n]), "\r\n\r\n"+`{"amount":50}`)
	_, err = io.WriteString(conn, "HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n")
	require.NoError(t, err)
	assert.Equal(t, http.StatusCreated, (<-done).status)
}

func TestIdleConnectionsAreDropped(t *testing.T) {
	t.Parallel()
	closed := make(chan struct{})
	up := unstartedUpstream(t, charge)
	up.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			close(closed)
		}
	}
	up.Start()
	newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL}).pay("k")
	select {
	case <-closed:
	case <-time.After(30 * time.Second):
		t.Fatal("the gateway kept its idle connection")
	}
}

func TestBadUpstreams(t *testing.T) {
	for _, cfg := range []gateway.Config{
		{}, {Upstream: "localhost:3000"}, {Upstream: "ftp://api.test"}, {Upstream: "http://"},
		{Upstream: "http://me:hunter2@api.test"}, {Upstream: "http://api.test?a=b"}, {Upstream: "http://api.test", TLS: &tls.Config{}},
		{Upstream: "http://api.test", HealthPath: "healthz"}, {Upstream: "http://api.test", HealthPath: "http://other.test/"},
		{Upstream: "http://api.test", Private: []string{"/reconcile?token=hunter2"}},
	} {
		err := cfg.Validate()
		require.ErrorIs(t, err, store.ErrInvalid, cfg.Upstream)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
