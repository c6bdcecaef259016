package sqlconn_test

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
)

func TestBadTargetsHideThePassword(t *testing.T) {
	for _, target := range []string{
		"postgres://u:hunter2@127.0.0.1:port/db",
		"postgres://u:hunter2%zz@127.0.0.1/db",
		"postgres://u:12/hunter2@127.0.0.1/db",
		"postgres://u:12?hunter2@127.0.0.1/db",
		"postgres://u:x@hunter2@127.0.0.1/db",
		"postgres://127.0.0.1/db?password=hunter2&sslmode=sometimes",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=verify-full&sslrootcert=" + filepath.Join(t.TempDir(), "missing"),
		"mysql://u:hunter2@127.0.0.1/db",
		"host=127.0.0.1 password=hunter2",
		"",
	} {
		_, err := sqlconn.Open(target)
		require.ErrorIs(t, err, store.ErrInvalid, target)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	db, err := sqlconn.Open("postgres://u:hunter2@" + listener.Addr().String() + "/db?sslmode=disable")
	require.NoError(t, err)
	defer db.Close()
	err = db.PingContext(t.Context())
	require.ErrorContains(t, err, "timeout")
	require.NotContains(t, err.Error(), "hunter2")
}
