package server

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/leaktest"
	"github.com/idem/idem/store/storetest/testenv"
)

const (
	testPatience = time.Minute
	chargesPath  = "/v1/charges"
	chargeBody   = `{"amount":50}`
)

// TestMain runs more tests at once than there are cores, since most of them wait.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	leaktest.Main(m)
}

// service is the middleware around a handler, on a real server.
type service struct {
	*httptest.Server
	t      *testing.T
	runner *store.Runner
	runs   atomic.Int64
}

func headerTenant(r *http.Request) (string, error) { return r.Header.Get("Tenant"), nil }

// charge answers differently on each run.
func charge(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"charge":"%.8s-%s"}`, r.Header.Get(HeaderID), r.Header.Get(HeaderFence))
}

// serve wraps the middleware in outer, the last one outermost.
func serve(t *testing.T, runner *store.Runner, config Config, handler http.HandlerFunc, outer ...func(http.Handler) http.Handler) *service {
	t.Helper()
	s := &service{t: t, runner: runner}
	protect, err := Middleware(runner, headerTenant, config)
	require.NoError(t, err)
	stack := protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		handler(w, r)
	}))
	for _, wrap := range outer {
		stack = wrap(stack)
	}
	s.Server = httptest.NewServer(stack)
	t.Cleanup(s.Close)
	s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	transport := s.Client().Transport.(*http.Transport)
	// Without keep-alives the transport never resends a request behind a test's back.
	transport.DisableCompression, transport.DisableKeepAlives = true, true
	return s
}

type edit func(*http.Request)

func withHeader(name string, values ...string) edit {
	return func(r *http.Request) { r.Header[name] = values }
}

func withBody(body string) edit {
	return func(r *http.Request) {
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	}
}

func chunked(r *http.Request) { r.ContentLength = -1 }

// withTarget takes a request line's method and target, and sends them as they are.
func withTarget(line string) edit {
	return func(r *http.Request) {
		r.Method, r.URL.Opaque, _ = strings.Cut(line, " ")
		if strings.HasPrefix(r.URL.Opaque, "//") {
			r.URL.Opaque = "//" + r.URL.Host + r.URL.Opaque
		}
	}
}

func withContext(ctx context.Context) edit {
	return func(r *http.Request) { *r = *r.WithContext(ctx) }
}

// request is a charge of 50 by the tenant "acme", with the key unless that is empty.
func (s *service) request(key string, edits ...edit) *http.Request {
	r, err := http.NewRequest(http.MethodPost, s.URL+chargesPath, nil)
	require.NoError(s.t, err)
	r.Header = http.Header{"Tenant": {"acme"}, "Content-Type": {"application/json"}}
	if key != "" {
		r.Header.Set(HeaderKey, key)
	}
	withBody(chargeBody)(r)
	for _, apply := range edits {
		apply(r)
	}
	return r
}

type reply struct {
	status          int
	header, trailer http.Header
	body            string
	err             error
}

func (s *service) try(key string, edits ...edit) reply {
	response, err := s.Client().Do(s.request(key, edits...))
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, response.Trailer, string(body), err}
}

func (s *service) post(key string, edits ...edit) reply {
	s.t.Helper()
	r := s.try(key, edits...)
	require.NoError(s.t, r.err)
	return r
}

func (s *service) start(key string, edits ...edit) <-chan reply {
	replies := make(chan reply, 1)
	go func() { replies <- s.try(key, edits...) }()
	return replies
}

func chargeID(key string) store.ID { return store.NewID("acme", "POST "+chargesPath, key) }

func (s *service) record(key string) store.Record {
	s.t.Helper()
	record, err := s.runner.Store().Get(s.t.Context(), chargeID(key))
	require.NoError(s.t, err)
	return record
}

func (s *service) requireFree(key string) {
	s.t.Helper()
	records, err := s.runner.Store().Find(s.t.Context(), key)
	require.NoError(s.t, err)
	require.Empty(s.t, records)
}

func (s *service) requireRuns(want int) {
	s.t.Helper()
	require.EqualValues(s.t, want, s.runs.Load(), "runs of the handler")
}

func (r reply) replayed() bool { return r.header.Get(HeaderReplayed) == "true" }

type problemBody struct {
	Code           protocol.Code
	Status         int
	Detail         string
	OriginalStatus int `json:"original_status"`
	Error          struct{ Type, Code, Message string }
}

func (r reply) requireProblem(t *testing.T, status int, code protocol.Code) problemBody {
	t.Helper()
	require.NoError(t, r.err)
	require.Equal(t, status, r.status, r.body)
	require.Equal(t, "application/problem+json", r.header.Get("Content-Type"))
	var p problemBody
	require.NoError(t, json.Unmarshal([]byte(r.body), &p))
	require.Equal(t, code, p.Code, r.body)
	assert.Equal(t, status, p.Status)
	assert.Equal(t, string(code), p.Error.Code)
	assert.NotEmpty(t, p.Error.Type)
	assert.NotEmpty(t, p.Error.Message)
	retry := status == http.StatusConflict || status == http.StatusServiceUnavailable || code == protocol.UpstreamUnreachable
	assert.Equal(t, retry, r.header.Get("Retry-After") != "", "Retry-After")
	return p
}

// requireReplayOf compares everything but the date and the framing.
func (r reply) requireReplayOf(t *testing.T, first reply) {
	t.Helper()
	require.NoError(t, r.err)
	require.True(t, r.replayed(), "%d %.200s", r.status, r.body)
	assert.Equal(t, "true", r.header.Get("X-Idempotent-Replay"))
	assert.Equal(t, first.status, r.status)
	assert.True(t, first.body == r.body, "%.200q then %.200q", first.body, r.body)
	want, got := first.header.Clone(), r.header.Clone()
	for _, name := range []string{"Date", HeaderReplayed, "X-Idempotent-Replay"} {
		want.Del(name)
		got.Del(name)
	}
	assert.Equal(t, want, got)
}

// gate holds a handler until the test opens it.
type gate struct {
	reached, opened chan struct{}
	open            func()
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}, 100), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	// The test's context ends before its servers are closed, which wait for handlers.
	context.AfterFunc(t.Context(), g.open)
	return g
}

func (g *gate) pass() {
	g.reached <- struct{}{}
	<-g.opened
}

func (g *gate) charge(w http.ResponseWriter, r *http.Request) {
	g.pass()
	charge(w, r)
}

func receive[T any](t *testing.T, values <-chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(testPatience):
		require.FailNow(t, "nothing came")
		panic("unreachable")
	}
}

type meter struct{ *prometheus.Registry }

func newMeter() (meter, storetest.Option) {
	m := meter{prometheus.NewRegistry()}
	return m, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Registerer = m })
}

// values returns a metric's series that are not zero, by their one label or by "".
func (m meter) values(t *testing.T, name string) map[string]int {
	families, err := m.Gather()
	require.NoError(t, err)
	values := map[string]int{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			label := ""
			if pairs := metric.GetLabel(); len(pairs) > 0 {
				label = pairs[0].GetValue()
			}
			if value := metric.GetCounter().GetValue() + metric.GetGauge().GetValue(); family.GetName() == name && value != 0 {
				values[label] += int(value)
			}
		}
	}
	return values
}

func (m meter) awaitWaiters(t *testing.T, n int) {
	t.Helper()
	testenv.Await(t, func() bool { return m.values(t, "idem_waiters")[""] == n })
}
