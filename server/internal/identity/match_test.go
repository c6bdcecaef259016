package identity

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/idem/idem/server/internal/spelling"
)

// TestMain gives the property tests one seed, which a flag can still change.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func required(pattern string) Spec { return Spec{Pattern: pattern, Level: Required} }

func schemeOf(t require.TestingT, level Level, specs ...Spec) *Scheme {
	scheme := NewScheme(level, nil)
	for _, spec := range specs {
		require.Nil(t, scheme.Add(spec))
	}
	return scheme
}

func matchTarget(t require.TestingT, scheme *Scheme, host, target string) Match {
	u, err := url.ParseRequestURI(target)
	require.NoError(t, err)
	return scheme.Match(&http.Request{Method: http.MethodPost, Host: host, URL: u})
}

func TestOneRequestUnderSeveralSchemes(t *testing.T) {
	from := func(name string) func(*http.Request) (string, error) {
		return func(r *http.Request) (string, error) { return r.Header.Get(name), nil }
	}
	r := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/V1/Charges"}, Header: http.Header{
		"Idempotency-Key": {"k"}, "User": {"ann"}, "Org": {"acme"}, "Account": {"a1"},
	}}
	body := func() ([]byte, error) { return []byte(`{"id":7}`), nil }
	for want, scheme := range map[Identity]*Scheme{
		{"ann", "POST /V1/Charges", "k"}: NewScheme(Required, from("User")),
		{"acme", "POST /v1/charges Account=a1", "7"}: schemeOf(t, Off, Spec{
			Pattern: "/v1/charges", Level: Required, KeyFields: []string{"/id"}, ScopeHeaders: []string{"account"}, Tenant: from("Org"),
		}),
	} {
		m := scheme.Match(r)
		key, err := m.Key(r, body)
		require.NoError(t, err)
		got, err := m.Identify(r, key)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestRouteChoice(t *testing.T) {
	scheme := schemeOf(t, Required,
		required("/v1/"), required("post /v1/charges"), required("POST /v1/charges/{id}/capture"), required("/v1/Orders/{$}"),
		Spec{Pattern: "/v1/search", Level: Off}, Spec{Pattern: "/v1/tips", Level: Optional}, Spec{Pattern: "/v1/trial", Level: Observe},
		required("/v2/{resource}"), required("/v2/admin/{rest...}"), required("/v3/files/{name}"),
		Spec{Pattern: "/public/", Level: Off}, required("Hooks.example/in"), Spec{Pattern: "/ping.php", Level: Off},
	)
	for _, c := range []struct {
		target, route string
		level         Level
	}{
		{"/other", "", Required},
		{"/v1/other", "/v1/", Required},
		{"/v1/charges", "post /v1/charges", Required},
		{"/v1/CHARGES/", "post /v1/charges", Required},
		{"/v1/charges/ch_1/Capture", "POST /v1/charges/{id}/capture", Required},
		{"/v1/orders", "/v1/Orders/{$}", Required},
		{"/v2/admin/", "/v2/admin/{rest...}", Required},
		{"/v2/admin", "/v2/{resource}", Required},
		{"/v3/files/a%2Fb", "/v3/files/{name}", Required},
		{"/in", "Hooks.example/in", Required},
		// Only its exact spelling gets a request less protection.
		{"/v1/search", "/v1/search", Off}, {"/v1/SEARCH", "/v1/", Required},
		{"/v1/tips", "/v1/tips", Optional}, {"/v1/Tips", "/v1/tips", Required},
		{"/v1/trial", "/v1/trial", Observe}, {"/v1/trial;x", "/v1/", Required},
		{"/ping.php", "/ping.php", Off}, {"/v1/search.json", "/v1/", Required},
		{"/public/a/b", "/public/", Off}, {"/public/a%2Fb;c", "/public/", Off},
		{"/public/..%2Fpay", "", Required}, {"/pay/../public/a", "", Required},
	} {
		m := matchTarget(t, scheme, "HOOKS.example.:8443", c.target)
		assert.Equal(t, c.route, m.Rule.Pattern, c.target)
		assert.Equal(t, c.level, m.Level, c.target)
		assert.False(t, m.ambiguous, c.target)
	}
}

// Record ids are hashed from these strings. If this test fails, fix the code.
func TestEndpointIsStoredFormat(t *testing.T) {
	scheme := schemeOf(t, Required, Spec{Pattern: "/connect/{id}/pay", Level: Required, ScopeHeaders: []string{"stripe-account", "Absent", "host"}})
	r := &http.Request{Host: "API.example:8443", Header: http.Header{"Stripe-Account": {"acct 1=é"}}}
	for target, want := range map[string]string{
		"/":                        "POST /",
		"/v1/charges?expand=card":  "POST /v1/charges",
		"//v1/./x/../%63harges/":   "POST /v1/charges",
		"/v1/Cus_AbC/a%2fb;c=d":    "POST /v1/Cus_AbC/a%2Fb%3Bc=d",
		"/v1/p:cancel/%c3%a9 @+$&": "POST /v1/p:cancel/%C3%A9%20@+$&",
		"/Connect/AbC/PAY":         "POST /connect/AbC/pay Host=api.example Stripe-Account=acct+1%3D%C3%A9",
	} {
		assert.Equal(t, want, matchTarget(t, scheme, r.Host, target).endpoint(r))
	}
}

func TestRandomSpellingsReachTheRoute(t *testing.T) {
	scheme := schemeOf(t, Off,
		Spec{Pattern: "POST /v1/charges/{id}/capture", Level: Required}, Spec{Pattern: "/v1/", Level: Off},
	)
	rapid.Check(t, func(t *rapid.T) {
		var path string
		for _, segment := range []string{"v1", "charges", "7", "capture"} {
			path += rapid.SampledFrom([]string{"/", "//", "/./", "/x/../", "/%2e/"}).Draw(t, "slash")
			for _, b := range []byte(segment) {
				path += rapid.SampledFrom([]string{string(b), strings.ToUpper(string(b)), fmt.Sprintf("%%%x", b)}).Draw(t, "letter")
			}
			if segment != "7" {
				path += rapid.SampledFrom([]string{"", "", ";v=1"}).Draw(t, "parameter")
			}
		}
		m := matchTarget(t, scheme, "", path+rapid.SampledFrom([]string{"", "/"}).Draw(t, "end"))
		require.Equal(t, Required, m.Level)
		require.Equal(t, "/v1/charges/7/capture", spelling.Join(m.segments))
	})
}

// FuzzRoutes checks that whatever a ServeMux serves or redirects as a charge is protected.
func FuzzRoutes(f *testing.F) {
	for _, path := range []string{
		"/v1/charges", "//host/v1/charges", "/v1/x/%2e%2E/charges", "/V1/charge%C5%BF", "/v1;a/charges/;b", "/v1%252fcharges", "/v1/charges%20",
		"/tree/..%2fv1/charges", "/v1/charges.json", "/pay/%2e%2e/x", "/pay/%2e/x",
	} {
		f.Add(path)
	}
	mux, scheme := http.NewServeMux(), schemeOf(f, Off)
	for _, pattern := range []string{"POST /v1/charges", "POST /pay/{id}/x", "POST /tree/"} {
		mux.Handle(pattern, http.NotFoundHandler())
		require.Nil(f, scheme.Add(required(pattern)))
	}
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		m := scheme.match(http.MethodPost, "", u.EscapedPath())
		if _, served := mux.Handler(&http.Request{Method: http.MethodPost, URL: u}); served != "" && u.EscapedPath() == cleaned(u.EscapedPath()) {
			require.Equal(t, Required, m.Level)
		}
		require.NotContains(t, spelling.Join(m.segments), " ", "a space would blur the path into the scope headers")
	})
}

// cleaned is the path that ServeMux would redirect to.
func cleaned(path string) string { return (&url.URL{Path: "/"}).JoinPath(path).EscapedPath() }
