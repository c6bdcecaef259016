package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store/storetest"
)

func TestPrivatePathsAreNeverForwarded(t *testing.T) {
	t.Parallel()
	runner, up := storetest.New(t), newUpstream(t, charge)
	alias := strings.Replace(up.URL, "127.0.0.1", "localhost", 1)
	for _, c := range []struct {
		base, private      string
		refused, forwarded []string
	}{
		{
			private: alias + "/idem/reconcile?token=1",
			refused: []string{
				"/idem/reconcile", "/idem/reconcile/", "/idem//reconcile", "/IDEM/Reconcile", "/idem/%72econcile", "/idem/%2572econcile",
				"/idem/x/../reconcile", "/idem/x/%2e%2e/reconcile", "/idem%2Freconcile", "/idem%5Creconcile", "/idem/reconcile;a=b",
				"/idem/reconcile.json", "/idem/reconcile%20", "/idem/reconcile%00x", "//host/idem/reconcile", "/idem/reconcile?a=b",
			},
			forwarded: []string{"/", "/idem", "/reconcile", "/idem/reconciled", "/idem/reconcile/report"},
		},
		{private: up.URL + "/reconcile/", refused: []string{"/reconcile", "/reconcile/x"}},
		{private: up.URL + "/reconcile.php", refused: []string{"/reconcile", "/reconcile.php/x"}},
		{base: "/api/", private: up.URL + "/api/reconcile", refused: []string{"/reconcile"}, forwarded: []string{"/api/reconcile"}},
		{base: "/api", private: up.URL + "/reconcile", forwarded: []string{"/reconcile"}},
		{private: up.URL, refused: []string{"/"}, forwarded: []string{charges}},
		// The upstream may be a proxy in front of this server.
		{private: "http://app.test:1/reconcile", refused: []string{"/reconcile"}},
		{base: "/api", private: "http://app.test:1/reconcile", refused: []string{"/reconcile"}},
		{private: "http://app.test:1/", forwarded: []string{"/", charges}},
	} {
		handler, err := gateway.New(runner, nil, gateway.Config{Upstream: up.URL + c.base, Private: []string{c.private}, Server: server.Config{DefaultMode: server.Off}})
		require.NoError(t, err)
		send := func(method, target string) reply {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(method, target, nil))
			return reply{status: w.Code, body: w.Body.String()}
		}
		for _, method := range []string{http.MethodPost, http.MethodGet, "post"} {
			before := up.runs.Load()
			for _, target := range c.refused {
				assert.Equal(t, "NOT_FOUND", send(method, target).code(), "%s for %s", target, c.private)
			}
			assert.Equal(t, before, up.runs.Load())
			for _, target := range c.forwarded {
				assert.Equal(t, http.StatusCreated, send(method, target).status, "%s for %s", target, c.private)
			}
		}
	}
}

func TestLoopStoresNothing(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	for _, base := range []string{"", "/api"} {
		between := httptest.NewUnstartedServer(nil)
		f := newFront(t, runner, gateway.Config{Upstream: "http://" + between.Listener.Addr().String() + base, Server: noWait})
		back, err := url.Parse(f.url)
		require.NoError(t, err)
		between.Config.Handler = httputil.NewSingleHostReverseProxy(back)
		between.Start()
		t.Cleanup(between.Close)

		assert.Equal(t, "UPSTREAM_UNREACHABLE", f.pay("k", "Connection", "Cdn-Loop").code())
		requireFree(t, runner, "k")
		assert.Equal(t, "UPSTREAM_UNREACHABLE", f.do(f.request(http.MethodGet, "/", "")).code())
	}
}

func TestRedirectBelowABasePathFreesTheKey(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/v1/charges/{$}", charge)
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: newUpstream(t, mux.ServeHTTP).URL + "/api", RewriteHost: true})
	redirect := f.pay("k")
	assert.Equal(t, http.StatusTemporaryRedirect, redirect.status)
	assert.Equal(t, "FREE", redirect.header.Get(server.HeaderState))
	assert.Equal(t, http.StatusCreated, f.post(charges+"/", "k", `{"amount":50}`).status)
}
