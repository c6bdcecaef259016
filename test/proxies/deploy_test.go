package proxies

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const (
	pace     = time.Second / 20
	downtime = 5 * time.Second
	// The payments go on for a second before the stop, and for a second after the restart.
	beforeStop = int(time.Second / pace)
	payments   = int((downtime + 2*time.Second) / pace)
)

// shop is the app. It charges for every request that it gets, and deduplicates nothing.
type shop struct {
	address string
	charges tally // by order
}

func order(n int) string { return fmt.Sprint("order-", n) }

// start serves until stop is called, which returns once the port is closed. The last
// order before the stop is answered only after that, as a graceful stop allows.
func (s *shop) start(t *testing.T) (stop func()) {
	listener, err := net.Listen("tcp", s.address)
	require.NoError(t, err)
	stopped, markStopped := context.WithCancel(t.Context())
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/charges", func(w http.ResponseWriter, r *http.Request) {
		name := r.FormValue("description")
		if s.charges.add(name); name == order(beforeStop-1) {
			<-stopped.Done()
		}
		fmt.Fprintf(w, `{"id":%q}`, "ch_"+name)
	})
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return func() {
		server.RegisterOnShutdown(markStopped)
		go func() { _ = server.Shutdown(t.Context()) }()
		testenv.AwaitClosed(t, s.address)
	}
}

// wire watches the SDK's traffic.
type wire struct {
	mu sync.Mutex
	// early has the keys that were sent before the first 502 came back.
	early  map[string]bool
	saw502 bool
}

func (w *wire) RoundTrip(req *http.Request) (*http.Response, error) {
	w.mu.Lock()
	if !w.saw502 {
		w.early[req.Header.Get(protocol.HeaderKey)] = true
	}
	w.mu.Unlock()
	resp, err := http.DefaultTransport.RoundTrip(req)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.saw502 = w.saw502 || err == nil && resp.StatusCode == http.StatusBadGateway
	return resp, err
}

// deployment is what became of the payments around one restart.
type deployment struct {
	shop
	wire
	// failures has the SDK's error for each order, or nil.
	failures    [payments]error
	deadLetters []struct{ Key string }
}

// deploy restarts the app while Stripe's SDK pays through idem and the proxy. idem's
// settings are the defaults, and so are the SDK's keys and retries.
func deploy(t *testing.T, p proxy, site string) *deployment {
	d := &deployment{shop: shop{address: testenv.FreeAddress(t)}, wire: wire{early: map[string]bool{}}}
	stop, dir := d.start(t), t.TempDir()
	idem := proc.Serve(t, "--upstream", p.start(t, site, d.address), "--tenant", "api-key", "--data-dir", dir)
	sdk := stripe.NewClient("sk_test_0123456789abcdef", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &idem.Gateway, HTTPClient: &http.Client{Transport: &d.wire, Timeout: proc.Patience},
		LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))

	var customers sync.WaitGroup
	ticks := time.Tick(pace)
	next := 0
	pay := func() {
		n := next
		next++
		<-ticks
		customers.Go(func() {
			charge, err := sdk.V1Charges.Create(t.Context(), &stripe.ChargeCreateParams{
				Amount: new(int64(500)), Currency: new("usd"), Description: new(order(n)),
			})
			if d.failures[n] = err; err == nil {
				assert.Equal(t, "ch_"+order(n), charge.ID)
			}
		})
	}
	for next < beforeStop {
		pay()
	}
	// Closing a port resets the connections that the app has not yet read, and no proxy
	// can tell that from a crash. So the stop comes between two payments.
	for n := range beforeStop {
		testenv.Await(t, func() bool { return d.charges.of(order(n)) > 0 })
	}
	stop()
	for back := time.Now().Add(downtime); time.Now().Before(back) && next < payments; {
		pay()
	}
	d.start(t)
	for next < payments {
		pay()
	}
	customers.Wait()

	list := proc.Run(t, "keys", "list", "--state", "in-doubt", "--data-dir", dir, "-o", "json")
	require.Zero(t, list.Code, list.Stderr)
	require.NoError(t, json.Unmarshal([]byte(list.Stdout), &d.deadLetters))
	return d
}

func TestDeployCostsNoPayment(t *testing.T) {
	forEachProxy(t, func(t *testing.T, p proxy) {
		d := deploy(t, p, p.site(t))
		assert.Empty(t, d.deadLetters)
		for n, err := range d.failures {
			assert.NoError(t, err, order(n))
			assert.Equal(t, 1, d.charges.of(order(n)), order(n))
		}
	})
}

func TestDeployBehindStockNginxCostsOnlyThoseInFlight(t *testing.T) {
	t.Parallel()
	d := deploy(t, nginx, `server {
		listen 127.0.0.1:8000;
		location / { proxy_pass http://127.0.0.1:3000; }
	}`)
	require.True(t, d.saw502)
	require.NotEmpty(t, d.deadLetters)
	for _, letter := range d.deadLetters {
		assert.True(t, d.early[letter.Key], "%s was sent after the first 502 came back", letter.Key)
	}
	var failed int
	for n, err := range d.failures {
		want := 1
		if err != nil {
			assert.ErrorContains(t, err, string(protocol.OutcomeUnknown), order(n))
			want, failed = 0, failed+1
		}
		assert.Equal(t, want, d.charges.of(order(n)), order(n))
	}
	assert.Len(t, d.deadLetters, failed)
	t.Logf("%d of %d payments are dead letters", failed, payments)
}
