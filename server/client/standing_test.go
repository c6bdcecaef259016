package client_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/client"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

// selfServed is a store whose instances charge for a payment unless its key says "broken".
type selfServed struct {
	*testing.T
	*storetest.Env
	charged sync.Map
}

func (s *selfServed) start(routes ...server.Route) string {
	shop := func(r *http.Request) (string, error) { return r.Header.Get("Shop"), nil }
	protect, err := server.Middleware(s.Start(), shop, server.Config{SelfService: true, Routes: routes})
	require.NoError(s, err)
	srv := httptest.NewServer(protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := server.AttemptFrom(r)
		s.charged.Store(attempt.Key, r.URL.Path)
		store.AddLabel(r.Context(), "till", "7")
		if attempt.Key == "broken" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, `{"id":"ch_1"}`)
	})))
	s.Cleanup(srv.Close)
	return srv.URL
}

func (s *selfServed) payment(url, key string) *http.Request {
	r, err := http.NewRequest(http.MethodPost, url+"/v1/charges/a%20b+c", strings.NewReader(`{"order":1042,"key":"`+key+`"}`))
	require.NoError(s, err)
	r.Header = http.Header{"Shop": {"acme"}, "Account": {"a1"}, client.KeyHeader: {key}, "Content-Type": {"application/json"}}
	return r
}

func (s *selfServed) pay(url, key string) client.Outcome {
	resp, err := http.DefaultClient.Do(s.payment(url, key))
	require.NoError(s, err)
	defer resp.Body.Close()
	return client.OutcomeOf(resp)
}

func (s *selfServed) ask(call func(*http.Client, *http.Request) (client.Standing, error), r *http.Request) client.Standing {
	standing, err := call(http.DefaultClient, r)
	require.NoError(s, err)
	return standing
}

func TestStatusAndCancel(t *testing.T) {
	t.Parallel()
	s := &selfServed{T: t, Env: storetest.NewEnv(t)}
	url := s.start(server.Route{Pattern: "POST /v1/charges/", KeyField: "/key", ScopeHeaders: []string{"Account"}})
	free := s.ask(client.Status, s.payment(url, "paid"))
	assert.Equal(t, "FREE unknown", fmt.Sprint(free.State, " ", free.Outcome()))

	s.pay(url, "paid")
	s.pay(url, "broken")
	assert.Equal(t, client.Standing{State: "COMPLETED", ID: free.ID, Status: 200}, s.ask(client.Cancel, s.payment(url, "paid")))
	doubt := s.ask(client.Cancel, s.payment(url, "broken"))
	assert.Equal(t, "IN_DOUBT 0 unknown", fmt.Sprint(doubt.State, " ", doubt.Status, " ", doubt.Outcome()))
	for _, header := range []string{"Shop", "Account"} {
		other := s.payment(url, "paid")
		other.Header.Set(header, "another")
		assert.Equal(t, "FREE", s.ask(client.Status, other).State)
	}

	for range 2 {
		assert.Equal(t, client.Failed, s.ask(client.Cancel, s.payment(url, "given up")).Outcome())
	}
	assert.Equal(t, client.Failed, s.pay(url, "given up"))
	_, ran := s.charged.Load("given up")
	assert.False(t, ran)

	stranger := s.payment(url, "paid")
	stranger.Header.Del("Shop")
	_, err := client.Cancel(http.DefaultClient, stranger)
	assert.ErrorContains(t, err, string(protocol.UnknownTenant))
	_, err = client.Cancel(http.DefaultClient, s.payment(s.start(server.Route{Pattern: "POST /v1/charges/", SelfService: new(false)}), "k"))
	assert.ErrorContains(t, err, "no self-service")
}

func TestOfACancelAndItsPaymentExactlyOneWins(t *testing.T) {
	t.Parallel()
	s := &selfServed{T: t, Env: storetest.NewEnv(t)}
	// The two differ in their scopings, as during a rollout.
	urls := []string{s.start(), s.start(server.Route{Pattern: "POST /v1/charges/", ScopeHeaders: []string{"Account"}})}
	for n := range 60 {
		key := fmt.Sprint("k", n)
		paid := make(chan client.Outcome)
		go func() { paid <- s.pay(urls[n%2], key) }()
		cancelled := s.ask(client.Cancel, s.payment(urls[n/2%2], key)).State == "CANCELLED"
		outcome := <-paid
		_, ran := s.charged.Load(key)
		require.NotEqual(t, cancelled, ran, key)
		require.Equal(t, cancelled, outcome == client.Failed, key)
	}
}

func TestSelfServiceIsRefusedWithAPIKeys(t *testing.T) {
	rules, err := tenant.New("api-key", tenant.Config{})
	require.NoError(t, err)
	assert.ErrorContains(t, server.Config{SelfService: true}.ValidateFor(rules.Main()), "verifies nobody")
	assert.ErrorContains(t, server.Config{Routes: []server.Route{{Pattern: "POST /pay", SelfService: new(true)}}}.ValidateFor(rules.Main()), "verifies nobody")
}

func TestAnOddLabelNeverRefusesAPayment(t *testing.T) {
	t.Parallel()
	s := &selfServed{T: t, Env: storetest.NewEnv(t)}
	url := s.start(server.Route{Pattern: "POST /v1/charges/", Labels: map[string]string{"a": "body:/a", "b": "header:B", "c": "query:c"}})
	for n, odd := range []struct{ contentType, coding, body string }{
		{"application/json", "", `{"a":`},
		{"application/json", "", `{"a":"` + strings.Repeat("x", 1<<20) + `"}`},
		{"application/json", "br", "\x00\xff"},
		{"application/x-www-form-urlencoded", "", "a=%"},
		{"multipart/form-data", "", "--"},
		{"application/jwt", "", "a.b"},
	} {
		key := fmt.Sprint("k", n)
		r, err := http.NewRequest(http.MethodPost, url+"/v1/charges/?c=%00%ff", strings.NewReader(odd.body))
		require.NoError(t, err)
		r.Header = http.Header{"Shop": {"acme"}, client.KeyHeader: {key}, "B": {"\xe9"}, "Content-Type": {odd.contentType}, "Content-Encoding": {odd.coding}}
		resp, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		resp.Body.Close()
		require.Equal(t, http.StatusOK, resp.StatusCode, key)
		found, err := s.Open().Find(t.Context(), key)
		require.NoError(t, err)
		assert.Equal(t, store.Labels{"till": "7"}, found[0].Labels)
	}
}

func TestADeadLetterHasItsLabels(t *testing.T) {
	t.Parallel()
	s := &selfServed{T: t, Env: storetest.NewEnv(t)}
	url := s.start(server.Route{Pattern: "POST /v1/charges/", Labels: map[string]string{"order": "body:/order", "charge": "response:/id", "none": "query:x"}})
	for _, key := range []string{"paid", "broken"} {
		s.pay(url, key)
		found, err := s.Open().Find(t.Context(), key)
		require.NoError(t, err)
		assert.Equal(t, store.Labels{"order": "1042", "charge": "ch_1", "till": "7"}, found[0].Labels)
	}
}
