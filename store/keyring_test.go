package store_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/record"
)

func secret(fill string) string {
	return base64.StdEncoding.EncodeToString(bytes.Repeat([]byte(fill), 32))
}

func keyring(t testing.TB, fills ...string) setting {
	text := "\ufeff# newest first\r\n\r\n"
	for _, fill := range fills {
		text += secret(fill) + " \r\n"
	}
	keys, err := store.ParseKeyring(text)
	require.NoError(t, err)
	return func(c *store.Config, _ *store.RunnerConfig) { c.Keys = keys }
}

func TestBadKeyFile(t *testing.T) {
	_, err := store.ParseKeyring(secret("a") + "\nhunter2\n")
	require.ErrorContains(t, err, "line 2")
	require.NotContains(t, err.Error(), "hunter2")
	_, err = store.ParseKeyring("# nothing\n")
	require.ErrorContains(t, err, "no key")
}

func TestEncryptedResponsesAreNowhereInPlain(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(keyring(t, "a"))
	plain := strings.Repeat("card-4242 ", 9)
	response := store.Response{Status: 500, Body: []byte(plain), Header: map[string][]string{"X-Card": {plain}}}
	n.give(request("visible-key"), store.Verdict{Outcome: store.Executed, Response: response})
	n.give(request("doubt"), store.Verdict{Response: response})
	require.NoError(t, n.resolve("doubt", executed(plain)))
	g.awaitCopied("doubt")
	assert.Equal(t, plain, n.pay("visible-key"))

	var backup bytes.Buffer
	_, err := n.Store().Backup(t.Context(), &backup)
	require.NoError(t, err)
	zip, err := gzip.NewReader(&backup)
	require.NoError(t, err)
	stored, err := io.ReadAll(zip)
	require.NoError(t, err)
	for offset := range 3 {
		require.NotContains(t, string(stored), base64.StdEncoding.EncodeToString([]byte(plain[offset:offset+30])))
	}
	n.stop()
	g.env.StopEtcd()
	for _, dir := range []string{g.env.Dir(), filepath.Dir(g.path)} {
		sawKey := false
		require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := os.ReadFile(path)
			sawKey = sawKey || bytes.Contains(data, []byte("visible-key"))
			assert.False(t, bytes.Contains(data, []byte("card-4242")), path)
			return err
		}))
		assert.True(t, sawKey, "the search would find plain text in %s", dir)
	}
}

func TestKeyRotation(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	keyless := g.start()
	keyless.pay("plain")
	first := g.start(keyring(t, "a"))
	first.pay("old")
	keyless.refusesNewKeys(store.ErrSettings)
	g.await("the keyless runner not to be ready", func() bool { return keyless.Ready() != nil })
	_, err := g.tryStart(&tap{})
	require.ErrorContains(t, err, "encrypted")

	_, err = g.tryStart(&tap{}, keyring(t, "b"))
	require.ErrorIs(t, err, record.PassKeys, "the wrong file")

	prepared := g.start(keyring(t, "a", "b"))
	first.pay("still")
	require.NoError(t, first.Ready())
	rotated := g.start(keyring(t, "b", "a"))
	first.refusesNewKeys(store.ErrSettings)
	g.await("the runner without the new key not to be ready", func() bool { return first.Ready() != nil })
	prepared.pay("meanwhile")
	require.NoError(t, prepared.Ready())
	g.start(keyring(t, "a", "b")) // A restart with the earlier file does not make "a" the newest.
	for _, key := range []string{"plain", "old", "new"} {
		assert.Equal(t, key+"#1", rotated.pay(key))
	}
	retired := g.start(keyring(t, "b"))
	assert.Equal(t, "new#1", retired.pay("new"))
	for _, n := range []*node{retired, keyless} {
		_, err = n.try("old")
		require.ErrorIs(t, err, store.ErrNoKey)
		require.ErrorIs(t, err, store.ErrUnavailable)
	}
	assert.Equal(t, 1, g.ran("old"))

	require.NoError(t, retired.Store().ChangeSettings(t.Context(), store.SettingsChange{Encrypted: new(false)}))
	g.await("the keyless runner to be ready again", func() bool { return keyless.Ready() == nil })
	g.start(keyring(t, "c")).pay("after a lost key")
}

func TestEncryptedResponseIsBoundToItsRecord(t *testing.T) {
	t.Parallel()
	g := newRigWithoutArchive(t)
	n := g.start(keyring(t, "a"))
	n.pay("theirs")
	theirs, err := g.etcd.Get(t.Context(), prefix+"done/"+idOf("theirs").String())
	require.NoError(t, err)
	// Whoever can write to etcd can also make the checksum fit.
	stolen, err := codec.DecodeRecord(idOf("theirs"), theirs.Kvs[0].Value)
	require.NoError(t, err)
	stolen.ID = idOf("mine")
	_, err = g.etcd.Put(t.Context(), prefix+"done/"+idOf("mine").String(), string(codec.EncodeRecord(stolen)))
	require.NoError(t, err)
	_, err = n.try("mine")
	require.ErrorIs(t, err, store.ErrNoKey)
}
