package sdk

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

func TestMain(m *testing.M) { proc.Main(m) }

const (
	// shopToken is for the tenant "shop", and anyToken for every tenant.
	shopToken = "shop-0123456789abcdef0123456789"
	anyToken  = "any-0123456789abcdef01234567890"
	secret    = "whsec_YSBzZWNyZXQgdGhhdCBvbmx5IHRoZXNlIHRlc3RzIHVzZQ=="
)

// checkoutRoute is the route of docs/key-api.md, with self-service so that a test can watch a key.
const checkoutRoute = `
  - match: POST /checkouts
    reconcile: rerun
    rerun-window: 20h
    self-service: true
`

// world is idem, with its gateway in front of an app's address and its key API behind a link.
type world struct {
	t        *testing.T
	idem     *proc.Process
	provider *provider
	link     *link
	// address is the app's. idem sends its questions to /idem there.
	address string
}

// newWorld starts all but the app. routes are items of the list in idem's config, and flags are for serve.
func newWorld(t *testing.T, routes string, flags ...string) *world {
	return newWorldAt(t, testenv.FreeAddress(t), routes, flags...)
}

// newWorldAt is newWorld for flags that name the app's address.
func newWorldAt(t *testing.T, address, routes string, flags ...string) *world {
	w := &world{t: t, provider: newProvider(t), address: address}
	dir := t.TempDir()
	write := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	command := proc.ServeCommand(append([]string{
		"--data-dir", filepath.Join(dir, "data"), "--config", write("idem.yaml", "routes:"+routes),
		"--upstream", "http://" + address, "--tenant", "single", "--reconcile", "http://" + address + "/idem",
		"--api-listen", "127.0.0.1:0", "--api-tokens", write("tokens", shopToken+" shop\n"+anyToken+" *\n"),
	}, flags...)...)
	command.Env = []string{"IDEM_RECONCILE_SECRET=" + secret}
	w.idem = command.Start(t)
	w.idem.AwaitReady(t)
	w.link = newLink(t, w.idem.API)
	return w
}

// env is what every app and test program is told.
func (w *world) env() []string {
	_, port, _ := net.SplitHostPort(w.address)
	return []string{
		"PORT=" + port, "PROVIDER_URL=" + w.provider.url, "GATEWAY_URL=" + w.idem.Gateway, "no_proxy=127.0.0.1",
		"IDEM_URL=" + w.link.url, "IDEM_TOKEN=" + shopToken, "IDEM_ANY_TOKEN=" + anyToken, "IDEM_RECONCILE_SECRET=" + secret,
		"IDEM_TTL=3", // In seconds. It is how long a killed run keeps its flow.
	}
}

// start starts an app, and waits until it listens on 127.0.0.1:$PORT.
func (w *world) start(app proc.Command) *proc.Process {
	app.Env = append(w.env(), app.Env...)
	p := app.Start(w.t)
	testenv.Await(w.t, func() bool {
		select {
		case <-p.Exited():
			w.t.Fatal("the app has ended")
		default:
		}
		conn, err := net.Dial("tcp", w.address)
		return err == nil && conn.Close() == nil
	}, "the app to listen")
	return p
}

// link is the way to the key API.
type link struct {
	url string
	// gates are named by a call's last path segment, such as a step's name. A call that
	// one has stalled never arrives.
	gates
	// lossy loses the answer to the first copy of each call that writes, but for heartbeats.
	lossy atomic.Bool
	// idle tells workers that no flow is due.
	idle atomic.Bool
	seen sync.Map
}

func newLink(t *testing.T, api string) *link {
	target, err := url.Parse(api)
	require.NoError(t, err)
	l, proxy := &link{}, httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		call := r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]
		if err != nil || l.pass(call) {
			panic(http.ErrAbortHandler)
		}
		if call == "resume" && l.idle.Load() {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		if l.lossy.Load() && r.Method == http.MethodPost && call != "heartbeat" {
			if _, repeat := l.seen.LoadOrStore(r.URL.Path+string(body), true); !repeat {
				proxy.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(srv.Close)
	l.url = srv.URL
	return l
}

type answer struct {
	status   int
	body     string
	replayed bool
	err      error
}

// direct reuses no connection, and so never resends by itself.
var direct = &http.Transport{DisableKeepAlives: true}

// order is alice's request {"order": name}, with that name as its key.
func order(t *testing.T, url, name string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(fmt.Sprintf(`{"order":%q}`, name)))
	require.NoError(t, err)
	req.Header = http.Header{"Authorization": {"Bearer alice"}, "Content-Type": {"application/json"}, "Idempotency-Key": {name}}
	return req
}

func send(transport http.RoundTripper, req *http.Request) answer {
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, string(body), resp.Header.Get("Idempotent-Replayed") == "true", err}
}

// click sends a request in the background.
func click(transport http.RoundTripper, req *http.Request) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- send(transport, req) }()
	return done
}
