package client_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
)

// follow pays through an http.Client that follows redirects.
func follow(t *testing.T, transport http.RoundTripper, url string) (client.Outcome, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader("amount=5"))
	require.NoError(t, err)
	req.Header.Set(client.KeyHeader, "k")
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return client.Unknown, err
	}
	defer resp.Body.Close()
	return client.OutcomeOf(resp), nil
}

func TestWhatARedirectLeadsTo(t *testing.T) {
	to := func(status int, location string) step { return answer(status, "", "Location", location) }
	ok, declined := answer(200, ""), answer(402, "")
	for name, c := range map[string]struct {
		steps []step
		want  client.Outcome
	}{
		"a login page":            {[]step{to(302, "/login"), ok}, client.Unknown},
		"a receipt":               {[]step{to(303, "/receipts/1"), ok}, client.Unknown},
		"a receipt that is gone":  {[]step{to(303, "/receipts/1"), answer(410, "")}, client.Unknown},
		"a GET of the same path":  {[]step{to(301, "https://api.test/v1/charges"), ok}, client.Unknown},
		"a POST to a login page":  {[]step{to(307, "/login"), answer(200, "", "Idempotent-Replayed", "true")}, client.Unknown},
		"a POST that is refused":  {[]step{to(307, "/receipts/1"), answer(400, "")}, client.Unknown},
		"another query":           {[]step{to(307, "/v1/charges?done=1"), ok}, client.Unknown},
		"a login page, respelled": {[]step{to(302, "/login"), to(308, "/login/"), ok}, client.Unknown},
		"a page that fails":       {[]step{to(307, "http://other.test/pay"), answer(503, "")}, client.Unknown},
		"another host":            {[]step{to(307, "http://www.api.test/v1/charges"), ok}, client.Succeeded},
		"two spellings":           {[]step{to(308, "https://api.test/v1/charges"), to(307, "/v1/charges/"), declined}, client.Failed},
		"a respelling's retry":    {[]step{to(308, "/v1/charges/"), lost, answer(503, ""), ok}, client.Succeeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &script{steps: c.steps}
			got, err := follow(t, &client.Transport{Base: s}, "http://api.test/v1/charges")
			require.NoError(t, err, name)
			assert.Equal(t, c.want, got, name)
			assert.Len(t, s.seen, len(c.steps), name)
			if c.want != client.Unknown {
				assert.Equal(t, "k amount=5", s.seen[len(s.seen)-1], name)
			}
		})
	}
}

func TestReorderedQueryIsTheSamePayment(t *testing.T) {
	s := &script{steps: []step{answer(308, "", "Location", "/v1/charges/?b=2&a=x+y"), answer(201, "")}}
	got, err := follow(t, &client.Transport{Base: s}, "http://api.test/v1/charges?a=x%20y&b=2")
	require.NoError(t, err)
	assert.Equal(t, client.Succeeded, got)
}

func TestDivertedRequestIsSentOnce(t *testing.T) {
	s := &script{steps: []step{answer(307, "", "Location", "http://other.test/pay"), lost}}
	_, err := follow(t, &client.Transport{Base: s}, "http://api.test/v1/charges")
	assert.ErrorIs(t, err, client.ErrOutcomeUnknown)
	assert.Len(t, s.seen, 2)
}

func TestLoginPageIsNoPayment(t *testing.T) {
	var shown atomic.Int32
	mux := http.NewServeMux()
	mux.Handle("POST /v1/charges", http.RedirectHandler("/login", http.StatusFound))
	mux.HandleFunc("GET /login", func(w http.ResponseWriter, _ *http.Request) {
		shown.Add(1)
		_, _ = io.WriteString(w, "Sign in")
	})
	api := httptest.NewServer(mux)
	defer api.Close()
	for _, transport := range []http.RoundTripper{&client.Transport{}, http.DefaultTransport} {
		got, err := follow(t, transport, api.URL+"/v1/charges")
		require.NoError(t, err)
		assert.Equal(t, client.Unknown, got)
	}
	assert.EqualValues(t, 2, shown.Load())
}
