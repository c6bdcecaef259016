package pgtest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

const countRows = "SELECT count(*) FROM t"

func TestReplicaRestartAndRestore(t *testing.T) {
	t.Parallel()
	primary := Start(t)
	url := primary.NewDatabase(t)
	Exec(t, url, "CREATE TABLE t (n int); INSERT INTO t VALUES (1)")
	dump := Dump(t, url)
	replica := primary.Replica(t)
	replicaURL := replica.URLFor(t, url)

	replica.PauseReplay(t)
	Exec(t, url, "INSERT INTO t VALUES (2)")
	require.Equal(t, 1, Value[int](t, replicaURL, countRows))
	replica.ResumeReplay(t)
	replica.CatchUp(t)
	require.Equal(t, 2, Value[int](t, replicaURL, countRows))

	for _, end := range []func(testing.TB){primary.Kill, primary.Stop} {
		end(t)
		require.Error(t, connected(url, nil))
		primary.Start(t)
		require.Equal(t, 2, Value[int](t, url, countRows))
	}

	replica.Promote(t)
	Restore(t, replicaURL, dump)
	require.Equal(t, 1, Value[int](t, replicaURL, countRows))
}

func TestServerDiesWithTheTestBinary(t *testing.T) {
	const childVar = "PGTEST_CHILD"
	if os.Getenv(childVar) != "" {
		s := Start(t)
		fmt.Println(s.port, s.dir)
		_, err := io.Copy(io.Discard, os.Stdin)
		require.NoError(t, err)
		return
	}
	t.Parallel()
	needPostgres(t)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVar+"=1")
	stdin, err := child.StdinPipe()
	require.NoError(t, err)
	defer stdin.Close()
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	var port, dir string
	_, err = fmt.Fscanln(bufio.NewReader(stdout), &port, &dir)
	require.NoError(t, err)
	require.DirExists(t, dir)

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	testenv.Await(t, func() bool { _, err := os.Stat(dir); return os.IsNotExist(err) })
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	require.NoError(t, err, "the server still has its port")
	require.NoError(t, listener.Close())
}
