package gateway_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

var patient = server.Config{Wait: new(time.Minute)}

// deployed is a proxy in front of an app that can be away.
type deployed struct {
	url                  string
	away                 atomic.Bool
	probes, lost, served atomic.Int32
}

func newDeployed(t *testing.T, whileAway http.HandlerFunc) *deployed {
	d := &deployed{}
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch away := d.away.Load(); {
		case r.Method == http.MethodOptions && away:
			d.probes.Add(1)
			whileAway(w, r)
		case r.Method == http.MethodOptions:
			http.NotFound(w, r)
		case away:
			d.lost.Add(1)
			whileAway(w, r)
		default:
			d.served.Add(1)
			charge(w, r)
		}
	}))
	t.Cleanup(srv.Close)
	d.url = srv.URL
	return d
}

// awaitWaiter returns once a key waits, since only then are the probes repeated.
func (d *deployed) awaitWaiter(t *testing.T) {
	before := d.probes.Load()
	testenv.Await(t, func() bool { return d.probes.Load() >= before+3 })
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func requireFree(t *testing.T, runner *store.Runner, key string) {
	t.Helper()
	records, err := runner.Store().Find(t.Context(), key)
	require.NoError(t, err)
	require.Empty(t, records)
}

func TestDeployCostsOnlyThePaymentInFlight(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	for name, failure := range map[string]http.HandlerFunc{"502": status(502), "503": status(503), "504": status(504), "broken": hangUp} {
		d := newDeployed(t, failure)
		cfg := gateway.Config{Upstream: d.url, Server: patient}
		cfg.Server.Breaker = server.Breaker{Failures: 1, Cooldown: time.Hour} // the outage's end closes it
		f := newFront(t, runner, cfg)
		paid := f.pay(name + "paid")
		d.away.Store(true)
		f.pay(name + "in flight")
		var held []<-chan reply
		for i := range 10 {
			held = append(held, f.payLater(name+strconv.Itoa(i%5)))
		}
		d.awaitWaiter(t)
		requireFree(t, runner, name+"0")
		assertReplay(t, paid, f.pay(name+"paid"))
		assert.Equal(t, "OUTCOME_UNKNOWN", f.pay(name+"in flight").code())

		d.away.Store(false)
		for _, done := range held {
			assert.Equal(t, http.StatusCreated, (<-done).status, name)
		}
		assert.EqualValues(t, 1, d.lost.Load(), name)
		assert.EqualValues(t, 6, d.served.Load(), name)
	}
}

func TestUnprotectedFailureWarnsOfAnOutage(t *testing.T) {
	t.Parallel()
	d := newDeployed(t, status(502))
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: d.url, Server: noWait})
	d.away.Store(true)
	assert.Equal(t, 502, f.do(f.request(http.MethodGet, "/", "")).status)
	assert.Equal(t, "UPSTREAM_UNREACHABLE", f.pay("k").code())
	assert.EqualValues(t, 1, d.lost.Load())
}

func provesNoEffect(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set(server.HeaderEffect, "none")
	w.WriteHeader(http.StatusBadGateway)
}

func TestKeyThatReachedNothingIsSentWhenTheUpstreamIsBack(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	d := newDeployed(t, provesNoEffect)
	d.away.Store(true)
	assert.Equal(t, "UPSTREAM_UNREACHABLE", newFront(t, runner, gateway.Config{Upstream: d.url, Server: noWait}).pay("k").code())
	done := newFront(t, runner, gateway.Config{Upstream: d.url, Server: patient}).payLater("k")
	testenv.Await(t, func() bool { return d.lost.Load() == 2 })
	d.awaitWaiter(t)
	requireFree(t, runner, "k")
	d.away.Store(false)
	assert.Equal(t, http.StatusCreated, (<-done).status)
	assert.EqualValues(t, 1, d.served.Load())

	up := newUpstream(t, provesNoEffect)
	own := newFront(t, runner, gateway.Config{Upstream: up.URL}).pay("own")
	assert.Equal(t, reply{http.StatusBadGateway, own.header, ""}, own, "the probe passes, so it is the app's own answer")
	assert.EqualValues(t, 1, up.runs.Load())
}

// shutListener closes each connection before its TLS handshake while it is shut. That
// is an upstream that can't be connected to, and which yet keeps its port.
type shutListener struct {
	net.Listener
	open    atomic.Bool
	refused atomic.Int32
}

func (l *shutListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || l.open.Load() {
			return conn, err
		}
		l.refused.Add(1)
		conn.Close()
	}
}

func TestKeyWithNoConnectionIsSentWhenTheUpstreamIsBack(t *testing.T) {
	t.Parallel()
	runner, up := storetest.New(t), unstartedUpstream(t, charge)
	door := &shutListener{Listener: up.Listener}
	up.Listener = door
	up.StartTLS()
	trust := up.Client().Transport.(*http.Transport).TLSClientConfig
	done := newFront(t, runner, gateway.Config{Upstream: up.URL, TLS: trust, Server: patient}).payLater("k")
	testenv.Await(t, func() bool { return door.refused.Load() >= 4 })
	requireFree(t, runner, "k")
	door.open.Store(true)
	assert.Equal(t, http.StatusCreated, (<-done).status)
	assert.EqualValues(t, 1, up.runs.Load())
}

func TestOneTenantsFailuresRefuseNoOther(t *testing.T) {
	t.Parallel()
	up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer sk_failing" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		charge(w, r)
	})
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL, Server: noWait})
	f.pay("before")
	assert.Zero(t, up.probes.Load(), "nothing has failed yet")
	for i := range 35 {
		f.post("/v1/payouts", strconv.Itoa(i), "{}", "Authorization", "Bearer sk_failing")
		assert.Equal(t, http.StatusCreated, f.pay(strconv.Itoa(i)).status)
	}
}

func TestProbes(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	for i, c := range []struct {
		base, health, want string
		status             int
		passes             bool
	}{
		{want: "OPTIONS /", status: 500, passes: true},
		{base: "/api", want: "OPTIONS /api/", status: 405, passes: true},
		{base: "/api", health: "/healthz?deep=1", want: "GET /healthz?deep=1", status: 204, passes: true},
		{health: "/healthz", want: "GET /healthz", status: 302},
		{health: "/healthz", want: "GET /healthz", status: 404},
	} {
		var probe atomic.Pointer[http.Request]
		up := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			probe.Store(r.Clone(t.Context()))
			w.WriteHeader(c.status)
		}))
		t.Cleanup(up.Close)
		f := newFront(t, runner, gateway.Config{Upstream: up.URL + c.base, HealthPath: c.health, Server: noWait})
		f.pay(fmt.Sprint("first", i), "Cookie", "session=1")
		assert.Equal(t, c.passes, f.pay(fmt.Sprint("second", i)).code() != "UPSTREAM_UNREACHABLE", "%+v", c)
		got := probe.Load()
		assert.Equal(t, c.want, got.Method+" "+got.RequestURI)
		assert.Equal(t, up.URL, "http://"+got.Host)
		for name := range got.Header {
			assert.Contains(t, []string{"User-Agent", "Cdn-Loop", "Connection"}, name)
		}
	}
}

func TestLateAnswersAreHeard(t *testing.T) {
	t.Parallel()
	const maxExecution = 2 * time.Second
	// The reconciler is truthful: until the gate opens, there is no charge to find.
	var lastAsked atomic.Pointer[time.Time]
	env := storetest.NewEnv(t, storetest.WithReconcilers(store.Reconciler{Name: "psp", Ask: func(_ context.Context, r store.Record) (store.Verdict, error) {
		if r.Key != "late" {
			return store.Verdict{}, nil
		}
		lastAsked.Store(new(time.Now()))
		return store.Verdict{Outcome: store.NoEffect}, nil
	}}))
	runner, g := env.Start(), newGate(t)
	up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get(server.HeaderKey)
		if key == "straddling" {
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, "ch_")
			_ = http.NewResponseController(w).Flush()
		}
		<-g.opened.Done()
		switch key {
		case "late":
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, "ch_")
		case "declined", "overtaken":
			w.WriteHeader(http.StatusPaymentRequired)
		}
		_, _ = io.WriteString(w, key)
	})
	f := newFront(t, runner, gateway.Config{Upstream: up.URL, Server: server.Config{MaxExecution: maxExecution, Reconciler: "psp"}})
	rerunning := newFront(t, runner, gateway.Config{Upstream: up.URL, Server: server.Config{
		MaxExecution: maxExecution, Routes: []server.Route{{Pattern: charges, RerunWindow: time.Hour}},
	}})
	for _, done := range []<-chan reply{f.payLater("late"), f.payLater("straddling"), f.payLater("declined"), rerunning.payLater("overtaken")} {
		assert.Equal(t, "OUTCOME_UNKNOWN", (<-done).code())
	}
	// But for the listening, a "no effect" would be believed from then on.
	believable := time.Now().Add(maxExecution)
	testenv.Await(t, func() bool { return lastAsked.Load() != nil && lastAsked.Load().After(believable) })
	assert.Equal(t, "OUTCOME_UNKNOWN", f.pay("late").code())

	g.open()
	for _, key := range []string{"late", "straddling"} {
		testenv.Await(t, func() bool { return f.pay(key).replayed() })
		assertReplay(t, reply{status: http.StatusCreated, body: "ch_" + key}, f.pay(key))
	}
	testenv.Await(t, func() bool { return f.pay("declined").replayed() })
	assertReplay(t, reply{status: http.StatusPaymentRequired, body: "declined"}, f.pay("declined"))
	// On a rerun route, a late refusal may be about a rerun, so it is only kept for operators.
	testenv.Await(t, func() bool {
		records, err := runner.Store().Find(t.Context(), "overtaken")
		return err == nil && records[0].Status == http.StatusPaymentRequired
	})

	assert.Equal(t, "OUTCOME_UNKNOWN", f.pay("overtaken").code())
	assert.EqualValues(t, 4, up.runs.Load())
}

func TestNothingIsSentAfterTheDeadline(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	// A connection that is never accepted leaves the TLS handshake hanging.
	up := unstartedUpstream(t, charge)
	f := newFront(t, runner, gateway.Config{
		Upstream: "https://" + up.Listener.Addr().String(), TLS: &tls.Config{InsecureSkipVerify: true},
		Server: server.Config{MaxExecution: 2 * time.Second, Wait: noWait.Wait},
	})
	assert.Contains(t, []string{"OUTCOME_UNKNOWN", "UPSTREAM_UNREACHABLE"}, f.pay("k").code())
	up.Config.ErrorLog = log.New(io.Discard, "", 0)
	up.StartTLS()
	testenv.Await(t, func() bool {
		records, err := runner.Store().Find(t.Context(), "k")
		return err == nil && len(records) == 0
	})

	assert.Zero(t, up.runs.Load())
}
