// Package pgtest runs real PostgreSQL servers for tests, in temporary directories
// and on loopback. No server outlives the test binary, however that ends.
//
// Most tests need only Database. A test that stops its server, changes its
// settings or wants a replica calls Start.
//
// It is exported only because tests under cmd, server and test need it, and may change
// in any release.
package pgtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

const (
	// patience bounds every wait. It is long because test machines are loaded.
	patience = 90 * time.Second
	poll     = 10 * time.Millisecond
)

// Server is one PostgreSQL server. Its methods fail the test on an error.
type Server struct {
	// URL names the database "postgres", as the superuser and with a password. It
	// stays the same across restarts.
	URL string

	*process
	primary *Server
}

// Option changes a server's settings.
type Option func(*[]string)

// Setting sets a parameter of postgresql.conf.
func Setting(name, value string) Option {
	return func(settings *[]string) { *settings = append(*settings, name+"="+value) }
}

// Fsync gives the server PostgreSQL's usual durability and memory, for benchmarks.
// Without it, commits survive Kill but would not survive a power cut.
func Fsync() Option {
	return func(settings *[]string) {
		*settings = append(*settings, "fsync=on", "full_page_writes=on", "shared_buffers=128MB")
	}
}

// Start runs a server of the test's own, until the test ends. If PostgreSQL is not
// installed, the test ends as in testenv.Missing.
func Start(t testing.TB, options ...Option) *Server {
	t.Helper()
	needPostgres(t)
	s, err := start(options)
	require.NoError(t, err)
	t.Cleanup(s.remove)
	return s
}

func start(options []Option) (*Server, error) {
	from, err := template()
	if err != nil {
		return nil, err
	}
	return launch(options, func(p *process) error { return p.run("cp", "-Rp", from.data(), p.data()) })
}

// launch starts a server on the data directory that fill makes.
func launch(options []Option, fill func(*process) error) (*Server, error) {
	p, err := newProcess()
	if err != nil {
		return nil, err
	}
	for _, option := range options {
		option(&p.settings)
	}
	if err = fill(p); err == nil {
		err = p.startOnFreePort()
	}
	if err != nil {
		p.remove()
		return nil, err
	}
	return &Server{URL: p.url("postgres"), process: p}, nil
}

var shared = sync.OnceValues(func() (*Server, error) { return start(nil) })

// Database returns the URL of an empty database, on a server that the whole test
// binary shares.
func Database(t testing.TB) string {
	t.Helper()
	needPostgres(t)
	s, err := shared()
	require.NoError(t, err)
	return s.NewDatabase(t)
}

// NewDatabase creates an empty database and returns its URL.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, s.URL, "CREATE DATABASE "+name)
	return s.url(name)
}

// URLFor returns this server's URL for the database that another URL names, such
// as one of its primary's.
func (s *Server) URLFor(t testing.TB, other string) string {
	t.Helper()
	parsed, err := url.Parse(other)
	require.NoError(t, err)
	return s.url(strings.TrimPrefix(parsed.Path, "/"))
}

// ServeTLS makes the server offer TLS, with a certificate and its key from PEM files.
func (s *Server) ServeTLS(t testing.TB, certFile, keyFile string) {
	t.Helper()
	for name, from := range map[string]string{"server.crt": certFile, "server.key": keyFile} {
		pem, err := os.ReadFile(from)
		require.NoError(t, err)
		// The server accepts only a private key file of its own user's.
		write := s.command("sh", "-c", `umask 077; cat >"$1"`, "sh", filepath.Join(s.data(), name))
		write.Stdin = bytes.NewReader(pem)
		require.NoError(t, write.Run())
	}
	s.Set(t, "ssl", "on")
}

// Set changes a parameter of the running server, and waits until new sessions have it.
func (s *Server) Set(t testing.TB, name, value string) {
	t.Helper()
	Exec(t, s.URL, fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value))
	Exec(t, s.URL, "SELECT pg_reload_conf()")
	Await(t, s.URL, fmt.Sprintf("SELECT current_setting('%s') = '%s'", name, value))
}

// Stop shuts the server down cleanly, breaking its connections.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	require.NoError(t, s.stop(fastShutdown))
}

// Kill ends the server as a crash does: nothing is flushed, and the next Start
// recovers from the WAL.
func (s *Server) Kill(t testing.TB) {
	t.Helper()
	require.NoError(t, s.stop(immediateShutdown))
}

// Start runs the server again after Stop or Kill, and waits until it answers.
func (s *Server) Start(t testing.TB) {
	t.Helper()
	require.NoError(t, s.start())
}

// Replica starts a streaming replica that has everything committed so far.
func (s *Server) Replica(t testing.TB, options ...Option) *Server {
	t.Helper()
	return s.ReplicaVia(t, s.URL, options...)
}

// ReplicaVia is Replica for one that reaches s at another URL, such as a proxy's.
func (s *Server) ReplicaVia(t testing.TB, url string, options ...Option) *Server {
	t.Helper()
	replica, err := launch(options, func(p *process) error {
		return p.run(tool("pg_basebackup"), "--dbname", url, "--pgdata", p.data(),
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	})
	require.NoError(t, err)
	t.Cleanup(replica.remove)
	replica.primary = s
	return replica
}

// CatchUp waits until a replica has replayed what its primary has committed.
func (s *Server) CatchUp(t testing.TB) {
	t.Helper()
	require.NotNil(t, s.primary, "CatchUp needs a replica")
	position := Value[string](t, s.primary.URL, "SELECT pg_current_wal_flush_lsn()::text")
	Await(t, s.URL, fmt.Sprintf("SELECT pg_last_wal_replay_lsn() >= '%s'", position))
}

// PauseReplay stalls a replica: it keeps answering, from what it has now.
func (s *Server) PauseReplay(t testing.TB) {
	t.Helper()
	Exec(t, s.URL, "SELECT pg_wal_replay_pause()")
	Await(t, s.URL, "SELECT pg_get_wal_replay_pause_state() = 'paused'")
}

// ResumeReplay undoes PauseReplay.
func (s *Server) ResumeReplay(t testing.TB) {
	t.Helper()
	Exec(t, s.URL, "SELECT pg_wal_replay_resume()")
}

// Promote makes a replica a primary.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	require.True(t, Value[bool](t, s.URL, "SELECT pg_promote()"), "the replica was not promoted")
}

// Dump returns a backup of the database at url, made by pg_dump.
func Dump(t testing.TB, url string) []byte {
	t.Helper()
	dump, err := client(nil, "pg_dump", "--format=custom", "--dbname", url)
	require.NoError(t, err)
	return dump
}

// Restore puts everything in a Dump back as it was, in one transaction.
func Restore(t testing.TB, url string, dump []byte) {
	t.Helper()
	_, err := client(dump, "pg_restore", "--clean", "--if-exists", "--single-transaction", "--dbname", url)
	require.NoError(t, err)
}

// Exec runs statements on a connection of their own.
func Exec(t testing.TB, url, statements string) {
	t.Helper()
	require.NoError(t, connected(url, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, statements)
		return err
	}))
}

// Value returns the one value that a query selects.
func Value[T any](t testing.TB, url, query string) (value T) {
	t.Helper()
	require.NoError(t, connected(url, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, query).Scan(&value)
	}))
	return value
}

// Await waits until a query selects true.
func Await(t testing.TB, url, query string) {
	t.Helper()
	require.NoError(t, connected(url, func(ctx context.Context, conn *pgx.Conn) error {
		for ; ; time.Sleep(poll) {
			var done bool
			if err := conn.QueryRow(ctx, query).Scan(&done); done || err != nil {
				return err
			}
		}
	}), "waiting for: %s", query)
}

func connected(url string, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return err
	}
	// A replica refuses every query if a test has made its default "serializable".
	config.RuntimeParams["default_transaction_isolation"] = "read committed"
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(ctx, conn)
}
