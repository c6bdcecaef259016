package pgtest

import (
	"fmt"
	mathrand "math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

// poolerConfig hands out its few server connections in turn, so that a client's next
// transaction seldom gets the same one.
const poolerConfig = `[databases]
* = host=127.0.0.1 port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
`

// leashScript runs a program until its own input closes, as the janitor does.
const leashScript = `"$@" & read -r _; kill -KILL $!; wait`

// Pooler puts PgBouncer, in transaction mode, in front of the database at target until
// the test ends. It returns that database's URL through PgBouncer.
func Pooler(t testing.TB, target string) string {
	t.Helper()
	program := testenv.Need(t, "/usr/sbin/pgbouncer", "pgbouncer")
	parsed, err := url.Parse(target)
	require.NoError(t, err)
	p, err := newProcess()
	require.NoError(t, err)
	t.Cleanup(p.remove)
	write := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o644)) // the directory is private
	}
	write("users", fmt.Sprintf("%q %q\n", "postgres", password))
	for range portTries {
		port := firstPort + mathrand.IntN(ports)
		write("pgbouncer.ini", fmt.Sprintf(poolerConfig, parsed.Port(), port))
		if p.startPooler(t, program) {
			parsed.Host = "127.0.0.1:" + strconv.Itoa(port)
			return parsed.String()
		}
	}
	t.Fatal("pgbouncer found no free port")
	return ""
}

// startPooler returns false if the port is taken.
func (p *process) startPooler(t testing.TB, program string) bool {
	var log testenv.Buffer
	cmd := p.command("sh", "-c", leashScript, "sh", program, "pgbouncer.ini")
	cmd.Stderr = &log
	leash, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		leash.Close()
		_ = cmd.Wait() // it was killed
	})
	logged := func(text string) bool { return strings.Contains(log.String(), text) }
	require.Eventually(t, func() bool { return logged("process up") || logged("FATAL") }, patience, poll, "pgbouncer: %s", &log)
	if logged("Address already in use") {
		return false
	}
	require.False(t, logged("FATAL"), "pgbouncer: %s", &log)
	return true
}
