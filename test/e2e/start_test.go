package e2e

import (
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/plainetcd"
	"github.com/idem/idem/test/proc"
)

func TestAMissingVolumeOrNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), filepath.Join(t.TempDir(), "data")
	requireRefusal(t, "`idem init`", b.flags("--data-dir", dir, "--listen", ":0")...)
	require.NoDirExists(t, dir)

	where := []string{"--data-dir", dir, "--namespace", "payments"}
	require.Contains(t, idem(t, append([]string{"init"}, where...)...), "Created")
	server := proc.Serve(t, b.flags(where...)...)
	require.Contains(t, server.Log(), "last_written=never")
	pay(server.Gateway, "k")
	again := proc.Run(t, append([]string{"init"}, where...)...)
	require.Equal(t, 1, again.Code)
	require.Contains(t, again.Stderr, "has a store already")
	server.Stop(t)

	requireRefusal(t, `has ["payments"]: pass that in --namespace`, b.flags("--data-dir", dir)...)
	server = proc.Serve(t, b.flags(where...)...)
	require.Regexp(t, `last_written=\d{4}-`, server.Log())
	require.Equal(t, charge("k", true), pay(server.Gateway, "k"))
}

func TestFencesRiseAfterTheDirectoryGoesBackToACopy(t *testing.T) {
	t.Parallel()
	b, dir, old := newBank(t), t.TempDir(), t.TempDir()
	fenceOf := func(dir string, keys ...string) int64 {
		server := proc.Serve(t, b.flags("--data-dir", dir)...)
		defer server.Stop(t)
		for _, key := range keys {
			require.Equal(t, charge(key, false), pay(server.Gateway, key))
		}
		return decode[[]struct{ Fence int64 }](t, idem(t, "keys", "get", keys[len(keys)-1], "-o", "json", "--data-dir", dir))[0].Fence
	}
	fenceOf(dir, "a")
	require.NoError(t, os.CopyFS(old, os.DirFS(dir)))
	lost := fenceOf(dir, strings.Fields("b c d e f g h i j k l m n o p")...)
	require.Greater(t, fenceOf(old, "z"), lost)
}

func TestAnInstanceWithoutTheKeyIsRefusedOrNotReady(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	flags := b.flags("--archive", "none", "--etcd", plainetcd.Start(t), "--namespace", "payments")
	withKey := func(fill string) []string {
		return append([]string{"--encryption-keys", write(t, base64.StdEncoding.EncodeToString([]byte(strings.Repeat(fill, 32))))}, flags...)
	}
	keyless := proc.Serve(t, flags...)
	require.Contains(t, keyless.Log(), "created a new store")
	keyed := proc.Serve(t, withKey("a")...)
	keyless.AwaitLog(t, "refusing new keys.*--encryption-keys")
	require.Equal(t, http.StatusServiceUnavailable, get(keyless.Admin+"/readyz").status)
	require.Equal(t, http.StatusOK, get(keyless.Admin+"/healthz").status)

	requireRefusal(t, "not among those given", withKey("b")...)
	require.Equal(t, http.StatusOK, get(keyed.Admin+"/readyz").status)
	require.Equal(t, charge("k", false), pay(keyed.Gateway, "k"))
}

func TestOnlySettingsSetLowersTheRetention(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), t.TempDir()
	server := proc.Serve(t, b.flags("--data-dir", dir)...)
	pay(server.Gateway, "k")
	server.Stop(t)
	server = proc.Serve(t, b.flags("--data-dir", dir, "--retention", "1s")...)
	require.Contains(t, server.Log(), "`idem settings set --retention`")
	awaitArchived(t, "--data-dir", dir)
	require.Equal(t, charge("k", true), pay(server.Gateway, "k"))

	idem(t, "settings", "set", "--retention", "1s", "--data-dir", dir)
	testenv.Await(t, func() bool { return pay(server.Gateway, "k").status != http.StatusOK }, "the response to expire")
	requireProblem(t, "RESPONSE_EXPIRED", pay(server.Gateway, "k"))
}
