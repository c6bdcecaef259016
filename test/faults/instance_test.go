//go:build unix

package faults

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const patience, poll = proc.Patience, 20 * time.Millisecond

const configName = "idem.yaml"

// instance is one `idem serve`, across its restarts. One goroutine at a time controls it.
type instance struct {
	name, dir     string
	listen, admin string
	api           string
	command       proc.Command
	// scoping is that of its config file. Clients read it too.
	scoping atomic.Pointer[scoping]
	// owner is the test whose end kills the process, even if a subtest restarted it.
	owner testing.TB

	process *proc.Process
	earlier []*proc.Process
}

func newInstance(t testing.TB, name, binary string) *instance {
	in := &instance{name: name, dir: t.TempDir(), listen: testenv.FreeAddress(t), admin: testenv.FreeAddress(t), owner: t}
	in.command = proc.Command{
		Path: binary, Dir: in.dir, Env: []string{skewVar + "=" + in.path("skew")},
		Args: []string{"serve", "--config", in.path(configName), "--region", name, "--listen", in.listen, "--admin-listen", in.admin},
	}
	return in
}

func (in *instance) path(name string) string { return filepath.Join(in.dir, name) }

func (in *instance) addFlags(flags ...string) { in.command.Args = append(in.command.Args, flags...) }

func (in *instance) launch() {
	if in.process != nil {
		in.earlier = append(in.earlier, in.process)
	}
	in.process = in.command.Start(in.owner)
}

func (in *instance) running() bool {
	select {
	case <-in.process.Exited():
		return false
	default:
		return true
	}
}

// awaitReady starts the process again if it gives up, as a supervisor would: another
// fault may be keeping it from etcd or the archive.
func (in *instance) awaitReady(t testing.TB) {
	testenv.Await(t, func() bool {
		if !in.running() {
			require.Equal(t, 1, in.process.Wait(t).Code, "%s crashed, or has wrong settings", in.name)
			time.Sleep(10 * poll)
			in.launch()
		}
		return in.answers("/readyz")
	}, in.name+" to be ready")
}

func (in *instance) start(t testing.TB) {
	in.launch()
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
	in.process.Signal(t, s)
}

func (in *instance) kill(t testing.TB) {
	in.signal(t, syscall.SIGKILL)
	<-in.process.Exited()
}

// drain stops the process with SIGTERM, and returns its exit code.
func (in *instance) drain(t testing.TB) int {
	in.signal(t, syscall.SIGTERM)
	return in.process.Wait(t).Code
}

func (in *instance) setSkew(t testing.TB, d time.Duration) {
	require.NoError(t, os.WriteFile(in.path("skew"), []byte(d.String()), 0o600))
}

// checkSurvived fails the test if the process has ever crashed or reported a conflict.
func (in *instance) checkSurvived(t testing.TB) {
	assert.True(t, in.running(), "%s exited by itself", in.name)
	for _, process := range append(in.earlier, in.process) {
		for line := range strings.Lines(process.Log()) {
			if alarming.MatchString(line) {
				t.Errorf("%s logged: %s", in.name, line)
			}
		}
	}
}

var alarming = regexp.MustCompile("panic|fatal error|conflict:|lost data")
