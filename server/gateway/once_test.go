package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestCallersHangUpDoesNotReachTheUpstream(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	up := newUpstream(t, g.charge)
	left := make(chan struct{})
	f := frontWith(t, storetest.New(t), func(r *http.Request) (string, error) {
		if r.Header.Get("Leaves") != "" {
			context.AfterFunc(r.Context(), func() { close(left) })
		}
		return "acme", nil
	}, gateway.Config{Upstream: up.URL})

	ctx, leave := context.WithCancel(t.Context())
	go func() { <-g.entered; leave() }()
	_, err := f.client.Do(f.request(http.MethodPost, charges, `{"amount":50}`, server.HeaderKey, "k", "Leaves", "1").WithContext(ctx)) //nolint:bodyclose // there is no response
	require.ErrorIs(t, err, context.Canceled)
	<-left
	g.open()

	retry := f.pay("k")
	assert.Equal(t, http.StatusCreated, retry.status)
	assert.True(t, retry.replayed())
	assert.EqualValues(t, 1, up.runs.Load())
}

func TestTransportNeverResends(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	for i, c := range []struct {
		method, header, body, code string
		mode                       server.Mode
	}{
		{http.MethodPost, "Idempotency-Key", "", "OUTCOME_UNKNOWN", server.Required},
		{http.MethodPost, "X-Idempotency-Key", "", "OUTCOME_UNKNOWN", server.Required},
		{http.MethodDelete, "Idempotency-Key", "", "OUTCOME_UNKNOWN", server.Required},
		{http.MethodPost, "Idempotency-Key", "{}", "OUTCOME_UNKNOWN", server.Required},
		{http.MethodPost, "Idempotency-Key", "", "UPSTREAM_FAILED", server.Observe},
	} {
		var warmConn atomic.Value
		var reused atomic.Bool
		var deliveries atomic.Int32
		up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/warm" {
				warmConn.Store(r.RemoteAddr)
				return
			}
			deliveries.Add(1)
			if warmConn.Load() == r.RemoteAddr {
				reused.Store(true)
			}
			assert.NotEmpty(t, r.Header.Get(c.header), "the caller's own header arrives")
			if r.Method == http.MethodPost {
				assert.Equal(t, fmt.Sprint(len(c.body)), r.Header.Get("Content-Length"))
			}
			hangUp(w, r)
		})
		f := newFront(t, runner, gateway.Config{Upstream: up.URL, Server: server.Config{DefaultMode: c.mode}})
		// Only a reused connection tempts the transport, and a stall can outlast the idle one.
		for try := int32(1); !reused.Load(); try++ {
			f.do(f.request(http.MethodGet, "/warm", ""))
			got := f.do(f.request(c.method, charges, c.body, c.header, fmt.Sprint("k", i, try)))
			require.Equal(t, c.code, got.code(), "%v", c)
			require.Equal(t, try, deliveries.Load(), "%v", c)
		}
	}
}

func TestAnswersThatAreNotWholeAreInDoubt(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t, listenFor(time.Second))
	raw := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, text)
				conn.Close()
			}
		}
	}
	for key, handler := range map[string]http.HandlerFunc{
		"closed":       hangUp,
		"not HTTP":     raw("card 4242\r\n\r\n"),
		"short body":   raw("HTTP/1.1 201 Created\r\nContent-Length: 10\r\n\r\nch_"),
		"short chunks": raw("HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nch_\r\n"),
		"unasked 101":  raw("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"),
		"too slow": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	} {
		up := newUpstream(t, handler)
		cfg := gateway.Config{Upstream: up.URL}
		if key == "too slow" {
			cfg.Server.MaxExecution = 2 * time.Second
		}
		f := newFront(t, runner, cfg)
		assert.Equal(t, "OUTCOME_UNKNOWN", f.pay(key).code(), key)
		assert.Equal(t, "OUTCOME_UNKNOWN", f.pay(key).code(), key)
		assert.EqualValues(t, 1, up.runs.Load(), key)
		records, err := runner.Store().Find(t.Context(), key)
		require.NoError(t, err)
		require.Len(t, records, 1)
		assert.NotContains(t, records[0].Cause, "4242")
		if key != "too slow" && key != "unasked 101" {
			testenv.Await(t, func() bool { return up.probes.Load() == 1 })
		}
	}
}

func TestNoConnectionFreesTheKey(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	// The near end of a connection of our own holds a port on which nothing can listen.
	holder, err := net.Dial("tcp", newUpstream(t, charge).Listener.Addr().String())
	require.NoError(t, err)
	defer holder.Close()
	down := newFront(t, runner, gateway.Config{Upstream: "http://" + holder.LocalAddr().String(), Server: noWait})
	refused := down.pay("k")
	assert.Equal(t, "UPSTREAM_UNREACHABLE", refused.code())
	assert.NotEmpty(t, refused.header.Get("Retry-After"))
	assert.NotContains(t, refused.body, "127.0.0.1")
	assert.Equal(t, "UPSTREAM_UNREACHABLE", down.do(down.request(http.MethodGet, "/", "")).code())
	assert.Equal(t, http.StatusCreated, newFront(t, runner, gateway.Config{Upstream: newUpstream(t, charge).URL}).pay("k").status)
}

func TestBreakerStopsDeadLettersAndProbes(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get(server.HeaderKey); {
		case strings.HasPrefix(key, "broken"):
			hangUp(w, r)
		case strings.HasPrefix(key, "bad gateway"):
			w.WriteHeader(http.StatusBadGateway)
		default:
			charge(w, r)
		}
	})
	tripped := func(name string, cooldown time.Duration) front {
		f := newFront(t, runner, gateway.Config{Upstream: up.URL, Server: server.Config{Breaker: server.Breaker{Failures: 2, Cooldown: cooldown}}})
		assert.Equal(t, http.StatusCreated, f.pay("paid").status)
		assert.Equal(t, "OUTCOME_UNKNOWN", f.pay("broken"+name).code())
		assert.Equal(t, http.StatusBadGateway, f.pay("bad gateway"+name).status)
		return f
	}

	f := tripped("1", time.Hour)
	assert.Equal(t, "UPSTREAM_UNREACHABLE", f.pay("new").code())
	assert.True(t, f.pay("paid").replayed(), "replays go on")
	assert.Equal(t, "OUTCOME_UNKNOWN", f.pay("broken1").code(), "a dead letter is never called unsent")
	assert.EqualValues(t, 3, up.runs.Load())
	records, err := runner.Store().Find(t.Context(), "new")
	require.NoError(t, err)
	assert.Empty(t, records)

	f = tripped("2", 100*time.Millisecond)
	testenv.Await(t, func() bool { return f.pay("new").status == http.StatusCreated })
	assert.Equal(t, http.StatusCreated, f.pay("newer").status)
}
