package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// issueCerts makes a new CA, and one certificate from it for both servers and clients.
func issueCerts(t *testing.T) (files embedded.PeerTLS, pair tls.Certificate, roots *x509.CertPool) {
	dir := t.TempDir()
	idem(t, "cluster", "certs", "--dir", dir, "--peers", "local=https://127.0.0.1:1")
	files, roots = embedded.CertsIn(dir, "local"), x509.NewCertPool()
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	require.NoError(t, err)
	ca, err := os.ReadFile(files.CA)
	require.NoError(t, err)
	require.True(t, roots.AppendCertsFromPEM(ca))
	return files, pair, roots
}

func TestTLSOnEveryListenerAndToTheUpstream(t *testing.T) {
	t.Parallel()
	files, pair, roots := issueCerts(t)
	client := func(certificates ...tls.Certificate) *http.Client {
		return &http.Client{Timeout: proc.Patience, Transport: &http.Transport{
			ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: certificates},
		}}
	}
	b := unstartedBank(t)
	b.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert}
	b.StartTLS()

	flags := b.flags("--data-dir", t.TempDir(), "--tls-cert", files.Cert, "--tls-key", files.Key, "--tls-client-ca", files.CA,
		"--api-listen", "127.0.0.1:0", "--api-tokens", write(t, apiKey+" acme"))
	server := proc.Serve(t, append(flags, "--admin-plaintext")...)
	require.Equal(t, http.StatusOK, get(server.Admin+"/readyz").status)
	requireProblem(t, "UPSTREAM_UNREACHABLE", payWith(client(pair), server.Gateway, "k"))
	server.Stop(t)

	server = proc.Serve(t, append(flags, "--upstream-cacert", files.CA, "--upstream-cert", files.Cert, "--upstream-key", files.Key)...)
	require.Equal(t, charge("k", false), payWith(client(pair), server.Gateway, "k"))
	require.Equal(t, charge("k", true), payWith(client(pair), server.Gateway, "k"))
	require.Error(t, payWith(client(), server.Gateway, "k").err, "no client certificate")
	require.Equal(t, http.StatusOK, send(client(pair), http.MethodGet, server.API+"/v1/openapi.yaml", "").status)
	require.Equal(t, http.StatusOK, send(client(), http.MethodGet, server.Admin+"/readyz", "").status)
	idem(t, "health", "--insecure", server.Admin+"/readyz")
	for _, url := range []string{server.Gateway, server.API, server.Admin} {
		require.NotEqual(t, http.StatusOK, get(strings.Replace(url, "https", "http", 1)+"/healthz").status)
	}
	server.Stop(t)
}

// say opens a connection and sends text, which may be only the start of a request.
func say(t *testing.T, url, text string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(proc.Patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn
}

func TestSlowClientsAreCutOff(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	server := proc.Serve(t, b.flags("--data-dir", t.TempDir(), "--api-listen", "127.0.0.1:0", "--api-tokens", write(t, apiKey+" acme"),
		"--header-timeout", "1s", "--client-timeout", "1s", "--idle-timeout", "1s")...)
	const post = "POST /v1/charges HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer " + apiKey + "\r\nContent-Length: 9\r\n"
	stalled := map[string]net.Conn{}
	for _, url := range []string{server.Gateway, server.API, server.Admin} {
		stalled[url+" headers"] = say(t, url, post)
		stalled[url+" body"] = say(t, url, post+"Idempotency-Key: k\r\n\r\nhalf")
		stalled[url+" body of a refused request"] = say(t, url, post+"\r\nhalf")
		stalled[url+" idle"] = say(t, url, "GET /healthz HTTP/1.1\r\nHost: shop\r\n\r\n")
	}
	for name, conn := range stalled {
		_, err := io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, name)
	}
	require.Zero(t, b.count("k"))
}

func TestLimits(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	server := proc.Serve(t, b.flags("--data-dir", t.TempDir(), "--max-open-per-tenant", "1", "--max-body", "1KiB",
		"--max-header-bytes", "1KiB", "--max-connections", "8", "--header-timeout", "1h", "--wait", "0")...)
	first := b.paySlowly(t, server.Gateway, "slow")
	requireProblem(t, "REQUEST_IN_FLIGHT", pay(server.Gateway, "slow"))
	requireProblem(t, "OVERLOADED", pay(server.Gateway, "more"))
	require.Equal(t, charge("other", false), pay(server.Gateway, "other", "Authorization: Bearer sk_test_of_another_tenant"))
	b.release()
	require.Equal(t, charge("slow", false), <-first)

	requireProblem(t, "REQUEST_TOO_LARGE", send(plainClient, http.MethodPost, server.Gateway, strings.Repeat("x", 1025), "Idempotency-Key: k", "Authorization: Bearer "+apiKey))
	require.Equal(t, http.StatusRequestHeaderFieldsTooLarge, pay(server.Gateway, "k", fmt.Sprintf("X-Long: %09000d", 0)).status)

	var held []net.Conn
	for range 8 {
		held = append(held, say(t, server.Admin, "GET"))
	}
	require.Error(t, get(server.Admin+"/healthz").err)
	held[0].Close()
	testenv.Await(t, func() bool { return get(server.Admin+"/healthz").err == nil }, "a connection is accepted again")
}

type spanNames struct {
	collector.UnimplementedTraceServiceServer
	seen sync.Map
}

func (s *spanNames) Export(_ context.Context, req *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	for _, resource := range req.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				s.seen.Store(fmt.Sprintf("%s %x", span.Name, span.TraceId), nil)
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

func (s *spanNames) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req collector.ExportTraceServiceRequest
	if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &req) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = s.Export(r.Context(), &req)
}

func TestSpansAreExportedOverGRPC(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	spans, receiver := &spanNames{}, grpc.NewServer()
	collector.RegisterTraceServiceServer(receiver, spans)
	go receiver.Serve(listener) //nolint:errcheck // it ends with Stop
	defer receiver.Stop()
	spans.requireExport(t, "http://"+listener.Addr().String(), "grpc")
}

func TestSpansAreExportedOverHTTP(t *testing.T) {
	t.Parallel()
	spans := &spanNames{}
	receiver := httptest.NewServer(spans)
	defer receiver.Close()
	spans.requireExport(t, receiver.URL, "http/protobuf")
}

func (s *spanNames) requireExport(t *testing.T, endpoint, protocol string) {
	b := newBank(t)
	command := proc.ServeCommand(b.flags("--data-dir", t.TempDir())...)
	command.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol, "OTEL_BSP_SCHEDULE_DELAY=20"}
	server := command.Start(t)
	server.AwaitReady(t)
	const trace = "0af7651916cd43dd8448eb211c80319c"
	pay(server.Gateway, "k", "Traceparent: 00-"+trace+"-b7ad6b7169203331-01")
	require.Contains(t, b.last.Get("Traceparent"), trace)
	for _, name := range []string{"idem.request", "idem.claim", "idem.work", "idem.finish"} {
		testenv.Await(t, func() bool {
			_, ok := s.seen.Load(name + " " + trace)
			return ok
		}, name+" is exported")

	}
	server.Stop(t)
}

func TestBytesPastContentLengthAreNotLogged(t *testing.T) {
	t.Parallel()
	b := unstartedBank(t)
	b.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\nok"+cardNumber)
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	b.Start()
	p := proc.Serve(t, b.flags("--data-dir", t.TempDir())...)
	require.Equal(t, "ok", pay(p.Gateway, "k").body)
	p.AwaitLog(t, "Unsolicited response")
	require.NotContains(t, p.Log(), cardNumber)
}
