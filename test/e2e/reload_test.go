package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// reloading is a server whose settings are in a directory of files.
type reloading struct {
	*proc.Process
	t         *testing.T
	dir, base string
}

// newReloading takes the lines that every version of the config file has.
func newReloading(t *testing.T, base string) *reloading {
	return &reloading{t: t, dir: t.TempDir(), base: "data-dir: data\n" + base}
}

func (s *reloading) put(name, text string) {
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

func (s *reloading) serve(settings string, flags ...string) *reloading {
	s.put("idem.yaml", s.base+settings)
	s.Process = proc.Serve(s.t, append(flags, "--config", filepath.Join(s.dir, "idem.yaml"))...)
	return s
}

var reloadLine = regexp.MustCompile(`msg=(reloaded|"reload refused).*\n`)

// hangUp returns what the server says of the reload.
func (s *reloading) hangUp() string {
	s.t.Helper()
	before := len(reloadLine.FindAllString(s.Log(), -1))
	s.Signal(s.t, syscall.SIGHUP)
	testenv.Await(s.t, func() bool { return len(reloadLine.FindAllString(s.Log(), -1)) > before }, "the server has answered the signal")
	return reloadLine.FindAllString(s.Log(), -1)[before]
}

func (s *reloading) reload(settings string) {
	s.t.Helper()
	s.put("idem.yaml", s.base+settings)
	require.Equal(s.t, "msg=reloaded\n", s.hangUp())
}

func (s *reloading) requireRefused(settings, why string) {
	s.t.Helper()
	s.put("idem.yaml", s.base+settings)
	require.Contains(s.t, s.hangUp(), why)
}

func newSecret() string {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // It never fails.
	return base64.StdEncoding.EncodeToString(secret) + "\n"
}

// newAuth returns the URL of an auth service that takes everyone for acme.
func newAuth(t *testing.T) string {
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Tenant-ID", "acme") }))
	t.Cleanup(auth.Close)
	return auth.URL
}

func TestReloadsUnderLoadFailNoPaymentAndRunNoneTwice(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	s, first, second := newReloading(t, "upstream: "+b.URL+"\n"), newSecret(), newSecret()
	s.put("first", first)
	s.put("rotated", second+first)
	s.serve("tenant: api-key\ndefault-mode: optional\n")
	headers := []string{"Stripe-Account: acct_1"}

	// Each key is sent twice at once, so its duplicates fall on both sides of a reload. Half the
	// callers keep their connections, and none retries.
	var paid atomic.Int64
	var stop atomic.Bool
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop.Store(true)
	keeping := &http.Client{Timeout: proc.Patience, Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	defer keeping.CloseIdleConnections()
	for range 4 {
		callers.Go(func() {
			for !stop.Load() {
				key := fmt.Sprint("order-", paid.Add(1))
				var pair sync.WaitGroup
				for _, client := range []*http.Client{plainClient, keeping} {
					pair.Go(func() {
						got := payWith(client, s.Gateway, key, headers...)
						assert.Equal(t, charge(key, got.replayed), got)
					})
				}
				pair.Wait()
			}
		})
	}
	const route = "routes:\n- match: POST /v1/charges\n"
	for _, settings := range []string{
		"tenant: api-key\ndefault-mode: required\n",
		"tenant: api-key\n" + route + "  scope-headers: Stripe-Account\n",
		"tenant: api-key\nencryption-keys: first\nmax-open: 100\nidle-timeout: 5m\n",
		"tenant: api-key\nencryption-keys: rotated\n" + route + "  ignore-fields: currency\n",
		"tenant: auth:" + newAuth(t) + "\nencryption-keys: rotated\n",
		"",
	} {
		since := paid.Load()
		testenv.Await(t, func() bool { return paid.Load() > since+12 }, "payments go on")
		if settings != "" {
			s.reload(settings)
		}
	}
	stop.Store(true)
	callers.Wait()
	for i := range paid.Load() {
		key := fmt.Sprint("order-", i+1)
		require.Equal(t, charge(key, true), pay(s.Gateway, key, headers...))
		require.Equal(t, 1, b.count(key))
	}
	requireProblem(t, "MISSING_IDEMPOTENCY_KEY", send(plainClient, http.MethodPost, s.Gateway+"/v1/charges", ""))
	s.requireRefused("tenant: api-key\nencryption-keys: first\n", "which is not among those given")
	s.requireRefused("tenant: api-key\n", "no encryption keys were given")
	require.Equal(t, charge("last", false), pay(s.Gateway, "last", headers...))
	s.Stop(t)
}

func TestAnOpenRequestKeepsItsSettingsAndItsSlot(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	s := newReloading(t, "").serve("", b.flags()...)
	open := b.paySlowly(t, s.Gateway, "slow")
	s.reload("max-open: 1\nwait: 0\nfree-statuses: 200\nroutes:\n- match: /v1/charges\n  scope-headers: Host\n")
	requireProblem(t, "OVERLOADED", pay(s.Gateway, "other"))
	require.Equal(t, http.StatusConflict, pay(s.Gateway, "slow").status)
	s.reload("max-execution: 1ms\nwait: 0\nfree-statuses: 200\n")

	// The request is on a connection of the first server, for which a stop waits too.
	s.Signal(t, syscall.SIGTERM)
	s.AwaitLog(t, "draining")
	s.Signal(t, syscall.SIGHUP)
	b.release()
	require.Equal(t, charge("slow", false), <-open)
	require.Zero(t, s.Wait(t).Code)
	require.Equal(t, "COMPLETED", lookUp(t, "slow", "--data-dir", filepath.Join(s.dir, "data")).State)
}

func TestABadReloadChangesNothingAndSaysWhy(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	rule := "tenant: auth:" + newAuth(t) + "?secret=hush\n"
	s := newReloading(t, "upstream: "+b.URL+"\n").serve(rule, "--wait", "5s")
	require.Equal(t, charge("first", false), pay(s.Gateway, "first"))
	metrics := func() string { return get(s.Admin + "/metrics").body }
	succeededAt := regexp.MustCompile(`\nidem_config_last_reload_success_timestamp_seconds .*`).FindString
	started := succeededAt(metrics())

	const off = "default-mode: off\n"
	s.requireRefused(off+rule+"retension: 1d\n", "idem.yaml:5: unknown key")
	s.requireRefused(off+rule+"admin-tokens: missing\n", "idem.yaml:5: admin-tokens")
	s.requireRefused(off+rule+"retention: 30d\nsqltx: ledger.db\n", "a restart is needed to change "+s.dir+"/idem.yaml:6: sqltx, "+s.dir+"/idem.yaml:5: retention")
	// Only the running process knows the old rule's URL, so under another a retry could not be found.
	s.requireRefused("tenant: api-key\n", "cannot evaluate the store's scoping")
	s.put("idem.yaml", "")
	require.Contains(t, s.hangUp(), "it is empty")
	require.Equal(t, charge("first", true), pay(s.Gateway, "first"))
	require.Equal(t, http.StatusOK, get(s.Admin+"/readyz").status)
	require.Contains(t, metrics(), "idem_config_last_reload_successful 0")
	require.Equal(t, started, succeededAt(metrics()))

	s.reload(rule + "listen: 127.0.0.1:1\n") // The flag still wins, so nothing needs a restart.
	require.Contains(t, metrics(), "idem_config_last_reload_successful 1")
	require.NotEqual(t, started, succeededAt(metrics()))
	require.NotContains(t, s.Log(), "hush")
}

func TestReloadReplacesTokensAndKeepsClaims(t *testing.T) {
	t.Parallel()
	const before, after = "0123456789abcdef-before", "0123456789abcdef-after"
	s := newReloading(t, "api-listen: 127.0.0.1:0\napi-tokens: api\n")
	s.put("api", before+" acme\n")
	s.put("console", before+" alice viewer\n")
	s.serve("")
	call := func(method, url, token, body string) answer {
		return send(plainClient, method, url, body, "Authorization: Bearer "+token)
	}
	console := func(token string) int { return call(http.MethodGet, s.Admin+"/api/user", token, "").status }
	claim := call(http.MethodPost, s.API+"/v1/claims", before, `{"token":"t","endpoint":"pay","key":"k","payload":1,"ttl_seconds":600}`)
	require.Equal(t, http.StatusCreated, claim.status, claim.body)
	heartbeat := func(token string) int {
		return call(http.MethodPost, s.API+"/v1/claims/"+decode[record](t, claim.body).ID+"/heartbeat", token, `{"token":"t"}`).status
	}
	require.Equal(t, http.StatusNotFound, console(before))
	s.reload("admin-tokens: console\n")
	require.Equal(t, http.StatusOK, console(before))

	s.put("api", after+" acme\n")
	s.put("console", after+" alice viewer\n")
	s.reload("admin-tokens: console\nmax-open: 1\n")
	require.Equal(t, []int{401, 200, 401}, []int{console(before), console(after), heartbeat(before)})
	require.Less(t, heartbeat(after), 300)
	requireProblem(t, "OVERLOADED", call(http.MethodPost, s.API+"/v1/claims", after, `{"token":"u","endpoint":"pay","key":"l","payload":1}`))
}

func TestReloadReplacesCertificatesAndLimitsForNewConnections(t *testing.T) {
	t.Parallel()
	issue := func() (settings string, client *http.Client) {
		files, pair, roots := issueCerts(t)
		return fmt.Sprintf("tls-cert: %s\ntls-key: %s\ntls-client-ca: %s\n", files.Cert, files.Key, files.CA), &http.Client{
			Timeout: proc.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}},
		}
	}
	before, oldClient := issue()
	after, newClient := issue()
	s := newReloading(t, "").serve(before, newBank(t).flags()...)
	large := "Padding: " + strings.Repeat("x", 32<<10)
	require.Equal(t, charge("k", false), payWith(oldClient, s.Gateway, "k", large))
	s.requireRefused("", "a restart is needed to change tls-cert")

	s.reload(after + "max-header-bytes: 2KiB\n")
	require.Equal(t, charge("k", true), payWith(oldClient, s.Gateway, "k", large), "its connection is still open")
	require.Equal(t, charge("k", true), payWith(newClient, s.Gateway, "k"))
	require.Equal(t, http.StatusRequestHeaderFieldsTooLarge, payWith(newClient, s.Gateway, "k", large).status)
	oldClient.CloseIdleConnections()
	oldClient.Transport.(*http.Transport).TLSClientConfig.RootCAs = newClient.Transport.(*http.Transport).TLSClientConfig.RootCAs
	require.Error(t, payWith(oldClient, s.Gateway, "k").err, "its CA was withdrawn")
	s.Stop(t)
}

func TestReloadAddsAReconcilerAndRotatesItsSecret(t *testing.T) {
	t.Parallel()
	b, secret := newBank(t), newSecret()
	verifier, err := standardwebhooks.NewWebhook(strings.TrimSpace(secret))
	require.NoError(t, err)
	var forged, told atomic.Int64
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); {
		case verifier.Verify(body, r.Header) != nil:
			forged.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/events":
			told.Add(1)
		default:
			fmt.Fprint(w, `{"outcome":"executed","status":200,"body":"found"}`)
		}
	}))
	t.Cleanup(app.Close)
	s := newReloading(t, "").serve("", b.flags()...)
	settings := "reconcile: " + app.URL + "/reconcile\nevents: " + app.URL + "/events\nreconcile-secret-file: secret\n"
	s.put("secret", newSecret())
	s.reload(settings)
	require.Equal(t, http.StatusInternalServerError, pay(s.Gateway, "broken").status)
	testenv.Await(t, func() bool { return forged.Load() > 0 }, "the app is called with the wrong secret")

	s.put("secret", secret)
	s.reload(settings + "reconcile-rate: 100\n")
	testenv.Await(t, func() bool { return pay(s.Gateway, "broken").body == "found" && told.Load() > 0 }, "the dead letter is settled, and the app told")
	s.reload("")
	require.Equal(t, charge("later", false), pay(s.Gateway, "later"))
	s.Stop(t)
}

func TestAHangupDuringTheStartWaitsForIt(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	// Opening a pipe waits for its other end, so the signal comes in the midst of the start.
	pipe := filepath.Join(t.TempDir(), "idem.yaml")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	server := proc.ServeCommand(b.flags("--data-dir", t.TempDir(), "--config", pipe)...).Start(t)
	file, err := os.OpenFile(pipe, os.O_WRONLY, 0)
	require.NoError(t, err)
	server.Signal(t, syscall.SIGHUP)
	require.NoError(t, file.Close())
	server.AwaitReady(t)
	server.AwaitLog(t, "reload refused.*a pipe can be read only once")
	require.Equal(t, charge("first", false), pay(server.Gateway, "first"))
	server.Stop(t)
}
