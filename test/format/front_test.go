package format

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/api"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqltx"
)

const (
	viaKeyAPI = "key API"
	viaJWT    = "jwt:org"
	// viaAuth lacks its URL, which is no part of a tenant.
	viaAuth = "auth:"
)

// front has a handler for each value of request.Via. Their routes shape ids and
// fingerprints, so they are as fixed as the fixtures.
type front map[string]http.Handler

func newFront(t *testing.T, runner *store.Runner, work http.HandlerFunc) front {
	tokens, err := api.ParseTokens(apiToken + " acme")
	require.NoError(t, err)
	keyAPI, err := api.New(runner, api.Config{Tokens: tokens})
	require.NoError(t, err)
	f := front{viaKeyAPI: keyAPI}

	service := identityService(t)
	for via, main := range map[string]string{
		"api-key": "api-key", "header:X-Shop": "header:X-Shop", "single": "single", viaJWT: viaJWT, viaAuth: viaAuth + service,
	} {
		rules, err := tenant.New(main, tenant.Config{JWKSURL: service + keysPath, JWTIssuer: issuer, JWTAudience: audience})
		require.NoError(t, err)
		by := func(rule string) server.TenantFunc {
			find, err := rules.Func(rule)
			require.NoError(t, err)
			return find
		}
		protect, err := server.Middleware(runner, rules.Main(), server.Config{Routes: []server.Route{
			{Pattern: "POST /v1/partners/{id}/payouts", Tenant: by("header:X-Partner"), ScopeHeaders: []string{"X-Account", "Host"}},
			{Pattern: "POST /v1/events", KeyField: "/id", IgnoreFields: []string{"sent_at", "/items/*/nonce"}},
			{Pattern: "POST /v1/cards", DiscardBodies: true},
			{Pattern: "POST /v1/pings", NoFingerprint: true},
			{Pattern: "POST /v1/by-jwt", Tenant: by(viaJWT)},
			{Pattern: "POST /v1/by-auth", Tenant: by(viaAuth + service)},
			{Pattern: "POST /v1/by-named-auth", Tenant: by(viaAuth + service + "/partners#partners")},
			{Pattern: "POST " + reruns, Reconciler: server.Rerun, RerunWindow: time.Hour},
			{Pattern: "POST " + bookings, Reconciler: sqltx.Name},
		}})
		require.NoError(t, err)
		f[via] = protect(work)
	}
	return f
}

func (f front) serve(r request) *httptest.ResponseRecorder {
	req := httptest.NewRequest(http.MethodPost, r.Target, strings.NewReader(r.Text+string(r.Bytes)))
	req.Host, req.RemoteAddr = "pay.example:8443", "127.0.0.1:50000"
	for name, value := range r.Header {
		req.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	f[r.Via].ServeHTTP(w, req)
	return w
}

func (f front) send(t *testing.T, r request) answer {
	t.Helper()
	w := f.serve(r)
	refused := w.Header().Get("Content-Type") == "application/problem+json"
	if !refused && r.Via != viaKeyAPI {
		return answer{Status: w.Code, Location: w.Header().Get("Location"), Body: w.Body.String()}
	}
	var a answer
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &a))
	if refused {
		return answer{Code: a.Code}
	}
	require.Equal(t, http.StatusOK, w.Code, "the claim was granted again")
	return a
}
