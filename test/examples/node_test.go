package main

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/npm"
	"github.com/idem/idem/test/proc"
)

const reconcileSecret = "whsec_Zm9yIHRoZSBleGFtcGxlcycgdGVzdHM="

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

func (p *heldProvider) node(dir, script string, env ...string) proc.Command {
	command := npm.Command(p.t, dir, "node", script)
	command.Env = slices.Concat(command.Env, env, []string{"PROVIDER_URL=" + p.url, "RECONCILE_SECRET=" + reconcileSecret})
	return command
}

func serveIdem(t *testing.T, dir string, args ...string) *proc.Process {
	return proc.Serve(t, append(args, "--data-dir", dir, "--lease-ttl", "2s", "--reconcile-secret", reconcileSecret)...)
}

func assertRefusesUnsignedQuestions(t *testing.T, url string) {
	assert.Equal(t, http.StatusUnauthorized, pay(t.Context(), direct, url, "").status)
}

func TestNodeExamples(t *testing.T) {
	t.Parallel()
	dir := npm.Install(t, "../../sdk/typescript", "express")
	npm.Copy(t, ".", dir, "express", "next")
	t.Run("Express behind the gateway", func(t *testing.T) {
		t.Parallel()
		psp, data := newProvider(t), t.TempDir()
		app, _ := listen(t, psp.node(dir, "express/app.js", "PORT=0"))
		survives(t, deployment{psp, func() (string, func()) {
			idem := serveIdem(t, data, "--upstream", app, "--tenant", "api-key", "--reconcile", app+"/reconcile")
			return idem.Gateway + "/v1/charges", idem.Kill
		}})
		assertRefusesUnsignedQuestions(t, app+"/reconcile")
	})
	t.Run("TypeScript on the key API", func(t *testing.T) {
		t.Parallel()
		npm.Run(t, npm.Command(t, dir, "tsc", "-p", "next"))
		tokens := filepath.Join(t.TempDir(), "tokens")
		require.NoError(t, os.WriteFile(tokens, []byte("backend *\n"), 0o600))

		psp, address := newProvider(t), testenv.FreeAddress(t)
		_, port, _ := net.SplitHostPort(address)
		reconcile := "http://" + address + "/api/reconcile"
		idem := serveIdem(t, t.TempDir(), "--api-listen", "127.0.0.1:0", "--api-tokens", tokens, "--reconcile", reconcile)
		survives(t, deployment{psp, func() (string, func()) {
			url, crash := listen(t, psp.node(dir, "next/serve.js",
				"PORT="+port, "KEY_API_URL="+idem.API, "KEY_API_TOKEN=backend", "CLAIM_TTL_SECONDS=5"))
			return url + "/api/charges", crash
		}})
		assertRefusesUnsignedQuestions(t, reconcile)
	})
}
