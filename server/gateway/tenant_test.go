package gateway_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store/storetest"
)

func TestRefreshedTokenReplaysAndAnotherTenantsDoesNot(t *testing.T) {
	t.Parallel()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyServer := newUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","use":"sig","e":"AQAB","n":%q}]}`, base64.RawURLEncoding.EncodeToString(key.N.Bytes()))
	})
	as := func(org string) []string {
		token, err := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
			"iss": "id", "aud": "api", "org": org, "jti": rand.Text(), "exp": time.Now().Add(time.Hour).Unix(),
		}).SignedString(key)
		require.NoError(t, err)
		return []string{"Authorization", "Bearer " + token}
	}
	runner, up := storetest.New(t), newUpstream(t, charge)
	start := func() front {
		rules, err := tenant.New("jwt:org", tenant.Config{JWKSURL: keyServer.URL, JWTIssuer: "id", JWTAudience: "api"})
		require.NoError(t, err)
		guests, err := rules.Func("header:X-Guest")
		require.NoError(t, err)
		routes := []server.Route{{Pattern: "POST guest.test" + charges, Tenant: guests}}
		return frontWith(t, runner, rules.Main(), gateway.Config{Upstream: up.URL, Server: server.Config{Routes: routes}})
	}

	f := start()
	first := f.pay("k", as("acme")...)
	assertReplay(t, first, f.pay("k", as("acme")...))
	assert.NotEqual(t, first.body, f.pay("k", as("globex")...).body)
	assert.Equal(t, "UNKNOWN_TENANT", f.pay("k").code())

	// This route has the same endpoint, and a rule by which anyone can say "acme".
	guest := f.request(http.MethodPost, charges, `{"amount":50}`, server.HeaderKey, "k", "X-Guest", "acme")
	guest.Host = "guest.test"
	got := f.do(guest)
	assert.Equal(t, http.StatusCreated, got.status)
	assert.NotEqual(t, first.body, got.body)

	keyServer.Close()
	assert.Equal(t, "TENANT_UNAVAILABLE", start().pay("k", as("acme")...).code())
	assert.EqualValues(t, 3, up.runs.Load())
}

func TestRevokedCredentialGetsNoReplay(t *testing.T) {
	t.Parallel()
	var revoked atomic.Bool
	auth := newUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
		if revoked.Load() {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "revoked", http.StatusUnauthorized)
			return
		}
		w.Header().Set("X-Tenant-ID", "acme")
	})
	rules, err := tenant.New("auth:"+auth.URL, tenant.Config{})
	require.NoError(t, err)
	f := frontWith(t, storetest.New(t), rules.Main(), gateway.Config{Upstream: newUpstream(t, charge).URL})
	assertReplay(t, f.pay("k"), f.pay("k", "Authorization", "Bearer rotated"))
	f.do(f.request(http.MethodGet, "/", ""))
	assert.EqualValues(t, 2, auth.runs.Load(), "an unprotected request meets no rule")

	revoked.Store(true)
	got := f.pay("k")
	assert.Equal(t, http.StatusUnauthorized, got.status)
	assert.Equal(t, "revoked\n", got.body)
	assert.Equal(t, "Bearer", got.header.Get("WWW-Authenticate"))
}
