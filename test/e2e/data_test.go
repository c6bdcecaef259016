package e2e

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

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/test/proc"
)

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	b, old, restored := newBank(t), t.TempDir(), filepath.Join(t.TempDir(), "new")
	server := proc.Serve(t, b.flags("--data-dir", old, "--hot-window", "1s")...)
	pay(server.Gateway, "archived")
	awaitArchived(t, "--data-dir", old)
	pay(server.Gateway, "recent")
	pay(server.Gateway, "broken")
	backup := filepath.Join(t.TempDir(), "idem.gz")
	idem(t, "backup", backup, "--data-dir", old)
	info, err := os.Stat(backup)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	require.Contains(t, proc.Run(t, "restore", backup, "--data-dir", old).Stderr, "has a store already")
	server.Stop(t)

	require.Contains(t, idem(t, "restore", backup, "--data-dir", restored), "unprotected")
	server = proc.Serve(t, b.flags("--data-dir", restored)...)
	require.Equal(t, charge("archived", true), pay(server.Gateway, "archived"))
	require.Equal(t, charge("recent", true), pay(server.Gateway, "recent"))
	requireProblem(t, "OUTCOME_UNKNOWN", pay(server.Gateway, "broken"))
	require.Equal(t, charge("new", false), pay(server.Gateway, "new"))
	require.Equal(t, map[string]int{"archived": 1, "recent": 1, "broken": 1, "new": 1}, b.charges)
}

func TestReopenAfterEitherTierIsLost(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), t.TempDir()
	flags := b.flags("--data-dir", dir, "--hot-window", "1s")
	lost := func(more ...string) string {
		return decode[store.Gap](t, idem(t, append([]string{"reopen", "--data-dir", dir, "-o", "json"}, more...)...)).Lost
	}
	server := proc.Serve(t, flags...)
	pay(server.Gateway, "archived")
	awaitArchived(t, "--data-dir", dir)
	require.Empty(t, lost())
	server.Stop(t)

	require.NoError(t, os.RemoveAll(filepath.Join(dir, "etcd")))
	require.Equal(t, "etcd", lost("--dry-run"))
	require.NoDirExists(t, filepath.Join(dir, "etcd"))
	requireRefusal(t, "idem reopen", flags...)
	require.Equal(t, "etcd", lost())
	server = proc.Serve(t, flags...)
	require.Equal(t, charge("archived", true), pay(server.Gateway, "archived"))
	server.Stop(t)

	require.NoError(t, os.Remove(embedded.ArchivePath(dir, store.DefaultNamespace)))
	missing := proc.Run(t, "keys", "get", "archived", "--data-dir", dir)
	require.Equal(t, 1, missing.Code, "a lost tier is not 'not found'")
	require.Contains(t, missing.Stderr, "idem reopen")
	require.Equal(t, 2, proc.Run(t, "reopen", "--data-dir", dir).Code, "its --archive may only have been forgotten")
	requireRefusal(t, "idem reopen", flags...)
	require.Equal(t, "archive", lost())
	require.Equal(t, charge("new", false), pay(proc.Serve(t, flags...).Gateway, "new"))
}

// holdsCard also looks for the number in base64, at each of the three alignments.
func holdsCard(data []byte) bool {
	found := bytes.Contains(data, []byte(cardNumber))
	for shift := range 3 {
		found = found || bytes.Contains(data, []byte(base64.StdEncoding.EncodeToString([]byte(cardNumber[shift:shift+15]))))
	}
	return found
}

// leaks backs a store up, and returns the files that hold the card's number.
func leaks(t *testing.T, dir string) (names []string) {
	zip, err := gzip.NewReader(strings.NewReader(idem(t, "backup", "-", "--data-dir", dir)))
	require.NoError(t, err)
	backup, err := io.ReadAll(zip)
	require.NoError(t, err)
	if holdsCard(backup) {
		names = append(names, "backup")
	}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(cardNumber)) {
			names = append(names, entry.Name())
		}
		return err
	}))
	return names
}

// fill leaves a response in the archive, and another on a dead letter in etcd.
func fill(t *testing.T, b *bank, dir string, more ...string) {
	server := proc.Serve(t, b.flags(append(more, "--data-dir", dir, "--hot-window", "1s")...)...)
	require.Equal(t, charge("paid", false), pay(server.Gateway, "paid"))
	pay(server.Gateway, "broken")
	awaitArchived(t, "--data-dir", dir)
	server.Stop(t)
}

// Without this, the search below could pass by looking in the wrong way.
func TestResponsesCanBeFoundWithoutEncryption(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fill(t, newBank(t), dir)
	require.Subset(t, leaks(t, dir), []string{"backup", "archive-default.db", "db"})
}

func TestEncryption(t *testing.T) {
	t.Parallel()
	key := func(fill string) string {
		return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(fill, 32))) + "\r\n"
	}
	old, other, rotated := write(t, key("a")), write(t, key("b")), write(t, key("b")+key("a"))
	b, dir := newBank(t), t.TempDir()
	fill(t, b, dir, "--encryption-keys", old)
	require.Empty(t, leaks(t, dir))

	requireRefusal(t, "no encryption keys were given", b.flags("--data-dir", dir)...)

	requireRefusal(t, "not among those given", b.flags("--data-dir", dir, "--encryption-keys", other)...)
	show := []string{"keys", "get", "paid", "--show-response", "--data-dir", dir}
	require.Contains(t, idem(t, show...), "--encryption-keys")
	require.Contains(t, idem(t, append(show, "--encryption-keys", old)...), cardNumber)

	server := proc.Serve(t, b.flags("--data-dir", dir, "--encryption-keys", rotated)...)
	require.Equal(t, charge("paid", true), pay(server.Gateway, "paid"))
	require.Equal(t, 1, b.count("paid"))
	server.Stop(t)

	server = proc.Serve(t, b.flags("--data-dir", dir, "--encryption-keys", other)...) // The old key was removed too early.
	requireProblem(t, "STORE_UNAVAILABLE", pay(server.Gateway, "paid"))
	server.AwaitLog(t, "is not among the encryption keys")
	server.Stop(t)

	idem(t, "settings", "set", "--encryption", "off", "--data-dir", dir)
	requireProblem(t, "STORE_UNAVAILABLE", pay(proc.Serve(t, b.flags("--data-dir", dir)...).Gateway, "paid"))
	require.Equal(t, 1, b.count("paid"))
}
