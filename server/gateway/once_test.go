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
)

func TestFiftyAtOnceOnTwoInstances(t *testing.T) {
	t.Parallel()
	env, g := storetest.NewEnv(t), newGate(t)
	up := newUpstream(t, g.charge)
	cfg := gateway.Config{Upstream: up.URL, Server: server.Config{Wait: new(time.Minute)}}
	fronts := []front{newFront(t, env.Start(), cfg), newFront(t, env.Start(), cfg)}
	var replies []<-chan reply
	for i := range 50 {
		replies = append(replies, fronts[i%2].payLater("k"))
	}
	<-g.entered
	assert.Equal(t, "PAYLOAD_MISMATCH", fronts[1].post(charges, "k", `{"amount":500}`).code())
	g.open()
	bodies := map[string]int{}
	for _, done := range replies {
		got := <-done
		assert.Equal(t, http.StatusCreated, got.status)
		bodies[got.body]++
	}
	assert.Len(t, bodies, 1)
	assert.EqualValues(t, 1, up.runs.Load())

	assertReplay(t, fronts[0].pay("next"), fronts[1].pay("next"))
}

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

func TestCrashAfterTheUpstreamCharged(t *testing.T) {
	t.Parallel()
	env, g := storetest.NewEnv(t), newGate(t)
	up := newUpstream(t, g.charge)
	doomed := env.Start()
	other := newFront(t, env.Start(), gateway.Config{Upstream: up.URL})
	done := newFront(t, doomed, gateway.Config{Upstream: up.URL}).payLater("k")
	defer func() { <-done }()
	<-g.entered
	env.Crash(doomed)
	g.open()
	assert.Equal(t, "OUTCOME_UNKNOWN", other.pay("k").code())
	assert.EqualValues(t, 1, up.runs.Load())
}

func TestStoreOutage(t *testing.T) {
	t.Parallel()
	env, g := storetest.NewEnv(t), newGate(t)
	up := newUpstream(t, g.charge)
	f := newFront(t, env.Start(), gateway.Config{Upstream: up.URL})
	done := f.payLater("charged")
	<-g.entered
	env.StopEtcd()
	g.open()
	assert.Equal(t, "STORE_UNAVAILABLE", f.pay("new").code())
	first := <-done
	assert.Equal(t, http.StatusCreated, first.status, "the caller gets the true answer")
	assert.EqualValues(t, 1, up.runs.Load())
	assert.Equal(t, http.StatusCreated, f.do(f.request(http.MethodGet, "/", "")).status, "unprotected requests need no store")

	env.StartEtcd()
	require.Eventually(t, func() bool { return f.pay("charged").replayed() }, time.Minute, 50*time.Millisecond)
	assertReplay(t, first, f.pay("charged"))
	assert.EqualValues(t, 2, up.runs.Load())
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
			eventually(t, func() bool { return up.probes.Load() == 1 })
		}
	}
}

func TestPassingErrorsFreeTheKey(t *testing.T) {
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

	var limited atomic.Bool
	up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if !limited.Swap(true) {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		charge(w, r)
	})
	f := newFront(t, runner, gateway.Config{Upstream: up.URL})
	assert.Equal(t, http.StatusTooManyRequests, f.pay("k").status)
	first := f.pay("k")
	assert.Equal(t, http.StatusCreated, first.status)
	assertReplay(t, first, f.pay("k"))
	assert.EqualValues(t, 2, up.runs.Load())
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
	require.Eventually(t, func() bool { return f.pay("new").status == http.StatusCreated }, time.Minute, 20*time.Millisecond)
	assert.Equal(t, http.StatusCreated, f.pay("newer").status)
}
