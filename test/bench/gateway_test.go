package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/test/proc"
)

// BenchmarkGateway has the callers, the proxy and the upstream in this process.
func BenchmarkGateway(b *testing.B) {
	upstream := startUpstream(b)
	target, err := url.Parse(upstream.URL)
	require.NoError(b, err)
	bare := httputil.NewSingleHostReverseProxy(target)
	bare.Transport = &http.Transport{MaxIdleConnsPerHost: callers}
	protected, err := gateway.New(loneIdem(b), func(*http.Request) (string, error) { return tenant, nil }, gateway.Config{Upstream: upstream.URL})
	require.NoError(b, err)

	pass, post := postTo(b, bare), postTo(b, protected)
	var proxied, first, replays []float64
	for round := range int64(*rounds) {
		proxied = append(proxied, timed(b, callers, pass).rate)
		pay := from(round<<32, post)
		paid := timed(b, callers, pay)
		first = append(first, paid.rate)
		replays = append(replays, timed(b, callers, func(ctx context.Context, n int64) error { return pay(ctx, n%paid.count) }).rate)
	}
	report(b, map[string]float64{"bare/s": median(proxied), "fresh/bare": median(first) / median(proxied), "replays/bare": median(replays) / median(proxied)})
}

// BenchmarkServe has each proxy in a process of its own, as it is deployed. The bare one has so small
// a heap that Go's default pace of collection slows it, so it also runs at a pace that does not.
func BenchmarkServe(b *testing.B) {
	upstream, program := startUpstream(b).URL, filepath.Join(b.TempDir(), "bareproxy")
	out, err := exec.CommandContext(b.Context(), "go", "build", "-o", program, "./bareproxy").CombinedOutput()
	require.NoError(b, err, "%s", out)
	serve := func(b *testing.B) operation {
		server := proc.Serve(b, "--upstream", upstream, "--tenant", "single", "--data-dir", b.TempDir(), "--hot-window", steady().HotWindow.String())
		return postAt(b, server.Gateway, plainHeader)
	}
	bare := func(env ...string) func(*testing.B) operation {
		return func(b *testing.B) operation {
			proxy := proc.Command{Path: program, Args: []string{"-upstream", upstream, "-idle", strconv.Itoa(callers)}, Env: env}.Start(b)
			return postAt(b, proxy.AwaitOutput(b, `(http://\S+)\n`)[1], plainHeader)
		}
	}
	alternate(b,
		&system{name: "idem", measure: driven(serve)},
		&system{name: "bare", measure: driven(bare())},
		&system{name: "bare-tuned", measure: driven(bare("GOGC=1000"))},
	)
}

func startUpstream(b *testing.B) *httptest.Server {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(response)
	}))
	b.Cleanup(upstream.Close)
	return upstream
}

func plainHeader(n int64) http.Header {
	return http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {keyOf(n)}}
}

func postTo(b *testing.B, handler http.Handler) operation { return postWith(b, handler, plainHeader) }

func postWith(b *testing.B, handler http.Handler, header func(n int64) http.Header) operation {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	return postAt(b, server.URL, header)
}

func postAt(b *testing.B, base string, header func(n int64) http.Header) operation {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: callers}}
	b.Cleanup(client.CloseIdleConnections)
	return func(ctx context.Context, n int64) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, base+"/v1/charges", strings.NewReader(`{"amount":1099,"currency":"usd"}`))
		if err != nil {
			return err
		}
		req.Header = header(n)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if size, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode != http.StatusCreated || size != int64(len(response)) {
			return fmt.Errorf("status %d with %d bytes: %w", resp.StatusCode, size, err)
		}
		return nil
	}
}
