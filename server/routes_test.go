package server

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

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
		{route(Route{KeyQuery: "a", KeyField: "/a"}), "KeyQuery", "only one"},
		{route(Route{KeyQuery: "?requestId="}), "KeyQuery", "only the parameter's name"},
		{route(Route{KeyField: "/a", KeyFields: []string{"/b"}}), "KeyField", "not both"},
		{route(Route{KeyFields: []string{"/a", "a"}}), "KeyField", "twice"},
		{route(Route{Webhook: true, FinalStatuses: []int{409}}), "FinalStatuses", "only a 2xx"},
		{route(Route{Webhook: true, SelfService: new(true)}), "SelfService", "anyone could cancel"},
		{route(Route{KeyFields: []string{"a", "b"}, SelfService: new(true)}), "SelfService", "several fields"},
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
