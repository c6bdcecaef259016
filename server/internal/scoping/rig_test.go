package scoping_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
)

const (
	uuid = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	// The two credentials of one customer.
	oldKey, newKey = "Bearer acme.old", "Bearer acme.new"
)

// fleet is one store, the instances on it, and an API that says who a caller is.
type fleet struct {
	*testing.T
	*storetest.Env
	api     *httptest.Server
	apiDown atomic.Bool
	asked   atomic.Int64
	runs    atomic.Int64
	// status is what the next runs answer, if not 201.
	status atomic.Int64

	mu  sync.Mutex
	ids []store.ID
}

func newFleet(t *testing.T, options ...storetest.Option) *fleet {
	t.Parallel()
	f := &fleet{T: t, Env: storetest.NewEnv(t, options...)}
	f.api = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.asked.Add(1)
		name, _, ok := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), ".")
		switch {
		case f.apiDown.Load():
			w.WriteHeader(http.StatusInternalServerError)
		case r.URL.Path == "/v1/account" && ok:
			fmt.Fprintf(w, `{"id":"account of %s"}`, name)
		case r.URL.Path != "/v1/me":
			w.WriteHeader(http.StatusNotFound)
		case !ok:
			w.WriteHeader(http.StatusUnauthorized)
		default:
			fmt.Fprintf(w, `{"id":%q}`, name)
		}
	}))
	t.Cleanup(f.api.Close)
	return f
}

type instance struct {
	*fleet
	runner  *store.Runner
	handler http.Handler
}

// start starts an instance as `idem serve` does.
func (f *fleet) start(rule string, routes ...server.Route) *instance {
	f.Helper()
	rules := f.rules(rule)
	runner := f.Start(storetest.WithConfig(func(c *store.Config) { c.TenantRule = rules.String() }))
	return f.mount(runner, rules.Main(), routes...)
}

func (f *fleet) rules(rule string) *tenant.Rules {
	rules, err := tenant.New(rule, tenant.Config{AuthField: "/id", Upstream: tenant.Upstream{URL: f.api.URL}})
	require.NoError(f, err)
	return rules
}

func (f *fleet) mount(runner *store.Runner, tenantOf server.TenantFunc, routes ...server.Route) *instance {
	protect, err := server.Middleware(runner, tenantOf, server.Config{Routes: routes})
	require.NoError(f, err)
	return &instance{f, runner, protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := server.AttemptFrom(r)
		f.mu.Lock()
		f.ids = append(f.ids, attempt.ID)
		f.mu.Unlock()
		w.WriteHeader(max(http.StatusCreated, int(f.status.Load())))
		fmt.Fprint(w, "charge ", f.runs.Add(1))
	}))}
}

type payment struct {
	target, body string
	header       map[string]string
}

func charge(key string) payment {
	return payment{"/v1/charges", `{"amount":50,"currency":"EUR","ref":"` + key + `"}`, map[string]string{"Idempotency-Key": key, "Authorization": oldKey}}
}

func (p payment) with(name, value string) payment {
	header := map[string]string{name: value}
	for other, value := range p.header {
		if other != name {
			header[other] = value
		}
	}
	p.header = header
	return p
}

func (p payment) to(target string) payment { p.target = target; return p }
func (p payment) of(body string) payment   { p.body = body; return p }

func (i *instance) serve(p payment) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, p.target, strings.NewReader(p.body))
	r.RemoteAddr = "127.0.0.1:1"
	r.Header.Set("Content-Type", "application/json")
	for name, value := range p.header {
		if value != "" {
			r.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	i.handler.ServeHTTP(w, r)
	return w
}

// pay returns the body of the answer, or the code of a refusal.
func (i *instance) pay(p payment) string {
	w := i.serve(p)
	var problem struct{ Code string }
	if json.Unmarshal(w.Body.Bytes(), &problem) == nil {
		return problem.Code
	}
	return w.Body.String()
}

func (f *fleet) scopings() []store.Scoping {
	status, err := f.Open().Status(f.Context())
	require.NoError(f, err)
	return status.Scopings
}
