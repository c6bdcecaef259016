package client

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// shared returns one section of the cases that the Python and TypeScript packages also run.
func shared[T any](t *testing.T, section string) (cases []T) {
	text, err := os.ReadFile("../../sdk/cases.json")
	require.NoError(t, err)
	var sections map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(text, &sections))
	require.NoError(t, json.Unmarshal(sections[section], &cases))
	require.NotEmpty(t, cases)
	return cases
}

func headerOf(fields map[string]string) http.Header {
	header := http.Header{}
	for name, value := range fields {
		header.Set(name, value)
	}
	return header
}

func TestSharedDerivedKeys(t *testing.T) {
	for _, c := range shared[struct {
		User, Cart, Key string
		Attempt         uint64
	}](t, "derived_keys") {
		assert.Equal(t, c.Key, DeriveKey(c.User, c.Cart, c.Attempt))
	}
}

func TestSharedOutcomes(t *testing.T) {
	for _, c := range shared[struct {
		Status        int
		Headers       map[string]string
		Body, Outcome string
		Retry         bool
	}](t, "outcomes") {
		resp := &http.Response{StatusCode: c.Status, Header: headerOf(c.Headers), Body: io.NopCloser(strings.NewReader(c.Body))}
		assert.Equal(t, c.Outcome, OutcomeOf(resp).String(), c)
		assert.Equal(t, c.Retry, retryable(resp), c)
	}
}

func TestSharedStandings(t *testing.T) {
	for _, c := range shared[struct {
		State, Outcome string
		Status         int
	}](t, "standings") {
		assert.Equal(t, c.Outcome, Standing{State: c.State, Status: c.Status}.Outcome().String(), c)
	}
}

// A redirect is the same if a caller may follow it, and believe the answer.
func TestSharedRedirects(t *testing.T) {
	for _, c := range shared[struct {
		Status  int
		URL, To string
		Same    bool
	}](t, "redirects") {
		next := httptest.NewRequest(http.MethodPost, c.To, nil)
		next.Response = &http.Response{StatusCode: c.Status, Request: httptest.NewRequest(http.MethodPost, c.URL, nil)}
		assert.Equal(t, c.Same, !diverted(next), c)
	}
}

func TestSharedPolicy(t *testing.T) {
	for _, c := range shared[struct {
		Status   int
		Headers  map[string]string
		Respells bool
		Outcome  string
	}](t, "policy") {
		header := headerOf(c.Headers)
		outcome, _ := protocol.Policy(nil).Judge(protocol.Answer{Status: c.Status, Header: header, Effect: header[protocol.HeaderEffect], Respells: c.Respells})
		assert.Equal(t, c.Outcome, protocol.VerdictOf(record.Verdict{Outcome: outcome}).Outcome, c)
	}
}

func TestSharedRespellings(t *testing.T) {
	for _, c := range shared[struct {
		URL, Location string
		Respells      bool
	}](t, "respellings") {
		r := httptest.NewRequest(http.MethodPost, c.URL, nil)
		assert.Equal(t, c.Respells, identity.NewScheme(identity.Required, nil).Match(r).Destination(r).RespelledBy([]string{c.Location}, nil), c)
	}
}

func TestSharedEndpoints(t *testing.T) {
	for _, c := range shared[struct {
		Method, Path, Endpoint string
		Scope                  [][2]string
	}](t, "endpoints") {
		r := httptest.NewRequest(c.Method, c.Path, nil)
		scheme, route := identity.NewScheme(identity.Required, nil), identity.Spec{Pattern: "/", Level: identity.Required}
		for _, field := range c.Scope {
			route.ScopeHeaders = append(route.ScopeHeaders, field[0])
			r.Header.Set(field[0], field[1])
		}
		r.Host = r.Header.Get("Host")
		require.Nil(t, scheme.Add(route))
		endpoint, err := scheme.Match(r).Endpoint(r)
		require.NoError(t, err, c)
		assert.Equal(t, c.Endpoint, endpoint)
	}
}

func TestSharedHeaderKeys(t *testing.T) {
	for _, c := range shared[struct {
		Values []string
		Key    string
		Code   protocol.Code
	}](t, "header_keys") {
		key, err := identity.HeaderKey(http.Header{KeyHeader: c.Values})
		if p, refused := errors.AsType[*protocol.Problem](err); refused {
			assert.Equal(t, c.Code, p.Code, c)
		}
		assert.Equal(t, c.Key, key, c)
	}
}

func TestSharedProblems(t *testing.T) {
	var codes []protocol.Code
	for _, c := range shared[struct {
		Code       protocol.Code
		Status     int
		Type       string
		RetryAfter int `json:"retry_after"`
	}](t, "problems") {
		p := protocol.NewProblem(c.Code, "")
		assert.Equal(t, c.Status, p.Status(), c)
		assert.Equal(t, c.RetryAfter, p.RetryAfter, c)
		assert.Contains(t, string(p.Response().Body), `"error":{"type":"`+c.Type+`"`)
		codes = append(codes, c.Code)
	}
	assert.Equal(t, protocol.Codes(), codes, "a caller must know every code, or it takes one for a decline")
}

func TestSharedSignatures(t *testing.T) {
	for _, c := range shared[struct {
		Secret, ID, Body, Signature string
		Timestamp                   int64
	}](t, "signatures") {
		signer, err := standardwebhooks.NewWebhook(c.Secret)
		require.NoError(t, err)
		signature, err := signer.Sign(c.ID, time.Unix(c.Timestamp, 0), []byte(c.Body))
		require.NoError(t, err)
		assert.Equal(t, c.Signature, signature)
	}
}
