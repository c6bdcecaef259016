package keyapi

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/api"
	"github.com/idem/idem/store"
)

const tokenFile = "acme-token acme\nglobex-token globex\nroot-token *\n"

var router = sync.OnceValues(func() (routers.Router, error) {
	doc, err := openapi3.NewLoader().LoadFromFile("../../server/api/openapi.yaml")
	if err != nil {
		return nil, err
	}
	return legacy.NewRouter(doc) // which validates the document
})

// object is a JSON object of any shape, since many here are wrong on purpose.
type object map[string]any

func (o object) with(changes object) object {
	merged := maps.Clone(o)
	maps.Copy(merged, changes)
	return merged
}

// caller checks all of its traffic against the OpenAPI document.
type caller struct {
	t           *testing.T
	url, bearer string
}

func serve(t *testing.T, runner *store.Runner, cfg api.Config) caller {
	var err error
	cfg.Tokens, err = api.ParseTokens(tokenFile)
	require.NoError(t, err)
	handler, err := api.New(runner, cfg)
	require.NoError(t, err)
	srv := httptest.NewServer(handler)
	t.Cleanup(srv.Close)
	return caller{t, srv.URL, "acme-token"}
}

func (c caller) as(bearer string) caller { return caller{c.t, c.url, bearer} }

type reply struct {
	HTTP int
	Raw  string

	ID, State, Code, Body, Tenant, Key string
	BodyBase64                         string `json:"body_base64"`
	Fence                              int64
	Status                             int
	OriginalStatus                     int `json:"original_status"`
	Headers                            map[string][]string

	StepID              string `json:"step_id"`
	Ticket, Fingerprint string
	Labels              map[string]string
	MaxExecution        float64 `json:"max_execution_seconds"`
	Result, Payload     json.RawMessage
	Steps               []struct{ Name, State string }
}

// send checks the response, and the request too if the server accepted it.
func (c caller) send(method, path, body string) (got reply) {
	newRequest := func() *http.Request {
		req, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
		require.NoError(c.t, err)
		req.Header.Set("Authorization", "Bearer "+c.bearer)
		req.Header.Set("Content-Type", "application/json")
		return req
	}
	resp, err := http.DefaultClient.Do(newRequest())
	require.NoError(c.t, err)
	defer resp.Body.Close()
	raw, err := io.ReadAll(resp.Body)
	require.NoError(c.t, err)
	if resp.StatusCode != http.StatusNoContent {
		require.NoError(c.t, json.Unmarshal(raw, &got))
	}
	got.HTTP, got.Raw = resp.StatusCode, string(raw)

	body = strings.TrimPrefix(body, "\ufeff")
	input := &openapi3filter.RequestValidationInput{Request: newRequest(), Options: &openapi3filter.Options{
		AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true,
	}}
	routes, err := router()
	require.NoError(c.t, err)
	input.Route, input.PathParams, err = routes.FindRoute(input.Request)
	require.NoError(c.t, err)
	if resp.StatusCode < http.StatusBadRequest {
		assert.NoError(c.t, openapi3filter.ValidateRequest(c.t.Context(), input))
	}
	assert.NoError(c.t, openapi3filter.ValidateResponse(c.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Options: input.Options,
		Status: resp.StatusCode, Header: resp.Header, Body: io.NopCloser(bytes.NewReader(raw)),
	}))
	return got
}

func (c caller) post(path string, body object) reply {
	text, err := json.Marshal(body)
	require.NoError(c.t, err)
	return c.send(http.MethodPost, path, string(text))
}

const endpoint = "POST /v1/charges"

// claim claims the key "k" without waiting, unless changes say otherwise.
func (c caller) claim(token string, changes object) reply {
	return c.post("/v1/claims", object{
		"endpoint": endpoint, "key": "k", "token": token, "payload": object{"amount": 50}, "wait_seconds": 0,
	}.with(changes))
}

func (c caller) heartbeat(id, token string) reply {
	return c.post("/v1/claims/"+id+"/heartbeat", object{"token": token})
}

func (c caller) finish(id, token string, verdict object) reply {
	return c.post("/v1/claims/"+id+"/finish", verdict.with(object{"token": token}))
}

func (c caller) get(id string) reply { return c.send(http.MethodGet, "/v1/keys/"+id, "") }

var (
	executed = object{"outcome": "executed", "status": 201, "body": "ch_1", "headers": object{"location": "/ch_1", "Set-Cookie": []string{"s=1"}}}
	noEffect = object{"outcome": "no_effect"}
	pending  = object{"outcome": "pending"}
)
