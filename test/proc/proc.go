package proc

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is long, since only a failing test waits it out.
const Patience = 90 * time.Second

// maxLogged is how much of a process's output a failed test shows.
const maxLogged = 16 << 10

// Command says what to run.
type Command struct {
	Args []string
	// Env is added to the test's environment, from which IDEM_* and OTEL_* are dropped.
	Env []string
	// Dir is the working directory. The default is a new, empty one.
	Dir   string
	Stdin string
	// Path is the program. The default is Binary.
	Path string
}

// Process is a running program. It is killed when its test ends, and its output is
// logged if the test failed. Call the methods that take t from t's goroutine.
type Process struct {
	// The URLs of a server's listeners, set by AwaitReady. One that is off is empty.
	Gateway, Admin, API string

	command        Command
	cmd            *exec.Cmd
	stdout, stderr output
	changed        chan struct{}
	exited         chan struct{}
}

// Result is how a command ended.
type Result struct {
	// Code is -1 if a signal ended it.
	Code           int
	Stdout, Stderr string
}

// Run runs idem to its end.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Command{Args: args}.Run(t)
}

// Serve starts `idem serve` and waits until it is ready. The gateway and the admin
// port get free ports, unless args say otherwise.
func Serve(t testing.TB, args ...string) *Process {
	t.Helper()
	p := ServeCommand(args...).Start(t)
	p.AwaitReady(t)
	return p
}

// ServeCommand is what Serve runs. Start it to go on without waiting, as the members
// of a cluster need.
func ServeCommand(args ...string) Command {
	return Command{Args: append([]string{"serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}, args...)}
}

// Run runs the command to its end.
func (c Command) Run(t testing.TB) Result {
	t.Helper()
	return c.Start(t).Wait(t)
}

// Start starts the command and does not wait.
func (c Command) Start(t testing.TB) *Process {
	t.Helper()
	if c.Path == "" {
		c.Path = Binary(t)
	}
	if c.Dir == "" {
		c.Dir = t.TempDir()
	}
	p := &Process{command: c, cmd: exec.Command(c.Path, c.Args...), changed: make(chan struct{}, 1), exited: make(chan struct{})}
	p.stdout.changed, p.stderr.changed = p.changed, p.changed
	p.cmd.Dir, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = c.Dir, strings.NewReader(c.Stdin), &p.stdout, &p.stderr
	p.cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "IDEM_") || strings.HasPrefix(entry, "OTEL_")
	}), c.Env...)
	dieWithParent(p.cmd)
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // the exit code is read from ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if log := p.Log(); t.Failed() {
			t.Logf("%q (pid %d) logged:\n%s", c.Args, p.PID(), log[max(0, len(log)-maxLogged):])
		}
	})
	return p
}

// Restart starts the same command again, once this process has ended. It does not
// wait for readiness, and a listener on port 0 gets a new port.
func (p *Process) Restart(t testing.TB) *Process {
	t.Helper()
	p.Wait(t)
	return p.command.Start(t)
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns the standard error so far.
func (p *Process) Log() string { return p.stderr.String() }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// AwaitLog waits until standard error matches a regular expression, and returns the
// match and its groups.
func (p *Process) AwaitLog(t testing.TB, pattern string) []string {
	t.Helper()
	return p.await(t, &p.stderr, pattern)
}

// AwaitOutput is AwaitLog for standard output.
func (p *Process) AwaitOutput(t testing.TB, pattern string) []string {
	t.Helper()
	return p.await(t, &p.stdout, pattern)
}

func (p *Process) await(t testing.TB, stream *output, pattern string) []string {
	t.Helper()
	want, timeout := regexp.MustCompile(pattern), time.After(Patience)
	for exited := false; ; {
		if match := want.FindStringSubmatch(stream.String()); match != nil {
			return match
		}
		if exited {
			t.Fatalf("the process ended (%s) without printing %q", p.cmd.ProcessState, pattern)
		}
		select {
		case <-p.changed:
		case <-p.exited:
			exited = true
		case <-timeout:
			t.Fatalf("the process did not print %q", pattern)
		}
	}
}

var listening = regexp.MustCompile(`listener\W+(\w+)\W+url\W+([^\s"]+)`)

// AwaitReady waits until a server logs that it is ready, and notes its URLs.
func (p *Process) AwaitReady(t testing.TB) {
	t.Helper()
	p.AwaitLog(t, `msg\W+ready`)
	urls := map[string]string{}
	for _, match := range listening.FindAllStringSubmatch(p.Log(), -1) {
		urls[match[1]] = match[2]
	}
	p.Gateway, p.Admin, p.API = urls["gateway"], urls["admin"], urls["api"]
}

// Signal sends a signal, such as syscall.SIGSTOP.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		t.Fatalf("sending %s: %v", signal, err)
	}
}

// Kill is kill -9, and returns when the process is gone. Any goroutine may call it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

// Stop sends SIGTERM, and fails the test unless the process then exits with 0.
func (p *Process) Stop(t testing.TB) {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	if result := p.Wait(t); result.Code != 0 {
		t.Fatalf("after SIGTERM the process ended with %s", p.cmd.ProcessState)
	}
}

// Wait waits for the process to end.
func (p *Process) Wait(t testing.TB) Result {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		t.Fatal("the process did not end")
	}
	return Result{Code: p.cmd.ProcessState.ExitCode(), Stdout: p.stdout.String(), Stderr: p.Log()}
}

// output collects a stream, and tells a waiter of each write.
type output struct {
	mu      sync.Mutex
	text    strings.Builder
	changed chan<- struct{}
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.changed <- struct{}{}:
	default:
	}
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
