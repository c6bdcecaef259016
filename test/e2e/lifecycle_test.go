package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

func TestKillAfterTheUpstreamCharged(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), t.TempDir()
	server := proc.Serve(t, b.flags("--data-dir", dir, "--lease-ttl", "2s", "--wait", "60s")...)
	first := b.paySlowly(t, server.Gateway, "slow")
	server.Kill()
	require.Error(t, (<-first).err)
	b.release()

	server = server.Restart(t)
	server.AwaitReady(t)
	requireProblem(t, "OUTCOME_UNKNOWN", pay(server.Gateway, "slow"))
	letter := lookUp(t, "slow", "--data-dir", dir)
	require.Equal(t, "IN_DOUBT", letter.State)

	idem(t, "keys", "resolve", letter.ID, "--status", "200", "--body-file", write(t, charge("slow", true).body), "--reason", "found", "--data-dir", dir)
	require.Equal(t, charge("slow", true), pay(server.Gateway, "slow"))
	require.Equal(t, 1, b.count("slow"))
}

func TestSIGTERMLetsOpenWorkFinish(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), t.TempDir()
	server := proc.Serve(t, b.flags("--data-dir", dir, "--lease-ttl", "10m")...)
	require.Equal(t, "ok\n", idem(t, "health", server.Admin+"/readyz"))
	first := b.paySlowly(t, server.Gateway, "slow")

	server.Signal(t, syscall.SIGTERM)
	server.AwaitLog(t, "draining")
	require.Equal(t, 1, proc.Run(t, "health", server.Admin+"/readyz").Code)
	require.Equal(t, http.StatusOK, get(server.Admin+"/healthz").status)
	b.release()
	require.Equal(t, charge("slow", false), <-first)
	require.Zero(t, server.Wait(t).Code)

	require.Equal(t, "COMPLETED", lookUp(t, "slow", "--data-dir", dir).State)
	require.Empty(t, decode[store.Status](t, idem(t, "status", "--data-dir", dir, "-o", "json")).Owners, "the lease was given up")
}

func TestTheDrainDelayKeepsServingAndASecondSignalEndsIt(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	server := proc.Serve(t, b.flags("--data-dir", t.TempDir(), "--drain-delay", "1h")...)
	server.Signal(t, syscall.SIGTERM)
	server.AwaitLog(t, "draining")
	require.Equal(t, charge("late", false), pay(server.Gateway, "late"))
	server.Signal(t, syscall.SIGTERM)
	require.Equal(t, -1, server.Wait(t).Code)
}

func TestWorkCutShortAtShutdownIsReportedAndNotRunAgain(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	server := proc.Serve(t, b.flags("--data-dir", t.TempDir(), "--shutdown-timeout", "50ms")...)
	b.paySlowly(t, server.Gateway, "slow")
	server.Signal(t, syscall.SIGTERM)
	result := server.Wait(t)
	require.Equal(t, 1, result.Code)
	require.Contains(t, result.Stderr, "dead letters")

	server = server.Restart(t)
	server.AwaitReady(t)
	requireProblem(t, "OUTCOME_UNKNOWN", pay(server.Gateway, "slow"))
	require.Equal(t, 1, b.count("slow"))
}

func TestABusyDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), filepath.Join(t.TempDir(), "data")
	server := proc.Serve(t, b.flags("--data-dir", dir)...)
	requireRefusal(t, "another --data-dir", b.flags("--data-dir", dir)...)
	require.Equal(t, charge("a", false), pay(server.Gateway, "a"))
	require.Equal(t, "COMPLETED", lookUp(t, "a", "--data-dir", dir).State)
	info, err := os.Stat(dir)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
}

func TestChangedSettingsRefuseToStart(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), t.TempDir()
	proc.Serve(t, b.flags("--data-dir", dir)...).Stop(t)
	requireRefusal(t, "would forget keys", b.flags("--data-dir", dir, "--archive", "none")...)
	idem(t, "settings", "set", "--tenant", "Header:x-shop", "--data-dir", dir)
	proc.Serve(t, b.flags("--data-dir", dir, "--tenant", "header:X-SHOP", "--trusted-proxies", "127.0.0.1")...).Stop(t)

	idem(t, "init", "--data-dir", dir, "--namespace", "short", "--archive", "none")
	proc.Serve(t, b.flags("--data-dir", dir, "--namespace", "short", "--archive", "none")...).Stop(t)
	require.Contains(t, idem(t, "status", "--data-dir", dir, "--namespace", "short"), "none: keys are forgotten")
	requireRefusal(t, "--archive none", b.flags("--data-dir", dir, "--namespace", "short")...)
}

func TestTheDemo(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	args := []string{"demo", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"}
	// A real server's variables must not lead the demo to its store.
	demo := proc.Command{Args: args, Dir: dir, Env: []string{"IDEM_NAMESPACE=production"}}.Start(t)
	console := demo.AwaitOutput(t, `(http://\S+)/#sign-in=\w+`)[1]
	demo.AwaitOutput(t, `3 orders made 3 charges`)
	gateway := demo.AwaitOutput(t, `curl (http://\S+)/v1/ledger`)[1]
	require.Contains(t, get(console).body, "<html")
	first, second := pay(gateway, "mine"), pay(gateway, "mine")
	require.Equal(t, answer{status: http.StatusCreated, body: first.body, replayed: true}, second)
	require.Contains(t, proc.Command{Args: []string{"keys", "list"}, Dir: dir}.Run(t).Stdout, "mine")
	demo.Stop(t)
	require.Empty(t, demo.Log())

	again := proc.Command{Args: append(args, "--once"), Dir: dir}.Run(t)
	require.Zero(t, again.Code, again.Stderr)
	require.Contains(t, again.Stdout, "3 orders made 3 charges")

	// A server can take the demo's directory over, and the demo then keeps off it.
	usual, other := filepath.Join(dir, "idem-data"), t.TempDir()
	server := proc.Serve(t, newBank(t).flags("--data-dir", usual)...)
	require.Contains(t, server.Log(), "made by `idem demo`")
	records := idem(t, "keys", "list", "--data-dir", usual)
	beside := proc.Command{Args: append(args, "--once"), Dir: dir}.Run(t)
	require.Zero(t, beside.Code, beside.Stderr)
	require.Regexp(t, `(?s)a store of its own.*3 orders made 3 charges`, beside.Stdout)
	require.Equal(t, records, idem(t, "keys", "list", "--data-dir", usual))
	server.Stop(t)

	// It also keeps off a store that has a tenant rule, even under its own mark, and off a
	// directory whose store it did not make, in whichever namespace.
	require.NoFileExists(t, filepath.Join(usual, "demo"))
	require.NoError(t, os.WriteFile(filepath.Join(usual, "demo"), nil, 0o600))
	idem(t, "init", "--data-dir", other, "--namespace", "payments")
	for _, data := range []string{usual, other} {
		refused := proc.Command{Args: append(args, "--once", "--data-dir", data)}.Run(t)
		require.Equal(t, 1, refused.Code)
		require.Contains(t, refused.Stderr, "not the demo's")
	}
}

func TestARouteOnSqltxSettlesItsOwnDeadLetters(t *testing.T) {
	t.Parallel()
	database := filepath.Join(t.TempDir(), "ledger.db")
	ledger := proc.Command{Args: []string{"demo", "ledger", "--listen", "127.0.0.1:0"}, Env: []string{"IDEM_LEDGER=" + database}}.Start(t)
	upstream := ledger.AwaitLog(t, `url=(\S+)\n`)[1]
	server := proc.Serve(t, "--config", write(t, strings.Join([]string{
		"upstream: " + lossyNetwork(t, upstream, 1), "tenant: single", "data-dir: data", "sqltx: " + database, "log-format: json",
		"routes:", "  - match: POST /v1/charges", "    reconcile: sqltx",
	}, "\n")))
	requireProblem(t, "OUTCOME_UNKNOWN", pay(server.Gateway, "lost"))
	testenv.Await(t, func() bool { return pay(server.Gateway, "lost").replayed }, "the retry is replayed")
	server.Stop(t)
	ledger.Stop(t)
	for line := range strings.Lines(server.Log()) {
		require.NotEmpty(t, decode[struct{ Msg string }](t, line).Msg)
	}
}

func TestTheKeyAPIAlone(t *testing.T) {
	t.Parallel()
	server := proc.Serve(t, "--data-dir", t.TempDir(), "--api-listen", "127.0.0.1:0", "--api-tokens", write(t, "\ufeff\r\n"+apiKey+" acme\r\n"))
	require.Empty(t, server.Gateway)
	claim := send(plainClient, http.MethodPost, server.API+"/v1/claims",
		`{"endpoint":"pay","key":"k","token":"0123456789abcdef0123456789abcdef","payload":{}}`,
		"Authorization: Bearer "+apiKey, "Content-Type: application/json")
	require.Equal(t, http.StatusCreated, claim.status, claim.body)
	server.Stop(t)
}
