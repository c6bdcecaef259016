package tenant

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/idem/idem/server"
)

// request comes from loopback, with the given header names and values.
func request(header ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/v1/charges?expand=1", strings.NewReader("amount=5"))
	r.RemoteAddr = "127.0.0.1:4000"
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

func routeFunc(t require.TestingT, main, route string, cfg Config) server.TenantFunc {
	rules, err := New(main, cfg)
	require.NoError(t, err)
	find, err := rules.Func(route)
	require.NoError(t, err)
	return find
}

// These strings are hashed into stored ids. Changing one would run old keys again.
func TestStoredTenantsNeverChange(t *testing.T) {
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Tenant-ID", "acme") }))
	defer auth.Close()
	issuer := newIssuer(t)
	bearer := []string{"Authorization", "Bearer " + issuer.sign(t, nil)}
	for _, c := range []struct {
		main, route string
		header      []string
		want        string
	}{
		{"single", "single", nil, "@single"},
		{"api-key", "single", nil, "@single"},
		{"api-key", "api-key", []string{"Authorization", "Bearer sk_test_123"}, "@api-key:Authorization=e946128bae6b6a917ec55b1187a653e8"},
		{"single", "api-key", []string{"Authorization", "bEARER   sk_test_123"}, "@api-key:Authorization=e946128bae6b6a917ec55b1187a653e8"},
		{"single", "api-key:x-api-key", []string{"X-Api-Key", "sk_test_123"}, "@api-key:X-Api-Key=3625057003b3f74471c62379134c8354"},
		{"header:X-Shop", "HEADER:x-shop", []string{"X-Shop", "acme"}, "acme"},
		{"header:X-Shop", "header:X-Shop", []string{"X-Shop", "@single"}, "@header:X-Shop=@single"},
		{"jwt:org", "header:X-Shop", []string{"X-Shop", "acme"}, "@header:X-Shop=acme"},
		{"jwt:org", "jwt:org", bearer, "acme"},
		{"jwt:sub", "jwt:org", bearer, "@jwt:org=acme"},
		{"auth:" + auth.URL, "auth:" + auth.URL, nil, "acme"},
		{"single", "auth:" + auth.URL, nil, "@auth=acme"},
		{"auth:" + auth.URL, "auth:" + auth.URL + "/b#partners", nil, "@auth#partners=acme"},
	} {
		got, err := routeFunc(t, c.main, c.route, issuer.config())(request(c.header...))
		require.NoError(t, err, c.route)
		assert.Equal(t, c.want, got)
	}
}

func TestCanonicalRules(t *testing.T) {
	for text, want := range map[string]string{
		" Single\r\n": "single", "api-key": "api-key:Authorization", "API-KEY:authorization": "api-key:Authorization",
		"header: x-tenant-id": "header:X-Tenant-Id", "jwt:https://example.com/Org": "jwt:https://example.com/Org",
		"auth:http://auth.eu/check": "auth", "auth:https://auth.us/check?a=b#partners": "auth#partners",
	} {
		rule, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, rule.String())
	}
}

func TestBadRules(t *testing.T) {
	for _, text := range []string{
		"", "apikey", "single:x", "api-key:", "header", "header:a b", "header:host", "jwt", "jwt:a=b",
		"auth", "auth:auth.eu/check", "auth:ftp://auth.eu", "auth:http://auth.eu#a=b", "auth:http://me:hunter2@auth.eu",
	} {
		_, err := Parse(text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := New("jwt:sub", Config{JWKSURL: "https://id.test/keys", JWTIssuer: "https://id.test"})
	assert.ErrorContains(t, err, "Config.JWTAudience")

	rules, err := New("auth:http://a.test", Config{})
	require.NoError(t, err)
	_, err = rules.Func("auth:http://b.test")
	assert.ErrorContains(t, err, "give one a name")
}

func TestNoRuleProducesAnothersTenant(t *testing.T) {
	headers := rapid.SampledFrom([]string{"A", "B", "Ab"})
	names := rapid.StringMatching(`(@single|@header:(A|B|Ab)=|@|=){0,2}b?`)
	rapid.Check(t, func(t *rapid.T) {
		main := "header:" + headers.Draw(t, "main")
		madeBy := map[string]string{"@single": "single"}
		for range 20 {
			header, name := headers.Draw(t, "header"), names.Draw(t, "name")+"x"
			got, err := routeFunc(t, main, "header:"+header, Config{})(request(header, name))
			require.NoError(t, err)
			if other, ok := madeBy[got]; ok {
				require.Equal(t, other, header+" "+name)
			}
			madeBy[got] = header + " " + name
		}
	})
}

func TestAPIKey(t *testing.T) {
	find := routeFunc(t, "api-key", "api-key", Config{})
	seen := map[string]bool{}
	for _, value := range []string{"Bearer sk_a", "Bearer SK_A", "Basic c2tfYTo=", "sk_a", "SK_A", "Sk a", "sk a", "Bearer SG.abc.def"} {
		got, err := find(request("Authorization", value))
		require.NoError(t, err, value)
		assert.False(t, seen[got], "%q shares a tenant", value)
		seen[got] = true
	}

	token := newIssuer(t).sign(t, nil)
	for _, value := range []string{"", "Bearer", "bearer  ", token, "Bearer " + token, "JWT " + token, "AWS4-HMAC-SHA256 Signature=5d"} {
		_, err := find(request("Authorization", value))
		require.Error(t, err, value)
		assert.NotContains(t, err.Error(), token)
	}
	_, err := find(request("Authorization", "Bearer sk_a", "Authorization", "Bearer sk_b"))
	assert.ErrorContains(t, err, "repeated")
}

func TestHeaderIsBelievedOnlyFromTrustedProxies(t *testing.T) {
	private := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	for _, c := range []struct {
		trusted []netip.Prefix
		remote  string
		ok      bool
	}{
		{nil, "127.0.0.1:1", true}, {nil, "[::1]:1", true}, {nil, "10.1.2.3:1", false}, {nil, "@", false},
		{private, "10.1.2.3:1", true}, {private, "[::ffff:10.1.2.3]:1", true}, {private, "127.0.0.1:1", false},
	} {
		r := request("X-Shop", "acme", "X-Forwarded-For", "127.0.0.1")
		r.RemoteAddr = c.remote
		_, err := routeFunc(t, "single", "header:X-Shop", Config{TrustedProxies: c.trusted})(r)
		assert.Equal(t, c.ok, err == nil, "%v: %v", c, err)
	}
}

func TestBadNames(t *testing.T) {
	find := routeFunc(t, "header:X-Shop", "header:X-Shop", Config{})
	for _, name := range []string{"", " ", "a\tb", "\xff", strings.Repeat("a", maxName+1)} {
		_, err := find(request("X-Shop", name))
		assert.Error(t, err, "%q", name)
	}
	_, err := find(request("X-Shop", "acme", "X-Shop", "evil"))
	assert.ErrorContains(t, err, "repeated")
}
