package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/netfault"
	"github.com/idem/idem/test/proc"
)

// asExample makes the test binary run main, which saves linking a second one.
const asExample = "IDEM_TEST_AS_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asExample) != "" {
		main()
		return
	}
	proc.Main(m)
}

func example(t *testing.T, args ...string) proc.Command {
	self, err := os.Executable()
	require.NoError(t, err)
	return proc.Command{Path: self, Args: args, Env: []string{asExample + "=1"}}
}

// listen starts a server, and returns the URL that it prints and its kill -9.
func listen(t *testing.T, cmd proc.Command) (url string, crash func()) {
	p := cmd.Start(t)
	return p.AwaitOutput(t, `listening on (\S+)\n`)[1], p.Kill
}

// ledger is where an example's charges land.
type ledger interface {
	// hold stalls the next charge at a point from which it will be made, whatever
	// becomes of the example. reached waits for that point.
	hold() (reached, release func())
	count() int
}

// deployment is a running example.
type deployment struct {
	ledger
	// start starts the part that can crash. It returns the URL that takes charges, and
	// a function that sends SIGKILL.
	start func() (url string, crash func())
}

type answer struct {
	status   int
	body     string
	replayed bool
	err      error
}

func pay(ctx context.Context, transport http.RoundTripper, url, key string) answer {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(`{"amount":500}`))
	if err != nil {
		return answer{err: err}
	}
	req.Header = http.Header{"Authorization": {"Bearer sk_test_alice"}, "Content-Type": {"application/json"}, client.KeyHeader: {key}}
	return send(transport, req)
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

// direct reuses no connection, and so never resends by itself.
var direct = &http.Transport{DisableKeepAlives: true}

// click returns once its request is on the wire.
func click(t *testing.T, url, key string) <-chan answer {
	sent, wrote := context.WithCancel(t.Context())
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { wrote() }})
	done := make(chan answer, 1)
	go func() {
		defer wrote()
		done <- pay(ctx, direct, url, key)
	}()
	<-sent.Done()
	return done
}

// survives makes three payments: with a double click, a lost response and a crash.
func survives(t *testing.T, d deployment) {
	url, crash := d.start()

	reached, release := d.hold()
	first := click(t, url, "double click")
	reached()
	second := click(t, url, "double click")
	release()
	original := <-first
	require.NoError(t, original.err)
	assert.Equal(t, http.StatusCreated, original.status, original.body)
	assert.Equal(t, answer{status: original.status, body: original.body, replayed: true}, <-second)
	require.Equal(t, 1, d.count())

	assertReplayOf(t, "ch_2", pay(t.Context(), &client.Transport{Base: netfault.LoseFirst(direct)}, url, "lost response"))
	require.Equal(t, 2, d.count())

	reached, release = d.hold()
	doomed := click(t, url, "crash")
	reached()
	crash()
	release()
	require.Error(t, (<-doomed).err)
	url, _ = d.start()
	var retry answer
	testenv.Await(t, func() bool {
		retry = pay(t.Context(), direct, url, "crash")
		return retry.status != http.StatusConflict && retry.status != http.StatusServiceUnavailable
	})

	assertReplayOf(t, "ch_3", retry)
	assert.Equal(t, 3, d.count())
}

func assertReplayOf(t *testing.T, charge string, got answer) {
	t.Helper()
	require.NoError(t, got.err)
	assert.Equal(t, http.StatusCreated, got.status)
	assert.True(t, got.replayed)
	assert.Contains(t, got.body, `"id":"`+charge+`"`)
}
