//go:build unix

package install

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// storyEnd is the demo's own count, from its ledger.
const storyEnd = `for 3 orders made 3 charges`

// command returns the words of the one line of a file that starts with prefix.
func command(t *testing.T, file, prefix string) []string {
	t.Helper()
	lines := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(prefix)+`.*$`).FindAllString(read(t, root, file), -1)
	require.Len(t, lines, 1, "lines of %s that start with %q", file, prefix)
	return strings.Fields(lines[0])
}

// run runs a program to its end. It has no time limit, since it may be a first build.
func run(t *testing.T, dir string, env []string, words ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	require.NoError(t, err, "%q:\n%s%s", words, out, &stderr)
	return strings.TrimSpace(string(out))
}

// goFlags adds to the user's GOFLAGS. Leaving out the debugger's tables halves the time to link.
func goFlags(t *testing.T, more ...string) string {
	return "GOFLAGS=" + strings.Join(append([]string{run(t, root, nil, "go", "env", "GOFLAGS"), "-ldflags=-s"}, more...), " ")
}

// pay sends one payment twice, and requires that the second is a replay of the first.
func pay(t *testing.T, target, key string) string {
	var bodies []string
	for _, replayed := range []string{"", "true"} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, target, strings.NewReader("amount=2500&currency=usd"))
		require.NoError(t, err)
		req.Header = http.Header{
			"Idempotency-Key": {key}, "Authorization": {"Bearer a-customer"}, "Content-Type": {"application/x-www-form-urlencoded"},
		}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, http.StatusCreated, resp.StatusCode, string(body))
		require.Equal(t, replayed, resp.Header.Get("Idempotent-Replayed"))
		bodies = append(bodies, string(body))
	}
	require.Equal(t, bodies[0], bodies[1])
	return bodies[0]
}

// The steps share one test so that go install, which has no time limit, builds first.
func TestReadmeCommandsWork(t *testing.T) {
	bin := t.TempDir()
	run(t, root, []string{"GOBIN=" + bin, goFlags(t)}, command(t, "README.md", "go install ")...)
	t.Run("demo", tryDemo)
	t.Run("serve", func(t *testing.T) { tryServe(t, bin) })
	t.Run("tutorial", func(t *testing.T) { tryTutorial(t, bin) })
}

func tryDemo(t *testing.T) {
	// go runs in the checkout and starts the demo through this script, which keeps
	// idem-data out of the checkout, and tells whom Ctrl-C should reach.
	script := filepath.Join(t.TempDir(), "elsewhere")
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\necho \"pid $$\" >&2\ncd \"${0%/*}\" && exec \"$@\"\n"), 0o700))
	words := command(t, "README.md", "go run ")
	demo := proc.Command{Path: words[0], Args: words[1:], Dir: root, Env: []string{goFlags(t, "-exec="+script)}}.Start(t)
	pid, err := strconv.Atoi(demo.AwaitLog(t, `pid (\d+)\n`)[1])
	require.NoError(t, err)
	child, err := os.FindProcess(pid)
	require.NoError(t, err)
	t.Cleanup(func() { _ = child.Kill() }) // it has ended, unless the test failed

	demo.AwaitOutput(t, `Console .*http://127\.0\.0\.1:\d+/`)
	demo.AwaitOutput(t, `(?s)double click.*changed amount.*retry.*crash in mid-charge.*`+storyEnd)
	curl := demo.AwaitOutput(t, `curl -i (\S+) -H 'Idempotency-Key: (\S+)'`)
	require.Contains(t, pay(t, curl[1], curl[2]), "ch_")

	require.NoError(t, child.Signal(syscall.SIGINT))
	require.Zero(t, demo.Wait(t).Code)
}

func tryServe(t *testing.T, bin string) {
	words := command(t, "README.md", "idem serve ")
	address, err := url.Parse(words[slices.Index(words, "--upstream")+1])
	require.NoError(t, err)
	listener, err := net.Listen("tcp", address.Host)
	if err != nil {
		testenv.Missing(t, "the address of the README's upstream is not free: "+err.Error())
	}
	var charges atomic.Int64
	upstream := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && r.URL.Path == "/v1/me" {
			fmt.Fprint(w, `{"id":"acct_1"}`)
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "charge ", charges.Add(1))
	})}}
	upstream.Start()
	t.Cleanup(upstream.Close)

	server := proc.Command{
		Path: filepath.Join(bin, words[0]), Args: words[1:],
		Env: []string{"IDEM_LISTEN=127.0.0.1:0", "IDEM_ADMIN_LISTEN=127.0.0.1:0"},
	}.Start(t)
	server.AwaitReady(t)
	require.Equal(t, "charge 1", pay(t, server.Gateway+"/v1/charges", "order-1"))
	require.EqualValues(t, 1, charges.Load())
	server.Stop(t)
}

func TestCIRunsTheReadmesTests(t *testing.T) {
	// These flags make the run stricter, and leave no test out.
	stricter := regexp.MustCompile(` -(count=1|timeout[ =]\w+)`)
	inCI := stricter.ReplaceAllString(strings.Join(command(t, ".ci/run", "go test -count=1 "), " "), "")
	require.Equal(t, command(t, "README.md", "go test "), strings.Fields(inCI))
}
