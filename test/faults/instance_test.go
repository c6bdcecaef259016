//go:build unix

package faults

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/freeport"
)

const (
	patience, poll = 2 * time.Minute, 20 * time.Millisecond
	// logTail is how many bytes of each log a failed test shows.
	logTail = 3000
)

// instance is one `idem serve`, across its restarts. One goroutine at a time controls it.
type instance struct {
	name, dir     string
	listen, admin string
	command, env  []string

	process *os.Process
	exited  chan struct{}
	exitErr error // set before exited is closed
}

func newInstance(t testing.TB, name string) *instance {
	in := &instance{name: name, dir: t.TempDir(), listen: freeport.Address(t), admin: freeport.Address(t)}
	in.env = []string{skewVar + "=" + in.path("skew")}
	t.Cleanup(func() {
		if in.process != nil {
			_ = in.process.Kill()
			<-in.exited
		}
		if log := in.log(); t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, log[max(0, len(log)-logTail):])
		}
	})
	return in
}

func (in *instance) path(name string) string { return filepath.Join(in.dir, name) }

func (in *instance) log() string {
	text, _ := os.ReadFile(in.path("log")) // there is none before the first start
	return string(text)
}

func (in *instance) launch(t testing.TB) {
	log, err := os.OpenFile(in.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(in.command[0], in.command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = in.env, log, log
	require.NoError(t, cmd.Start())
	exited := make(chan struct{})
	in.process, in.exited = cmd.Process, exited
	go func() {
		in.exitErr = cmd.Wait()
		close(exited)
	}()
}

func (in *instance) running() bool {
	select {
	case <-in.exited:
		return false
	default:
		return true
	}
}

// awaitReady starts the process again if it gives up, as a supervisor would: another
// fault may be keeping it from etcd or the archive.
func (in *instance) awaitReady(t testing.TB) {
	await(t, in.name+" to be ready", func() bool {
		if !in.running() {
			require.NotContains(t, in.log(), "\ngoroutine ", "%s crashed", in.name)
			time.Sleep(10 * poll)
			in.launch(t)
		}
		return in.answers("/readyz")
	})
}

func (in *instance) start(t testing.TB) {
	in.launch(t)
	in.awaitReady(t)
}

func (in *instance) answers(path string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+in.admin+path, nil)
	if err != nil {
		return false
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func (in *instance) signal(t testing.TB, s syscall.Signal) {
	require.True(t, in.running(), "%s exited by itself", in.name)
	require.NoError(t, in.process.Signal(s))
}

func (in *instance) kill(t testing.TB) {
	in.signal(t, syscall.SIGKILL)
	<-in.exited
}

// drain stops the process with SIGTERM, and returns how it exited.
func (in *instance) drain(t testing.TB) error {
	in.signal(t, syscall.SIGTERM)
	await(t, in.name+" to exit", func() bool { return !in.running() })
	return in.exitErr
}

func (in *instance) setSkew(t testing.TB, d time.Duration) {
	require.NoError(t, os.WriteFile(in.path("skew"), []byte(d.String()), 0o600))
}

// checkSurvived fails the test if the process has ever crashed or reported a conflict.
func (in *instance) checkSurvived(t testing.TB) {
	assert.True(t, in.running(), "%s exited by itself", in.name)
	for line := range strings.Lines(in.log()) {
		for _, bad := range []string{"panic", "fatal error", "conflict:", "lost data"} {
			if strings.Contains(line, bad) {
				t.Errorf("%s logged: %s", in.name, line)
			}
		}
	}
}

// await polls in the caller's goroutine, so that done may fail the test.
func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(poll) {
		require.False(t, time.Now().After(deadline), "still waiting for %s", what)
	}
}
