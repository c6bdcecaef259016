package embedded

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func mustAttach(t *testing.T, dir string) *Attachment {
	t.Helper()
	a, err := Attach(t.Context(), dir, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, a.Close()) })
	return a
}

// stoppedStore returns a directory that holds k=v and has no server.
func stoppedStore(t *testing.T) string {
	dir := t.TempDir()
	m := mustStart(t, Config{Dir: dir})
	put(t, m.Client(), "k", "v")
	require.NoError(t, m.Close())
	return dir
}

func TestAttachCreatesNothing(t *testing.T) {
	empty := t.TempDir()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, dir := range []string{empty, filepath.Join(empty, "missing"), file} {
		_, err := Attach(t.Context(), dir, quiet)
		require.ErrorIs(t, err, ErrNoData)
	}
	entries, err := os.ReadDir(empty)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestToolGivesWayToServerAndKeepsItsWatch(t *testing.T) {
	t.Parallel()
	dir := stoppedStore(t)
	tool := mustAttach(t, dir).Client()
	events := tool.Watch(t.Context(), "k", clientv3.WithRev(put(t, tool, "other", "x")))

	server := mustStart(t, Config{Dir: dir})
	put(t, server.Client(), "k", "from the server")
	resp := <-events
	require.NoError(t, resp.Err())
	require.NotEmpty(t, resp.Events)
	assert.Equal(t, "from the server", string(resp.Events[0].Kv.Value))

	require.NoError(t, server.Close())
	assert.Equal(t, "from the server", get(t, tool, "k"))
}

func TestToolDoesNotRecreateARemovedStore(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := mustStart(t, Config{Dir: dir})
	tool, err := Attach(t.Context(), dir, quiet)
	require.NoError(t, err)
	require.NoError(t, os.Rename(filepath.Join(dir, etcdDir), filepath.Join(dir, "moved")))
	require.NoError(t, server.Close())

	<-tool.Client().Ctx().Done()
	assert.ErrorIs(t, tool.Close(), ErrNoData)
	assert.NoDirExists(t, filepath.Join(dir, etcdDir))
}

func TestToolOutlivesTheToolThatRanEtcd(t *testing.T) {
	t.Parallel()
	dir := stoppedStore(t)
	first, second := mustAttach(t, dir), mustAttach(t, dir)
	assert.False(t, second.Clustered())
	require.NoError(t, first.Close())
	assert.Equal(t, "v", get(t, second.Client(), "k"))
}
