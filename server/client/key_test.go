package client_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
)

func TestLinksNoEtcd(t *testing.T) {
	t.Parallel()
	out, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", ".").Output()
	require.NoError(t, err)
	const idem = "github.com/idem/idem/"
	assert.ElementsMatch(t, []string{
		"github.com/cenkalti/backoff/v5", idem + "store/record", idem + "store/protocol", idem + "server/client",
	}, strings.Fields(string(out)))
}

func TestDeriveKeyTellsPaymentsApart(t *testing.T) {
	keys := map[string]bool{
		client.DeriveKey("ab", "c", 1): true,
		client.DeriveKey("a", "bc", 1): true,
		client.DeriveKey("c", "ab", 1): true,
		client.DeriveKey("ab", "c", 2): true,
		client.DeriveKey("abc", "", 1): true,
	}
	assert.Len(t, keys, 5)
}

func TestKeyFileKeepsItsKeyUntilRemoved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "order.key")
	first, err := client.OpenKeyFile(path)
	require.NoError(t, err)
	assert.False(t, first.Resumed())

	again, err := client.OpenKeyFile(path)
	require.NoError(t, err)
	assert.True(t, again.Resumed())
	assert.Equal(t, first.Key(), again.Key())

	require.NoError(t, again.Remove())
	require.NoError(t, first.Remove(), "removing twice is harmless")
	next, err := client.OpenKeyFile(path)
	require.NoError(t, err)
	assert.NotEqual(t, first.Key(), next.Key())
}

func TestKeyFileRaceHasOneWinner(t *testing.T) {
	dir := t.TempDir()
	files := make([]*client.KeyFile, 16)
	var wg sync.WaitGroup
	for i := range files {
		wg.Go(func() {
			var err error
			files[i], err = client.OpenKeyFile(filepath.Join(dir, "order.key"))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	created := 0
	for _, f := range files {
		require.NotNil(t, f)
		assert.Equal(t, files[0].Key(), f.Key())
		if !f.Resumed() {
			created++
		}
	}
	assert.Equal(t, 1, created)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, left, 1, "no temporary file stays")
}

func TestKeyFileAsSaved(t *testing.T) {
	for content, key := range map[string]string{
		"abc": "abc", "\ufeffabc\r\n\r\n": "abc",
		"": "", "\x00\x00\x00": "", "abc\ndef\n": "", strings.Repeat("k", 256): "",
	} {
		path := filepath.Join(t.TempDir(), "order.key")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		f, err := client.OpenKeyFile(path)
		if key == "" {
			assert.ErrorContains(t, err, "holds no key", "%q", content)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, key, f.Key())
	}

	_, err := client.OpenKeyFile(filepath.Join(t.TempDir(), "absent", "order.key"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}
