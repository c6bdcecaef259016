package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
)

const jsonType, formType = "application/json", "application/x-www-form-urlencoded"

// cookbook is a gateway with the routes of docs/recipes.md. They are read from the page
// itself, so that what it shows is what works.
type cookbook struct {
	gateway  string
	upstream *http.ServeMux
}

func TestRoutesOfTheRecipes(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/recipes.md")
	require.NoError(t, err)
	routes := []byte("routes:\n")
	for _, block := range regexp.MustCompile("```yaml\nroutes:\n([^`]*)```").FindAllSubmatch(page, -1) {
		routes = append(routes, block[1]...)
	}
	config := filepath.Join(t.TempDir(), "idem.yaml")
	require.NoError(t, os.WriteFile(config, routes, 0o600))
	c := &cookbook{upstream: http.NewServeMux()}
	upstream := httptest.NewServer(c.upstream)
	t.Cleanup(upstream.Close)
	c.gateway = serveIdem(t, t.TempDir(), "--config", config, "--upstream", upstream.URL, "--tenant", "api-key").Gateway

	for _, s := range senders {
		t.Run(s.path, func(t *testing.T) { c.testSender(t, s) })
	}
	t.Run("key sources", c.testKeySources)
	t.Run("HTML form", c.testHTMLForm)
	t.Run("GraphQL", c.testGraphQL)
}

// request takes headers as names and values.
func (c *cookbook) request(t *testing.T, target, contentType, body string, header ...string) *http.Request {
	req, err := http.NewRequest(http.MethodPost, c.gateway+target, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Content-Type", contentType)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

// counted serves a path with an effect that answers with its number.
func (c *cookbook) counted(pattern string) {
	var runs atomic.Int64
	c.upstream.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "run ", runs.Add(1)) })
}

const alice = "Bearer sk_test_alice"

func (c *cookbook) testKeySources(t *testing.T) {
	for _, pattern := range []string{"/v2/checkout/", "/v2/payments", "/v1/projects/", "/payments/v4/"} {
		c.counted(pattern)
	}
	const payouts = "/v1/projects/p/payouts/7:approve"
	for _, s := range []struct{ target, contentType, body, keyHeader, want string }{
		{"/v2/checkout/orders/7/capture", jsonType, ``, "PayPal-Request-Id", "run 1"},
		{"/v2/checkout/orders/7/capture", jsonType, ``, "PayPal-Request-Id", "run 1"},
		{"/v2/payments", jsonType, `{"idempotency_key":"s","amount":5}`, "", "run 1"},
		{"/v2/payments", jsonType, `{"amount":5,"idempotency_key":"s"}`, "", "run 1"},
		{"/v2/payments", jsonType, `{"amount":6,"idempotency_key":"s"}`, "", "PAYLOAD_MISMATCH"},
		{"/v2/payments", jsonType, `{"amount":6}`, "", "Send the field /idempotency_key"},
		{payouts + "?requestId=a&alt=json", jsonType, `{}`, "", "run 1"},
		{payouts + "?alt=json&requestId=a", jsonType, `{}`, "", "run 1"},
		{"/v1/projects/p/payouts/7:cancel?requestId=a", jsonType, `{}`, "", "run 2"},
		{"/v1/projects/p/payouts?requestId=b", jsonType, `{}`, "", "run 3"},
		{payouts, jsonType, `{}`, "", "Send the query parameter requestId"},
		// The payloads are {"jti":1,"amount":5}, {"jti":2,"amount":5} and {"jti":2,"amount":6}.
		{"/payments/v4/pix/payments", "application/jwt", "e30.eyJqdGkiOjEsImFtb3VudCI6NX0.YQ", "X-Idempotency-Key", "run 1"},
		{"/payments/v4/pix/payments", "application/jwt", "e30.eyJqdGkiOjIsImFtb3VudCI6NX0.Yg", "X-Idempotency-Key", "run 1"},
		{"/payments/v4/pix/payments", "application/jwt", "e30.eyJqdGkiOjIsImFtb3VudCI6Nn0.Yw", "X-Idempotency-Key", "PAYLOAD_MISMATCH"},
	} {
		req := c.request(t, s.target, s.contentType, s.body, "Authorization", alice)
		if s.keyHeader != "" {
			req.Header.Set(s.keyHeader, "k")
		}
		assert.Contains(t, send(direct, req).body, s.want, "%v", s)
	}
}

func (c *cookbook) testHTMLForm(t *testing.T) {
	c.upstream.HandleFunc("GET /whoami", func(w http.ResponseWriter, r *http.Request) {
		session, err := r.Cookie("session")
		if err != nil {
			http.Redirect(w, r, "/login", http.StatusFound)
			return
		}
		w.Header().Set("X-Tenant-ID", session.Value)
	})
	var orders atomic.Int64
	c.upstream.HandleFunc("POST /checkout", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("address") == "" {
			w.Header().Set("Idempotency-Effect", "none")
			fmt.Fprint(w, "<form>An address is needed.")
			return
		}
		http.Redirect(w, r, fmt.Sprint("/orders/", orders.Add(1)), http.StatusSeeOther)
	})
	submit := func(cookie, contentType, body string) (page string) {
		resp, err := direct.RoundTrip(c.request(t, "/checkout", contentType, body, "Cookie", cookie))
		require.NoError(t, err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return resp.Header.Get("Location") + string(text)
	}
	assert.Equal(t, "<form>An address is needed.", submit("session=ann", formType, "checkout_key=k1&csrf_token=a&address="))
	assert.Equal(t, "/orders/1", submit("session=ann", formType, "checkout_key=k1&csrf_token=a&address=K%F6ln"))
	assert.Equal(t, "/orders/1", submit("theme=dark; session=ann", formType, "checkout_key=k1&csrf_token=b&address=K%F6ln"))
	assert.Contains(t, submit("session=ann", formType, "checkout_key=k1&csrf_token=b&address=Bonn"), "PAYLOAD_MISMATCH")
	assert.Equal(t, "/orders/2", submit("session=bob", formType, "checkout_key=k1&csrf_token=c&address=K%F6ln"))
	assert.Contains(t, submit("theme=dark", formType, "checkout_key=k1&address=K%F6ln"), "/login")
	for _, boundary := range []string{"first", "second"} {
		const part = "--%[1]s\r\nContent-Disposition: form-data; name=%[2]q\r\n\r\n%[3]s\r\n"
		body := fmt.Sprintf(part, boundary, "checkout_key", "k2") + fmt.Sprintf(part, boundary, "address", "Bonn") + "--" + boundary + "--\r\n"
		assert.Equal(t, "/orders/3", submit("session=ann", "multipart/form-data; boundary="+boundary, body))
	}
}

func (c *cookbook) testGraphQL(t *testing.T) {
	// The rows of the recipe's table, by the request's header Result.
	results := map[string]struct{ effect, body string }{
		"paid":      {"", `{"data":{"pay":{"id":"ch_1"}}}`},
		"declined":  {"", `{"data":{"pay":{"userErrors":[{"code":"CARD_DECLINED"}]}}}`},
		"throttled": {"none", `{"errors":[{"message":"Throttled"}]}`},
		"broken":    {"unknown", `{"data":{"pay":null},"errors":[{"message":"Internal error","path":["pay"]}]}`},
	}
	c.upstream.HandleFunc("POST /graphql", func(w http.ResponseWriter, r *http.Request) {
		result := results[r.Header.Get("Result")]
		if result.effect != "" {
			w.Header().Set("Idempotency-Effect", result.effect)
		}
		fmt.Fprint(w, result.body)
	})
	mutate := func(key, result, trace string) (client.Outcome, string) {
		resp, err := direct.RoundTrip(c.request(t, "/graphql", jsonType, `{"query":"mutation{pay{id}}","extensions":{"trace":"`+trace+`"}}`,
			"Authorization", alice, client.KeyHeader, key, "Result", result))
		require.NoError(t, err)
		defer resp.Body.Close()
		outcome := client.OutcomeOf(resp)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return outcome, string(body)
	}
	for first, retry := range map[string]string{"paid": "ch_1", "declined": "CARD_DECLINED", "throttled": "ch_1", "broken": "OUTCOME_UNKNOWN"} {
		outcome, body := mutate(first, first, "1")
		assert.Equal(t, results[first].body, body)
		assert.Equal(t, results[first].effect != "", outcome == client.Unknown, first)
		_, body = mutate(first, "paid", "2")
		assert.Contains(t, body, retry, first)
	}
	query := send(direct, c.request(t, "/graphql", jsonType, `{"query":"{me{id}}"}`, "Result", "paid"))
	assert.Equal(t, answer{status: http.StatusOK, body: results["paid"].body}, query, "a query needs no key")
}
