package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
)

const charges = "/v1/charges"

// upstream counts the requests that reach its handler, and passes the probe by itself.
type upstream struct {
	*httptest.Server
	runs, probes atomic.Int32
}

func unstartedUpstream(t testing.TB, handler http.HandlerFunc) *upstream {
	u := &upstream{}
	u.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodOptions {
			u.probes.Add(1)
			return
		}
		u.runs.Add(1)
		handler(w, r)
	}))
	t.Cleanup(u.Close)
	return u
}

func newUpstream(t testing.TB, handler http.HandlerFunc) *upstream {
	u := unstartedUpstream(t, handler)
	u.Start()
	return u
}

var chargeCount atomic.Int32

// charge answers with a body that no other run has.
func charge(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, "ch_%d", chargeCount.Add(1))
}

// gate holds each request until it is opened, and then charges.
type gate struct {
	entered chan struct{}
	opened  context.Context
	open    context.CancelFunc
}

func newGate(t *testing.T) *gate {
	g := &gate{entered: make(chan struct{}, 100)}
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) charge(w http.ResponseWriter, r *http.Request) {
	g.entered <- struct{}{}
	<-g.opened.Done()
	charge(w, r)
}

// front is a running gateway, and a caller of it that never resends by itself.
type front struct {
	t      testing.TB
	url    string
	client *http.Client
}

// newFront starts a gateway whose tenant rule is api-key.
func newFront(t testing.TB, runner *store.Runner, cfg gateway.Config) front {
	rules, err := tenant.New("api-key", tenant.Config{})
	require.NoError(t, err)
	return frontWith(t, runner, rules.Main(), cfg)
}

func frontWith(t testing.TB, runner *store.Runner, find server.TenantFunc, cfg gateway.Config) front {
	handler, err := gateway.New(runner, find, cfg)
	require.NoError(t, err)
	srv := httptest.NewServer(handler)
	t.Cleanup(srv.Close)
	return front{t, srv.URL, &http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (r reply) replayed() bool { return r.header.Get(server.HeaderReplayed) == "true" }

// code is that of idem's error, or empty.
func (r reply) code() string {
	var problem struct{ Code string }
	_ = json.Unmarshal([]byte(r.body), &problem)
	return problem.Code
}

// request has a credential, a JSON media type, and the given header names and values.
func (f front) request(method, path, body string, header ...string) *http.Request {
	req, err := http.NewRequest(method, f.url+path, strings.NewReader(body))
	require.NoError(f.t, err)
	req.Header.Set("Authorization", "Bearer sk_alice")
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

func (f front) do(req *http.Request) reply {
	resp, err := f.client.Do(req)
	if !assert.NoError(f.t, err) {
		return reply{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	assert.NoError(f.t, err)
	return reply{resp.StatusCode, resp.Header, string(body)}
}

func (f front) post(path, key, body string, header ...string) reply {
	return f.do(f.request(http.MethodPost, path, body, append(header, server.HeaderKey, key)...))
}

func (f front) pay(key string, header ...string) reply {
	return f.post(charges, key, `{"amount":50}`, header...)
}

func (f front) payLater(key string) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- f.pay(key) }()
	return done
}

func assertReplay(t *testing.T, first, retry reply) {
	t.Helper()
	assert.True(t, retry.replayed(), "%d %.200s", retry.status, retry.body)
	assert.Equal(t, first.status, retry.status)
	assert.Equal(t, first.body, retry.body)
}

// hangUp reads a request and closes its connection, as a crashing server does.
func hangUp(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	panic(http.ErrAbortHandler)
}

var noWait = server.Config{Wait: new(time.Duration(0))}

func listenFor(d time.Duration) storetest.Option {
	return storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.ListenTime = d })
}
