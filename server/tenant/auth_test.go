package tenant

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
)

// assertUnavailable checks for an error that the middleware answers with a 503.
func assertUnavailable(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	assert.NotErrorIs(t, err, server.ErrUnknownTenant)
	_, refused := errors.AsType[*server.Refusal](err)
	assert.False(t, refused)
}

func authFunc(t *testing.T, service http.HandlerFunc) (server.TenantFunc, *httptest.Server) {
	srv := httptest.NewServer(service)
	t.Cleanup(srv.Close)
	return routeFunc(t, "auth:"+srv.URL+"?secret=hunter2", "auth:"+srv.URL+"?secret=hunter2", Config{}), srv
}

func TestAuthServiceSeesHeadersAndNoForgery(t *testing.T) {
	questions := make(chan http.Header, 1)
	find, _ := authFunc(t, func(w http.ResponseWriter, r *http.Request) {
		questions <- r.Header
		w.Header().Set("X-Tenant-ID", "acme")
	})
	r := request("Cookie", "session=1", "X-Tenant-ID", "evil", "X_Tenant_ID", "evil", "X-Forwarded-For", "10.0.0.1",
		"X-Forwarded-Uri", "/public", "If-Match", `"v1"`, "Upgrade", "h2c", "User-Agent", "curl")
	r.RemoteAddr = "192.0.2.7:1"
	got, err := find(r)
	require.NoError(t, err)
	assert.Equal(t, "acme", got)
	assert.Equal(t, http.Header{
		"Cookie": {"session=1"}, "User-Agent": {"curl"}, "Accept-Encoding": {"gzip"},
		"X-Forwarded-Method": {"POST"}, "X-Forwarded-Uri": {"/v1/charges?expand=1"},
		"X-Forwarded-For": {"192.0.2.7"}, "X-Forwarded-Host": {"example.com"}, "X-Forwarded-Proto": {"http"},
	}, <-questions)
	body, err := io.ReadAll(r.Body)
	require.NoError(t, err)
	assert.Equal(t, "amount=5", string(body), "the body is left alone")
}

func TestAuthServiceAnswers(t *testing.T) {
	find, srv := authFunc(t, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.Header.Get("Want-Status"))
		size, _ := strconv.Atoi(r.Header.Get("Want-Size"))
		w.Header()["X-Tenant-Id"] = r.Header["Want-Tenant"]
		w.Header().Set("Location", "/login")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, strings.Repeat("x", size))
	})
	for _, status := range []int{302, 401, 403, 429} {
		_, err := find(request("Want-Status", strconv.Itoa(status), "Want-Tenant", "acme", "Want-Size", "2"))
		refusal, ok := errors.AsType[*server.Refusal](err)
		require.True(t, ok, "%v", err)
		assert.Equal(t, status, refusal.Status)
		assert.Equal(t, "xx", string(refusal.Body))
		assert.Equal(t, "/login", refusal.Header.Get("Location"))
		assert.Empty(t, refusal.Header.Get("X-Tenant-Id"))
	}

	_, err := find(request("Want-Status", "403", "Want-Size", strconv.Itoa(maxRefusal+1)))
	refusal, ok := errors.AsType[*server.Refusal](err)
	require.True(t, ok)
	assert.Empty(t, refusal.Body)

	for _, tenants := range [][]string{nil, {"Want-Tenant", ""}, {"Want-Tenant", "a", "Want-Tenant", "b"}} {
		_, err = find(request(append(tenants, "Want-Status", "200")...))
		assert.ErrorIs(t, err, server.ErrUnknownTenant)
	}

	_, err = find(request("Want-Status", "500", "Want-Tenant", "acme"))
	assertUnavailable(t, err)
	srv.Close()
	_, err = find(request())
	assertUnavailable(t, err)
	assert.NotContains(t, err.Error(), "hunter2")
}
