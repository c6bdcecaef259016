package console

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
)

const (
	operatorToken = "operator-0123456789abcdef"
	viewerToken   = "viewer-0123456789abcdef"
	endpoint      = "POST /v1/charges"
	secretBody    = `{"id":"ch_1","note":"<img src=x onerror=alert(2)>"}`
)

// port is an admin port on a real store.
type port struct {
	*httptest.Server
	t        *testing.T
	handler  *admin.Handler
	env      *storetest.Env
	runner   *store.Runner
	registry *prometheus.Registry
}

func newPort(t *testing.T, options ...storetest.Option) *port {
	path := filepath.Join(t.TempDir(), "tokens")
	require.NoError(t, os.WriteFile(path, []byte(operatorToken+" on-call operator\n"+viewerToken+" support viewer\n"), 0o600))
	tokens, err := admin.LoadTokens(path)
	require.NoError(t, err)
	quiet := slog.New(slog.DiscardHandler)
	p := &port{t: t, registry: prometheus.NewRegistry()}
	p.env = storetest.NewEnv(t, storetest.WithConfig(func(c *store.Config) { c.Logger, c.TenantRule = quiet, "api-key" }),
		storetest.WithReconcilers(store.Reconciler{
			Name: "empty-ledger", Fences: true,
			Ask:   func(context.Context, store.Record) (store.Verdict, error) { return store.Verdict{}, nil },
			Finds: func(context.Context, store.Attempt) (bool, error) { return false, nil },
		}))
	p.runner = p.env.Start(append(options, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Registerer, c.Region = p.registry, "eu" }))...)
	p.handler = admin.New(admin.Config{Gatherer: p.registry, Tokens: tokens, Logger: quiet})
	p.handler.Ready(p.runner.Store())
	p.Server = httptest.NewServer(p.handler)
	t.Cleanup(p.Close)
	return p
}

func (p *port) run(tenant, key string, verdict store.Verdict) store.Result {
	return p.do(store.Request{Tenant: tenant, Endpoint: endpoint, Key: key, MaxExecution: time.Hour}, verdict)
}

func (p *port) do(req store.Request, verdict store.Verdict) store.Result {
	result, err := p.runner.Do(p.t.Context(), req, func(context.Context) store.Verdict { return verdict })
	assert.NoError(p.t, err)
	return result
}

func executed(status int) store.Verdict {
	return store.Verdict{Outcome: store.Executed, Response: store.Response{
		Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: []byte(secretBody),
	}}
}

func doubted(cause string) store.Verdict {
	v := executed(http.StatusBadGateway)
	v.Outcome, v.Reason = store.Unknown, cause
	return v
}

func (p *port) state(id store.ID) store.State {
	record, _ := p.runner.Store().Get(p.t.Context(), id)
	return record.State
}
