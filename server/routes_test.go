package server

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/idem/idem/server/internal/spelling"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

func tableOf(t require.TestingT, config Config) *routeTable {
	_, table, err := compile(config)
	require.NoError(t, err)
	return table
}

func matchTarget(t require.TestingT, table *routeTable, host, target string) match {
	u, err := url.ParseRequestURI(target)
	require.NoError(t, err)
	return table.match(http.MethodPost, host, u.EscapedPath())
}

var chargeSpellings = []string{
	"//host/v1/charges", "/%5Chost/v1/charges",
	"/v1/charges/", "//v1//charges", "/v1/./charges", "/v1/x/../charges", "/../v1/charges", "/v1/%63harges", "/v1/x/%2e%2E/charges",
	"/V1/Charges", "/v1/charge%C5%BF", "/v1/charges;jsessionid=1", "/v1;a/charges/;b", "/v1/x/..;/charges", "/v1%2Fcharges", "/v1%5ccharges",
	"/v1/%2563harges", "/v1%252fcharges", "/v1/charges%20", "/v1/charges%00x", "/v1/charges%3Fx", "/public/../v1/charges", "/public/..%2fv1/charges",
	"/v1//../charges", "/v1/charges.json",
}

func TestNoSpellingGetsPastItsRoute(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{DefaultMode: Off, Routes: []Route{
		{Pattern: "POST /v1/charges", Mode: Required}, {Pattern: "/v1/refunds/", Mode: Required}, {Pattern: "/public/", Mode: Off},
	}}, charge)
	first := s.post("k")
	for _, path := range chargeSpellings {
		t.Run(path, func(t *testing.T) {
			s.post("", withTarget("POST "+path)).requireProblem(t, 400, protocol.MissingKey)
			s.post("k", withTarget("pOsT "+path)).requireReplayOf(t, first)
		})
	}
	s.post("k", withTarget("POST /v1/refunds/%2e%2e/charges")).requireProblem(t, 400, protocol.AmbiguousPath)
	s.requireRuns(1)
}

func TestRedirectToAnotherSpellingIsNotStored(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/charges/{$}", charge)
	mux.Handle("POST /old", http.RedirectHandler("/v1/charges/", http.StatusTemporaryRedirect))
	s := serve(t, storetest.New(t), Config{}, mux.ServeHTTP)
	redirect := s.post("k")
	require.Equal(t, http.StatusTemporaryRedirect, redirect.status)
	followed := s.post("k", withTarget("POST "+redirect.header.Get("Location")))
	assert.Equal(t, http.StatusCreated, followed.status)
	s.post("k").requireReplayOf(t, followed)

	moved := s.post("k", withTarget("POST /old"))
	s.post("k", withTarget("POST /old")).requireReplayOf(t, moved)
}

func TestRouteChoice(t *testing.T) {
	table := tableOf(t, Config{Routes: []Route{
		{Pattern: "/v1/"}, {Pattern: "post /v1/charges"}, {Pattern: "POST /v1/charges/{id}/capture"}, {Pattern: "/v1/Orders/{$}"},
		{Pattern: "/v1/search", Mode: Off}, {Pattern: "/v1/tips", Mode: Optional}, {Pattern: "/v1/trial", Mode: Observe},
		{Pattern: "/v2/{resource}"}, {Pattern: "/v2/admin/{rest...}"}, {Pattern: "/v3/files/{name}"},
		{Pattern: "/public/", Mode: Off}, {Pattern: "Hooks.example/in"}, {Pattern: "/ping.php", Mode: Off},
	}})
	for _, c := range []struct {
		target, route string
		level         level
	}{
		{"/other", "", levelRequired},
		{"/v1/other", "/v1/", levelRequired},
		{"/v1/charges", "post /v1/charges", levelRequired},
		{"/v1/CHARGES/", "post /v1/charges", levelRequired},
		{"/v1/charges/ch_1/Capture", "POST /v1/charges/{id}/capture", levelRequired},
		{"/v1/orders", "/v1/Orders/{$}", levelRequired},
		{"/v2/admin/", "/v2/admin/{rest...}", levelRequired},
		{"/v2/admin", "/v2/{resource}", levelRequired},
		{"/v3/files/a%2Fb", "/v3/files/{name}", levelRequired},
		{"/in", "Hooks.example/in", levelRequired},
		// Only its exact spelling gets a request less protection.
		{"/v1/search", "/v1/search", levelOff}, {"/v1/SEARCH", "/v1/", levelRequired},
		{"/v1/tips", "/v1/tips", levelOptional}, {"/v1/Tips", "/v1/tips", levelRequired},
		{"/v1/trial", "/v1/trial", levelObserve}, {"/v1/trial;x", "/v1/", levelRequired},
		{"/ping.php", "/ping.php", levelOff}, {"/v1/search.json", "/v1/", levelRequired},
		{"/public/a/b", "/public/", levelOff}, {"/public/a%2Fb;c", "/public/", levelOff},
		{"/public/..%2Fpay", "", levelRequired}, {"/pay/../public/a", "", levelRequired},
	} {
		m := matchTarget(t, table, "HOOKS.example.:8443", c.target)
		assert.Equal(t, c.route, m.route.Pattern, c.target)
		assert.Equal(t, c.level, m.level, c.target)
		assert.False(t, m.ambiguous, c.target)
	}
}

// Record ids are hashed from these strings. If this test fails, fix the code.
func TestEndpointIsStoredFormat(t *testing.T) {
	table := tableOf(t, Config{Routes: []Route{{Pattern: "/connect/{id}/pay", ScopeHeaders: []string{"stripe-account", "Absent", "host"}}}})
	r := &http.Request{Host: "API.example:8443", Header: http.Header{"Stripe-Account": {"acct 1=é"}}}
	for target, want := range map[string]string{
		"/":                        "POST /",
		"/v1/charges?expand=card":  "POST /v1/charges",
		"//v1/./x/../%63harges/":   "POST /v1/charges",
		"/v1/Cus_AbC/a%2fb;c=d":    "POST /v1/Cus_AbC/a%2Fb%3Bc=d",
		"/v1/p:cancel/%c3%a9 @+$&": "POST /v1/p:cancel/%C3%A9%20@+$&",
		"/Connect/AbC/PAY":         "POST /connect/AbC/pay Host=api.example Stripe-Account=acct+1%3D%C3%A9",
	} {
		assert.Equal(t, want, matchTarget(t, table, r.Host, target).endpoint(http.MethodPost, r))
	}
}

func TestRandomSpellingsReachTheRoute(t *testing.T) {
	table := tableOf(t, Config{DefaultMode: Off, Routes: []Route{
		{Pattern: "POST /v1/charges/{id}/capture", Mode: Required}, {Pattern: "/v1/", Mode: Off},
	}})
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
		m := matchTarget(t, table, "", path+rapid.SampledFrom([]string{"", "/"}).Draw(t, "end"))
		require.Equal(t, levelRequired, m.level)
		require.Equal(t, "/v1/charges/7/capture", spelling.Join(m.segments))
	})
}

// FuzzRoutes checks that whatever a ServeMux serves or redirects as a charge is protected.
func FuzzRoutes(f *testing.F) {
	for _, path := range chargeSpellings {
		f.Add(path)
	}
	f.Add("/pay/%2e%2e/x")
	f.Add("/pay/%2e/x")
	mux, config := http.NewServeMux(), Config{DefaultMode: Off}
	for _, pattern := range []string{"POST /v1/charges", "POST /pay/{id}/x", "POST /tree/"} {
		mux.Handle(pattern, http.NotFoundHandler())
		config.Routes = append(config.Routes, Route{Pattern: pattern, Mode: Required})
	}
	table := tableOf(f, config)
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		m := table.match(http.MethodPost, "", u.EscapedPath())
		if _, served := mux.Handler(&http.Request{Method: http.MethodPost, URL: u}); served != "" && u.EscapedPath() == cleaned(u.EscapedPath()) {
			require.Equal(t, levelRequired, m.level)
		}
		require.NotContains(t, spelling.Join(m.segments), " ", "a space would blur the path into the scope headers")
	})
}

// cleaned is the path that ServeMux would redirect to.
func cleaned(path string) string { return (&url.URL{Path: "/"}).JoinPath(path).EscapedPath() }

func TestConfigMistakes(t *testing.T) {
	assert.NoError(t, Config{}.Validate())
	route := func(r Route) Config {
		if r.Pattern == "" {
			r.Pattern = "/b"
		}
		return Config{Routes: []Route{{Pattern: "POST /a/{id}"}, r}}
	}
	for _, c := range []struct {
		config      Config
		field, text string
	}{
		{Config{DefaultMode: "on"}, "DefaultMode", "use required"},
		{Config{Wait: new(-time.Second)}, "Wait", "negative"},
		{Config{MaxBody: -1}, "MaxBody", "1 GiB"},
		{Config{MaxBuffered: DefaultMaxBody}, "MaxBuffered", "5 times"},
		{Config{Reconciler: "sqltx"}, "Reconciler", "only a route"},
		{Config{Reconciler: Rerun}, "Reconciler", "only a route"},
		{Config{CORSOrigins: []string{"https://a.example/"}}, "CORSOrigins", "final slash"},
		{Config{CORSOrigins: []string{"https://*a.example"}}, "CORSOrigins", "not an origin"},
		{Config{Breaker: Breaker{Cooldown: -1}}, "Breaker.Cooldown", "negative"},
		{Config{DefaultMode: Off, Routes: []Route{{Pattern: "/a", Mode: Off}, {Pattern: "/b"}}}, "Mode", "protect nothing"},
		{route(Route{Pattern: "POST charges"}), "Pattern", "missing /"},
		{route(Route{Pattern: "POST /{x}/b"}), "Pattern", `"POST /a/{id}"`},
		{route(Route{Pattern: "POST /A/{id}/{$}"}), "Pattern", "letter case"},
		{route(Route{Pattern: "GET /b"}), "Pattern", "pass untouched"},
		// ServeMux takes these, and they would match nothing that was meant.
		{route(Route{Pattern: "/b/:id"}), "Pattern", "{id}"},
		{route(Route{Pattern: "/b/*"}), "Pattern", "{id}"},
		{route(Route{Pattern: "a.example:8080/b"}), "Pattern", "port"},
		{route(Route{Pattern: "v1/charges"}), "Pattern", "slash"},
		{route(Route{Pattern: "/b/../c"}), "Pattern", "clean"},
		{route(Route{Mode: "strict"}), "Mode", "use required"},
		{route(Route{KeyHeader: "A", KeyField: "/a"}), "KeyField", "not both"},
		{route(Route{KeyField: "/~"}), "KeyField", "JSON Pointer"},
		{route(Route{KeyHeader: "a b"}), "KeyHeader", "header's name"},
		{route(Route{KeyHeader: "idempotency-id"}), "KeyHeader", "set by idem"},
		{route(Route{ScopeHeaders: []string{"authorization"}}), "ScopeHeaders", "credential"},
		{route(Route{IgnoreFields: []string{""}}), "IgnoreFields", "JSON Pointer"},
		{route(Route{FreeStatuses: []int{42}}), "FreeStatuses", "200 to 599"},
		{route(Route{FreeStatuses: []int{409}, FinalStatuses: []int{409}}), "FinalStatuses", "two lists"},
		{route(Route{MaxExecution: -1}), "MaxExecution", "negative"},
		{route(Route{Reconciler: Rerun}), "RerunWindow", "needs a window"},
	} {
		var mistake *ConfigError
		if assert.ErrorAs(t, c.config.Validate(), &mistake, c.text) {
			assert.Equal(t, len(c.config.Routes)-1, mistake.Route)
			assert.Equal(t, c.field, mistake.Field)
			assert.ErrorContains(t, mistake, c.text)
		}
	}
}
