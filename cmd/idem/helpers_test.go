package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// stream is output that can be read while it is written.
type stream struct{ testenv.Buffer }

func (s *stream) await(t *testing.T, text string) {
	t.Helper()
	testenv.Await(t, func() bool { return strings.Contains(s.String(), text) }, text)
}

// call is one command line, run in this process.
type call struct {
	out, err stream
	code     chan int
}

func start(ctx context.Context, environ []string, stdin string, args ...string) *call {
	c := &call{code: make(chan int, 1)}
	a := &app{in: strings.NewReader(stdin), out: &c.out, err: &c.err, environ: environ}
	go func() { c.code <- a.run(ctx, args) }()
	return c
}

// exits waits for an exit code, and returns standard output and error.
func (c *call) exits(t *testing.T, want int) (out, err string) {
	t.Helper()
	code := <-c.code
	require.Equal(t, want, code, "stderr: %s", &c.err)
	return c.out.String(), c.err.String()
}

func idem(t *testing.T, want int, args ...string) (out, err string) {
	t.Helper()
	return start(t.Context(), nil, "", args...).exits(t, want)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// shop is a running store that the commands find through IDEM_DATA_DIR.
type shop struct {
	t      *testing.T
	env    *storetest.Env
	runner *store.Runner
}

func newShop(t *testing.T, options ...storetest.Option) *shop {
	t.Parallel()
	env := storetest.NewEnv(t, options...)
	return &shop{t, env, env.Start()}
}

func (s *shop) start(ctx context.Context, stdin string, args ...string) *call {
	// IDEM_TENANT is serve's rule, and must not become a filter.
	return start(ctx, []string{"IDEM_DATA_DIR=" + s.env.Dir(), "IDEM_TENANT=api-key"}, stdin, args...)
}

func (s *shop) idem(want int, args ...string) (out, err string) {
	s.t.Helper()
	return s.start(s.t.Context(), "", args...).exits(s.t, want)
}

func (s *shop) records(args ...string) []protocol.Record {
	s.t.Helper()
	out, _ := s.idem(exitDone, append(args, "-o", "json")...)
	return decode[[]protocol.Record](s.t, out)
}

func request(key string) store.Request {
	return store.Request{Tenant: "acme", Endpoint: "POST /pay", Key: key}
}

func (s *shop) do(req store.Request, verdict store.Verdict) store.Result {
	s.t.Helper()
	result, err := s.runner.Do(s.t.Context(), req, func(context.Context) store.Verdict { return verdict })
	require.NoError(s.t, err)
	return result
}

func (s *shop) doubt(key string) store.Result {
	s.t.Helper()
	return s.do(request(key), store.Verdict{Reason: "the upstream answered 504"})
}

func executed(status int, body string) store.Verdict {
	return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: status, Body: []byte(body)}}
}

// longAgo dates records so that their deadlines have passed.
var longAgo = storetest.WithConfig(func(c *store.Config) { c.Now = func() time.Time { return time.Now().Add(-time.Hour) } })
