package pgtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/idem/idem/store/storetest/testenv"
)

const (
	fastShutdown      = syscall.SIGINT
	immediateShutdown = syscall.SIGQUIT

	// Ports lie below the kernel's ephemeral range, so that no outgoing connection
	// takes one while its server is stopped.
	firstPort, ports = 12000, 8000
	portTries        = 10
)

var defaultSettings = []string{
	"listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "full_page_writes=off",
	"shared_buffers=16MB", "max_connections=200", "dynamic_shared_memory_type=mmap",
	"wal_keep_size=256MB", "wal_retrieve_retry_interval=100ms",
}

// password keeps the machine's other users out of a superuser's session.
var password = rand.Text()

// binDir is where the newest installed server's programs are. Debian keeps them
// off the PATH.
var binDir = sync.OnceValue(func() string {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	return ""
})

func tool(name string) string { return filepath.Join(binDir(), name) }

func needPostgres(t testing.TB) {
	t.Helper()
	testenv.Need(t, tool("initdb"), "postgresql")
}

// template is a data directory to copy, which is much quicker than initdb.
var template = sync.OnceValues(func() (*process, error) {
	p, err := newProcess()
	if err != nil {
		return nil, err
	}
	file := filepath.Join(p.dir, "password")
	if err := os.WriteFile(file, []byte(password), 0o644); err != nil { // the directory is private
		return nil, err
	}
	return p, p.run(tool("initdb"), "--pgdata", p.data(), "--username=postgres", "--auth=md5", "--pwfile", file,
		"--no-sync", "--no-locale", "--encoding=UTF8", "--wal-segsize=1")
})

// process is a directory and the server that runs in it.
type process struct {
	dir      string
	account  *syscall.Credential // nil unless the tests run as root, which PostgreSQL refuses
	settings []string
	port     int

	server *exec.Cmd

	janitor *exec.Cmd
	leash   io.Closer
}

// janitorScript cleans up once its input closes, which the kernel does even for a
// test binary that is killed.
const janitorScript = `read -r _; "$1" stop --pgdata "$2/data" --mode immediate; rm -rf "$2"`

// janitors keeps every leash reachable, since a collected one would be closed.
var janitors sync.Map

func newProcess() (p *process, err error) {
	p = &process{}
	if p.dir, err = os.MkdirTemp("", "pgtest"); err != nil {
		return nil, err
	}
	if err = p.leaveRoot(); err == nil {
		p.janitor = p.command("sh", "-c", janitorScript, "sh", tool("pg_ctl"), p.dir)
		p.leash, err = p.janitor.StdinPipe()
	}
	if err == nil {
		err = p.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(p.dir))
	}
	janitors.Store(p, nil)
	return p, nil
}

func (p *process) leaveRoot() error {
	if os.Geteuid() != 0 {
		return nil
	}
	account, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	p.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return errors.Join(uidErr, gidErr, os.Chown(p.dir, uid, gid))
}

func (p *process) data() string { return filepath.Join(p.dir, "data") }

func (p *process) url(database string) string {
	return fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/%s?sslmode=disable", password, p.port, database)
}

// command has a process group of its own, so that Ctrl-C leaves the janitor to work.
func (p *process) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = p.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.account, Setpgid: true}
	return cmd
}

func (p *process) run(program string, args ...string) error {
	if out, err := p.command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, out)
	}
	return nil
}

// client runs one of PostgreSQL's client programs and returns its output.
func client(input []byte, name string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(tool(name), args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", name, err, &stderr)
	}
	return out, nil
}

var errPortTaken = errors.New("the port is taken")

func (p *process) startOnFreePort() (err error) {
	for range portTries {
		p.port = firstPort + mathrand.IntN(ports)
		if err = p.start(); !errors.Is(err, errPortTaken) {
			break
		}
	}
	return err
}

func (p *process) start() error {
	if p.server != nil {
		return errors.New("the server is running already")
	}
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	args := []string{"-D", p.data(), "-p", strconv.Itoa(p.port)}
	for _, settings := range [][]string{defaultSettings, p.settings} {
		for _, setting := range settings {
			args = append(args, "-c", setting)
		}
	}
	server := p.command(tool("postgres"), args...)
	server.Stdout, server.Stderr = log, log
	if err := server.Start(); err != nil {
		return err
	}
	p.server = server

	// The log is read first, so that nothing connects to a stranger on that port.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(poll) {
		if p.reap() {
			text, _ := os.ReadFile(log.Name())
			if bytes.Contains(text, []byte("could not bind")) {
				return errPortTaken
			}
			return fmt.Errorf("postgres exited:\n%s", text)
		}
		if text, _ := os.ReadFile(log.Name()); bytes.Contains(text, []byte("ready to accept")) {
			return connected(p.url("postgres"), func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
		}
	}
	return fmt.Errorf("postgres did not answer within %v", patience)
}

// reap reports whether the server has exited, and then forgets it. A goroutine in
// Cmd.Wait would count as a leak, since the shared server outlives every test.
func (p *process) reap() bool {
	pid, err := syscall.Wait4(p.server.Process.Pid, nil, syscall.WNOHANG, nil)
	if pid <= 0 && !errors.Is(err, syscall.ECHILD) {
		return false
	}
	_ = p.server.Process.Release() // It only frees a handle.
	p.server = nil
	return true
}

func (p *process) stop(mode syscall.Signal) error {
	if p.server == nil {
		return nil
	}
	if err := p.server.Process.Signal(mode); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	for deadline := time.Now().Add(patience); !p.reap(); time.Sleep(poll) {
		if time.Now().After(deadline) {
			return fmt.Errorf("postgres did not stop within %v", patience)
		}
	}
	return nil
}

// remove stops the server and deletes its directory.
func (p *process) remove() {
	_ = p.stop(immediateShutdown) // the janitor tries again
	p.leash.Close()
	_ = p.janitor.Wait() // nothing more can be done
	janitors.Delete(p)
}
