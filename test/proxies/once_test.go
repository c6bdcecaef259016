package proxies

import (
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// protected are the methods that can have a key.
var protected = []string{http.MethodPost, http.MethodPatch, http.MethodPut, http.MethodDelete}

// tally counts how often each name was added.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *tally) add(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	c.counts[name]++
}

func (c *tally) of(name string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[name]
}

// faultyApp counts the requests for each key, and then fails as the path says. At any
// other path it echoes the request.
type faultyApp struct{ keys, connections tally }

func (a *faultyApp) listen(t *testing.T) string {
	server := httptest.NewUnstartedServer(a)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) { a.connections.add(state.String()) }
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (a *faultyApp) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.keys.add(r.Header.Get(protocol.HeaderKey))
	body, _ := io.ReadAll(r.Body)
	switch fault := r.URL.Path[1:]; fault {
	case "418", "502", "503", "504":
		status, _ := strconv.Atoi(fault)
		http.Error(w, "the app's own", status)
	case "hang":
		<-r.Context().Done()
	case "close", "reset", "garbage":
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(err)
		}
		defer conn.Close()
		switch fault {
		case "reset":
			_ = conn.(*net.TCPConn).SetLinger(0)
		case "garbage":
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\ndial tcp\x00 refused\r\n\r\n")
		}
	default:
		_, _ = io.WriteString(w, r.Method+" "+r.Host+r.RequestURI+" "+string(body))
	}
}

type answer struct {
	key, effect, body string
	status            int
}

// direct reuses no connection, and so never resends by itself.
var direct = &http.Client{Timeout: proc.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// send sends a request with a new key.
func send(t *testing.T, method, url, body string) answer {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	key := rand.Text()
	req.Host = "shop.test"
	req.Header.Set(protocol.HeaderKey, key)
	resp, err := direct.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return answer{key: key, effect: resp.Header.Get(protocol.HeaderEffect), body: string(text), status: resp.StatusCode}
}

func (a answer) assertOutage(t *testing.T, effect, what string) {
	t.Helper()
	assert.Contains(t, []int{502, 503, 504}, a.status, what)
	assert.Equal(t, effect, a.effect, what)
}

func TestRequestsPassUnchangedOnNewConnections(t *testing.T) {
	forEachProxy(t, func(t *testing.T, p proxy) {
		var app faultyApp
		url := p.start(t, p.site(t), app.listen(t))
		const target = "/v1//a%2Fb?x=1"
		for _, method := range protected {
			for _, body := range []string{"", strings.Repeat("x", 2<<20)} {
				got := send(t, method, url+target, body)
				assert.Equal(t, http.StatusOK, got.status, method)
				assert.Empty(t, got.effect, method)
				assert.True(t, got.body == method+" shop.test"+target+" "+body, "%s: %.100s", method, got.body)
			}
		}
		assert.Equal(t, "OPTIONS shop.test/ ", send(t, http.MethodOptions, url+"/", "").body, "the probe reaches the app")
		assert.Equal(t, 2*len(protected)+1, app.connections.of(http.StateNew.String()))
	})
}

func TestWhatReachedTheAppIsNeitherResentNorFreed(t *testing.T) {
	forEachProxy(t, func(t *testing.T, p proxy) {
		var app faultyApp
		url := p.start(t, p.site(t), app.listen(t), app.listen(t))
		for _, fault := range []string{"close", "reset", "garbage", "418", "502", "503", "504"} {
			for _, method := range protected {
				for _, body := range []string{"", "amount=5"} {
					what := method + " " + fault + " " + body
					for range 2 { // leaves a connection to each server, if the proxy keeps any
						require.Equal(t, http.StatusOK, send(t, method, url+"/", body).status)
					}
					got := send(t, method, url+"/"+fault, body)
					assert.Equal(t, 1, app.keys.of(got.key), what)
					if status, err := strconv.Atoi(fault); err == nil {
						assert.Equal(t, answer{key: got.key, status: status, body: "the app's own\n"}, got, what)
					} else {
						got.assertOutage(t, "", what)
					}
				}
			}
		}
	})
}

func TestTimeoutIsNeitherResentNorFreed(t *testing.T) {
	forEachProxy(t, func(t *testing.T, p proxy) {
		var app faultyApp
		site := strings.NewReplacer("client 5m", "client 5m", "5m", "1s").Replace(p.site(t))
		url := p.start(t, site, app.listen(t), app.listen(t))
		for _, method := range []string{http.MethodPost, http.MethodPut} {
			got := send(t, method, url+"/hang", "amount=5")
			got.assertOutage(t, "", method)
			assert.Equal(t, http.StatusGatewayTimeout, got.status, method)
			// On a busy machine the proxy can give up before the app has read the request.
			testenv.Await(t, func() bool { return app.keys.of(got.key) > 0 })
			assert.Equal(t, 1, app.keys.of(got.key), method)
		}
	})
}

func TestNothingSentIsSaid(t *testing.T) {
	forEachProxy(t, func(t *testing.T, p proxy) {
		one, two := testenv.FreeAddress(t), testenv.FreeAddress(t)
		for name, url := range map[string]string{
			"one server refuses": p.start(t, p.site(t), one),
			"both refuse":        p.start(t, p.site(t), one, two),
			"none is live":       p.start(t, p.takeDown.Replace(p.site(t)), one, two),
		} {
			t.Run(name, func(t *testing.T) {
				for _, method := range []string{http.MethodPut, http.MethodOptions, http.MethodPost} {
					send(t, method, url+"/", "amount=5").assertOutage(t, "none", method)
				}
			})
		}
	})
}

func TestOneOfTwoServersIsDown(t *testing.T) {
	forEachProxy(t, func(t *testing.T, p proxy) {
		var app faultyApp
		url := p.start(t, p.site(t), testenv.FreeAddress(t), app.listen(t))
		for _, method := range protected {
			// The second shows that a refusal by one server does not hide that the other got it.
			for _, path := range []string{"/", "/reset"} {
				var reached int
				for range 4 {
					got := send(t, method, url+path, "amount=5")
					switch {
					case got.effect == "none":
						assert.Zero(t, app.keys.of(got.key), method)
						assert.False(t, p.failsOver && method == http.MethodPost, "the other server was not tried")
						continue
					case path == "/":
						assert.Equal(t, answer{key: got.key, status: http.StatusOK, body: method + " shop.test/ amount=5"}, got)
					default:
						got.assertOutage(t, "", method)
					}
					assert.Equal(t, 1, app.keys.of(got.key), method)
					reached++
				}
				assert.Positive(t, reached, method)
			}
		}
	})
}
