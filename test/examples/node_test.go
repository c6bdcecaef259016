package main

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const (
	reconcileSecret = "whsec_Zm9yIHRoZSBleGFtcGxlcycgdGVzdHM="
	debianModules   = "/usr/share/nodejs"
)

// heldProvider is a ledger that can withhold the answer to a charge that it has made.
type heldProvider struct {
	provider
	t     *testing.T
	url   string
	holds chan func()
}

func newProvider(t *testing.T) *heldProvider {
	p := &heldProvider{t: t, holds: make(chan func(), 1)}
	p.afterCharge = func() {
		select {
		case stall := <-p.holds:
			stall()
		default:
		}
	}
	srv := httptest.NewServer(p.handler())
	t.Cleanup(srv.Close)
	p.url = srv.URL
	return p
}

func (p *heldProvider) hold() (reached, release func()) {
	waiting, arrive := context.WithTimeout(p.t.Context(), proc.Patience)
	released, release := context.WithCancel(p.t.Context())
	p.holds <- func() {
		arrive()
		<-released.Done()
	}
	return func() {
		<-waiting.Done()
		require.ErrorIs(p.t, waiting.Err(), context.Canceled, "no charge reached the provider")
	}, release
}

func (p *heldProvider) count() int { return len(p.find("")) }

func (p *heldProvider) node(args []string, env ...string) proc.Command {
	return proc.Command{
		Path: testenv.Need(p.t, "node", "nodejs"), Args: args, Dir: ".",
		Env: append(env, "NODE_PATH="+debianModules, "PROVIDER_URL="+p.url, "RECONCILE_SECRET="+reconcileSecret),
	}
}

func serveIdem(t *testing.T, dir string, args ...string) *proc.Process {
	return proc.Serve(t, append(args, "--data-dir", dir, "--lease-ttl", "2s", "--reconcile-secret", reconcileSecret)...)
}

func assertRefusesUnsignedQuestions(t *testing.T, url string) {
	assert.Equal(t, http.StatusUnauthorized, pay(t.Context(), direct, url, "").status)
}

func TestExpressBehindTheGateway(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(filepath.Join(debianModules, "express")); err != nil {
		testenv.Missing(t, "Express is not installed (Debian package node-express)")
	}
	psp, dir := newProvider(t), t.TempDir()
	app, _ := listen(t, psp.node([]string{"express/app.js"}, "PORT=0"))
	survives(t, deployment{psp, func() (string, func()) {
		idem := serveIdem(t, dir, "--upstream", app, "--tenant", "api-key", "--reconcile", app+"/reconcile")
		return idem.Gateway + "/v1/charges", idem.Kill
	}})
	assertRefusesUnsignedQuestions(t, app+"/reconcile")
}

func TestTypeScriptOnTheKeyAPI(t *testing.T) {
	t.Parallel()
	build, tokens := t.TempDir(), filepath.Join(t.TempDir(), "tokens")
	compiled := proc.Command{Path: testenv.Need(t, "tsc", "node-typescript"), Args: []string{"-p", "next", "--outDir", build}, Dir: "."}.Run(t)
	require.Zero(t, compiled.Code, compiled.Stdout)
	require.NoError(t, os.WriteFile(tokens, []byte("backend *\n"), 0o600))

	psp, address := newProvider(t), testenv.FreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	reconcile := "http://" + address + "/api/reconcile"
	idem := serveIdem(t, t.TempDir(), "--api-listen", "127.0.0.1:0", "--api-tokens", tokens, "--reconcile", reconcile)
	survives(t, deployment{psp, func() (string, func()) {
		url, crash := listen(t, psp.node([]string{"next/serve.js", build},
			"PORT="+port, "KEY_API_URL="+idem.API, "KEY_API_TOKEN=backend", "CLAIM_TTL_SECONDS=3"))
		return url + "/api/charges", crash
	}})
	assertRefusesUnsignedQuestions(t, reconcile)

	t.Run("statuses", func(t *testing.T) {
		// With no reconciler, a dead letter stays one.
		idem := serveIdem(t, t.TempDir(), "--api-listen", "127.0.0.1:0", "--api-tokens", tokens)
		script := psp.node([]string{"testdata/statuses.js", build}, "KEY_API_URL="+idem.API, "KEY_API_TOKEN=backend", "CLAIM_TTL_SECONDS=60")
		var want string
		script.Stdin, want = answersAndOutcomes(t)
		result := script.Run(t)
		assert.Equal(t, want, result.Stdout, result.Stderr)
	})
}

// answersAndOutcomes returns the input of statuses.js, and what it prints if idem.ts
// agrees with the default policy.
func answersAndOutcomes(t *testing.T) (input, want string) {
	type answer struct {
		Status  int         `json:"status"`
		Headers http.Header `json:"headers"`
	}
	answers := []answer{
		{409, http.Header{"Stripe-Should-Retry": {"true"}}}, {409, http.Header{"Stripe-Should-Retry": {"false"}}},
		{400, http.Header{"Transient-Error": {"True"}}}, {402, http.Header{"Retry-After": {"1"}}},
		{202, http.Header{"Retry-After": {"1"}}}, {408, http.Header{"Retry-After": {"1"}}},
		{201, http.Header{}}, {303, http.Header{}},
	}
	for status := http.StatusBadRequest; status <= http.StatusInternalServerError; status++ {
		if http.StatusText(status) != "" {
			answers = append(answers, answer{status, http.Header{}})
		}
	}
	for _, a := range answers {
		outcome, _ := protocol.Policy(nil).Judge(protocol.Answer{Status: a.Status, Header: a.Headers})
		want += strings.Replace(outcome.String(), "unknown", string(protocol.OutcomeUnknown), 1) + "\n"
	}
	text, err := json.Marshal(answers)
	require.NoError(t, err)
	return string(text), want
}
