package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMistakeGetsOneLineAndCreatesNothing(t *testing.T) {
	const serve = "serve --upstream http://127.0.0.1:1 --tenant single --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 "
	id := strings.Repeat("ab", 32)
	for line, want := range map[string]string{
		"sevre":                               "did you mean `idem serve`?",
		"keys lsit":                           "did you mean `idem keys list`?",
		"demo now":                            "unknown command",
		"keys get":                            "the form is `idem keys get KEY-OR-ID",
		"serve --upstrem x":                   "did you mean --upstream?",
		"serve --upstream":                    "needs an argument",
		"serve --data-dir DIR":                "there is nothing to serve",
		"serve --upstream http://127.0.0.1:1": "the gateway needs a tenant rule",
		serve:                                 "give --data-dir DIR, or --etcd",
		serve + "--data-dir DIR --wait 10":    "--wait: write a duration with its unit",
		serve + "--data-dir DIR --listen 80":  "--listen: write it like 127.0.0.1:8080",
		serve + "--data-dir DIR --tenant who": "--tenant: unknown tenant rule",
		serve + "--data-dir DIR --upstream x": "--upstream: the upstream must be a URL",
		serve + "--data-dir DIR --name a --peers a=https://127.0.0.1:1 --archive none": "idem cluster certs",
		"keys list --state done":                                      "use processing, in-doubt, completed, failed or cancelled",
		"keys list --since yesterday":                                 "write a time ago",
		"keys list --since 1h --until 2h":                             "must be before --until",
		"keys list -o yaml":                                           "use one of table, json",
		"keys resolve order-1 --no-effect --reason r":                 "`idem keys get KEY` shows",
		"keys resolve " + id + " --no-effect":                         "needs --reason",
		"keys resolve " + id + " --reason r":                          "give either --no-effect",
		"keys resolve " + id + " --reason r --status 201":             "needs --body-file",
		"keys resolve " + id + " --no-effect --fence 0":               "--fence is the number",
		"keys resolve --from f --no-effect":                           "each line has its own verdict",
		"keys resolve " + id + " --reason r --no-effect --status 201": "give either --no-effect",
		"keys resolve --from -":                                       "it has no verdict",
		serve + "--data-dir DIR --namespace a/b":                      "be a namespace: use 1 to 48",
		"status --etcd 127.0.0.1:1 --archive none":                    "--namespace: with --etcd it has no default",
		"keys reconcile":                                              "--with",
		"settings set":                                                "give --tenant RULE, --retention DURATION, --audit-retention DURATION, --encryption off, --events off or --trust-route PATTERN",
		"cluster certs":                                               "name the members in --peers",
		"bench --concurrency 0":                                       "--concurrency: use a whole number from 1",
	} {
		dir := filepath.Join(t.TempDir(), "data")
		out, err := idem(t, exitUsage, strings.Fields(strings.ReplaceAll(line, "DIR", dir))...)
		require.Empty(t, out, line)
		require.Contains(t, err, want, line)
		require.Equal(t, 1, strings.Count(err, "\n"), err)
		require.NoDirExists(t, dir, line)
	}
}

func TestABusyPortIsFoundBeforeAStoreIsCreated(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer busy.Close()
	dir := filepath.Join(t.TempDir(), "data")
	_, text := idem(t, exitFailed, "serve", "--upstream", "http://127.0.0.1:1", "--tenant", "single", "--data-dir", dir,
		"--admin-listen", "127.0.0.1:0", "--listen", busy.Addr().String())
	require.Regexp(t, `^idem: .*give another in --listen\n$`, text)
	require.NoDirExists(t, dir)
}

func TestToolsNeverCreateAStore(t *testing.T) {
	dir := t.TempDir()
	for _, line := range []string{
		"keys get k", "keys list", "keys watch", "status", "backup -", "reopen", "reopen --dry-run", "bench",
		"settings set --tenant single", "cluster remove a", "keys reconcile --with http://127.0.0.1:1",
	} {
		_, text := idem(t, exitFailed, append(strings.Fields(line), "--data-dir", dir)...)
		require.Contains(t, text, "no idem store in", line)
	}
	_, text := idem(t, exitFailed, "restore", write(t, "not a backup"), "--data-dir", dir)
	require.Contains(t, text, "not an idem backup")
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestErrorsHoldNoSecret(t *testing.T) {
	const check = "config check --upstream http://127.0.0.1:1 --tenant single "
	for _, line := range []string{
		check + "--archive postgres://u:s3cret@db:port/x",
		check + "--archive postgres://db/x?password=s3cret&sslmode=wrong",
		check + "--archive mysql://u:s3cret@db",
		check + "-archive=postgres://u:s3cret@db",
		check + "--sqltx postgres://u:s3cret@db:port",
		check + "--upstream http://u:s3cret@api",
		check + "--reconcile ftp://u:s3cret@api",
		check + "--reconcile http://127.0.0.1:1 --reconcile-secret s3cret!",
		check + "--etcd-user u:s3cret",
		check + "--admin-tokens " + write(t, "s3cret alice operator"),
		check + "--api-listen :0 --api-tokens " + write(t, "s3cret"),
		check + "--encryption-keys " + write(t, "s3cret"),
		check + "postgres://u:s3cret@db",
		"serve s3cret",
	} {
		_, text := idem(t, exitUsage, strings.Fields(line)...)
		require.NotContains(t, text, "s3cret", line)
	}
}

func TestConfigCheck(t *testing.T) {
	out, _ := idem(t, exitDone, "config", "check", "../../docs/idem.sample.yaml")
	require.Contains(t, out, "valid (routes: 6; longest shutdown: 2m35s)")
	_, text := idem(t, exitDone, "config", "check", write(t, "upstream: http://api\ntenant: single\n"))
	require.Contains(t, text, "serve needs a store")
	_, text = idem(t, exitUsage, "config", "check", write(t, "upstream: http://api\n\nwiat: 1s\n"))
	require.Contains(t, text, `file:3: unknown key "wiat": did you mean wait?`)
}

func TestVersionAndCompletion(t *testing.T) {
	out, _ := idem(t, exitDone, "version", "-o", "JSON")
	require.Equal(t, buildVersion(), decode[versionInfo](t, out))
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		out, _ = idem(t, exitDone, "completion", shell)
		require.Contains(t, out, "__complete")
	}
	out, _ = idem(t, exitDone, "__complete", "keys", "list", "--state", "")
	require.Contains(t, out, "in-doubt\n")
}
