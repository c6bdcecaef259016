package limits

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

func TestMain(m *testing.M) { proc.Main(m) }

const (
	// memoryCap bounds the peak of resident memory, at four times the default of --max-buffered.
	memoryCap = 1 << 30
	// dataCap is RLIMIT_DATA, past which Go's heap can't grow and the process dies. It also
	// counts pages that are never touched, such as most of each thread's stack.
	dataCap = memoryCap + 256<<20
)

const (
	// heldPath is where the upstream answers only after release.
	heldPath = "/held"
	// schemaPath is a route with a JSON Schema that allows anything.
	schemaPath = "/checked"
)

// rig is a capped gateway and its upstream.
type rig struct {
	*proc.Process
	// held gets a value for each request that reaches heldPath.
	held    chan struct{}
	release func()

	mu   sync.Mutex
	runs map[string]int // by key
}

func newRig(t *testing.T, flags ...string) *rig {
	released := make(chan struct{})
	r := &rig{held: make(chan struct{}, 1024), release: sync.OnceFunc(func() { close(released) }), runs: map[string]int{}}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		r.runs[req.Header.Get("Idempotency-Key")]++
		r.mu.Unlock()
		size, _ := io.Copy(io.Discard, req.Body) // a failure shows in the size
		if req.URL.Path == heldPath {
			r.held <- struct{}{}
			<-released
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"received":%d}`, size)
	}))
	t.Cleanup(upstream.Close)
	t.Cleanup(r.release)

	dir := t.TempDir()
	for name, text := range map[string]string{
		"any.json":  "{}",
		"idem.yaml": "routes:\n  - match: POST " + schemaPath + "\n    schema: any.json\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	long := testenv.Patience.String()
	serve := proc.ServeCommand(append([]string{
		"--upstream", upstream.URL, "--tenant", "header:X-Shop", "--trusted-proxies", "127.0.0.1", "--data-dir", "data", "--config", "idem.yaml",
		// These tests are about memory and counts, so no clock may run out on a busy machine.
		"--wait", long, "--max-execution", long, "--lease-ttl", long, "--header-timeout", long, "--client-timeout", long,
	}, flags...)...)
	r.Process = proc.Command{
		Path: "/bin/sh", Dir: dir,
		Args: append([]string{"-c", fmt.Sprintf(`ulimit -d %d && exec "$0" "$@"`, dataCap>>10), proc.Binary(t)}, serve.Args...),
		// The stacks of threads count too, so their number must not follow the machine's cores.
		Env: []string{"GOMAXPROCS=4", "MALLOC_ARENA_MAX=1"},
	}.Start(t)
	r.AwaitReady(t)
	t.Cleanup(func() { r.checkPeak(t) })
	return r
}

// checkPeak also covers what dataCap does not: mapped files, and a kernel that ignores it.
func (r *rig) checkPeak(t *testing.T) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.PID()))
	require.NoError(t, err, "the server died")
	var peakKiB int
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peakKiB)
	require.NoError(t, err)
	t.Logf("peak resident memory: %d MiB", peakKiB>>10)
	require.Less(t, peakKiB<<10, memoryCap)
}

func (r *rig) ran(key string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runs[key]
}

// request is a POST. Its zero value is an ordinary one.
type request struct {
	key, tenant, target string
	// header is whole lines.
	header, body string
	chunked      bool
	// unsent is how many more bytes than it has the request announces.
	unsent int
}

type reply struct {
	key        string
	err        error
	status     int
	retryAfter string

	Code, Detail string
	Received     int
}

func newKey() string { return rand.Text() }

func (req request) wire() io.Reader {
	framing, end := fmt.Sprintf("Content-Length: %d\r\n\r\n", len(req.body)+req.unsent), ""
	if req.chunked {
		framing, end = fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n", len(req.body)), "\r\n0\r\n\r\n"
	}
	head := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: shop.example\r\nX-Shop: %s\r\nIdempotency-Key: %s\r\n%s%s",
		cmp.Or(req.target, "/charges"), cmp.Or(req.tenant, "acme"), req.key, req.header, framing)
	return io.MultiReader(strings.NewReader(head), strings.NewReader(req.body), strings.NewReader(end))
}

// send repeats a request for as long as the store is unavailable, as that error advises.
// On a busy machine a flood leaves the server's own etcd too little time to answer a
// claim. Every request thus ends in an answer that the limits decided.
func (r *rig) send(req request) reply {
	req.key = cmp.Or(req.key, newKey())
	for deadline := time.Now().Add(testenv.Patience); ; time.Sleep(retryPause) {
		if got := r.sendOnce(req); got.Code != string(protocol.StoreUnavailable) || time.Now().After(deadline) {
			return got
		}
	}
}

const retryPause = 100 * time.Millisecond

// sendOnce reads while it writes, since a refusal can come before the request's end.
func (r *rig) sendOnce(req request) reply {
	got := reply{key: req.key}
	conn, err := net.Dial("tcp", strings.TrimPrefix(r.Gateway, "http://"))
	if got.err = err; err != nil {
		return got
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testenv.Patience))
	// The wrappers make it copy in pieces. Otherwise each sender would copy its whole body.
	go func() { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{req.wire()}) }()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if got.err = err; err != nil {
		return got
	}
	defer resp.Body.Close()
	got.status, got.retryAfter = resp.StatusCode, resp.Header.Get("Retry-After")
	got.err = json.NewDecoder(resp.Body).Decode(&got)
	return got
}

// sendMany sends n copies at once, each with a key of its own if req has none.
func (r *rig) sendMany(n int, req request) <-chan reply {
	replies := make(chan reply, n)
	for range n {
		go func() { replies <- r.send(req) }()
	}
	return replies
}

func (r *rig) requireRanOnce(t *testing.T, got reply) {
	t.Helper()
	require.NoError(t, got.err)
	require.Equal(t, http.StatusCreated, got.status, got.Detail)
	require.Equal(t, 1, r.ran(got.key))
}

func requireRefusal(t *testing.T, got reply, status int, code, detail string) {
	t.Helper()
	require.NoError(t, got.err)
	require.Equal(t, status, got.status, got.Detail)
	require.Equal(t, code, got.Code)
	require.Contains(t, got.Detail, detail)
}

// requireUnused shows that a refused request ran nothing and left no record, and that
// the server still serves: its key then works for another request.
func (r *rig) requireUnused(t *testing.T, key string) {
	t.Helper()
	require.Zero(t, r.ran(key))
	r.requireRanOnce(t, r.send(request{key: key, body: "another request"}))
}
