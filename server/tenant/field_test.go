package tenant

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
)

func whoAmI(t *testing.T, field string, wait time.Duration, api http.HandlerFunc) server.TenantFunc {
	upstream := httptest.NewServer(api)
	t.Cleanup(upstream.Close)
	rules, err := New("auth:/v1/me", Config{AuthField: field, Upstream: Upstream{URL: upstream.URL + "/base/", Wait: wait}})
	require.NoError(t, err)
	return rules.Main()
}

func payment() *http.Request {
	r := httptest.NewRequest(http.MethodPost, "http://shop.test/v1/charges", nil)
	r.Header = http.Header{"Authorization": {"Bearer k"}, "Idempotency-Key": {"a"}, "X-Http-Method-Override": {"DELETE"}, "Accept": {"text/xml"}}
	return r
}

func TestTheTenantIsAFieldOfTheAnswer(t *testing.T) {
	t.Parallel()
	const rejected, failed = "rejected", "failed"
	for answer, want := range map[string]string{
		`{"account":{"id":"acct_1"},"id":"user"}`:        "acct_1",
		"\ufeff" + `{"account":{"id":9007199254740993}}`: "9007199254740993",
		`{"account":null}`:                               rejected,
		`{"account":{"id":""}}`:                          rejected,
		`{"account":{"id":true}}`:                        rejected,
		`{"account":{"id":"a","id":"b"}}`:                rejected,
		`<html>Please log in, 4242-4242</html>`:          failed,
		`{"account":{"id":"acct_1"}`:                     failed,
	} {
		got, err := whoAmI(t, "/account/id", 0, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Tenant-ID", "not this")
			fmt.Fprint(w, answer)
		})(payment())
		switch want {
		case rejected:
			assert.ErrorIs(t, err, server.ErrUnknownTenant, answer)
		case failed:
			require.ErrorContains(t, err, "is not JSON", answer)
			assert.NotErrorIs(t, err, server.ErrUnknownTenant, answer)
			assert.NotContains(t, err.Error(), "4242")
		default:
			require.NoError(t, err, answer)
			assert.Equal(t, want, got)
		}
	}
}

func TestTheUpstreamGetsAPlainQuestion(t *testing.T) {
	t.Parallel()
	_, err := whoAmI(t, "/id", 0, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "GET shop.test/base/v1/me", r.Method+" "+r.Host+r.URL.Path)
		assert.Equal(t, "Bearer k", r.Header.Get("Authorization"))
		assert.Equal(t, "application/json", r.Header.Get("Accept"))
		assert.NotContains(t, r.Header, "Idempotency-Key")
		assert.NotContains(t, r.Header, "X-Http-Method-Override")
		fmt.Fprint(w, `{"id":1}`)
	})(payment())
	require.NoError(t, err)
}

func TestAQuestionWaitsOutARestartAndIsNeverCached(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	tenantOf := whoAmI(t, "/id", time.Minute, func(w http.ResponseWriter, _ *http.Request) {
		switch calls.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		case 3:
			fmt.Fprint(w, `{"id":"acme"}`)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	got, err := tenantOf(payment())
	require.NoError(t, err)
	assert.Equal(t, "acme", got)
	_, err = tenantOf(payment())
	assert.ErrorIs(t, err, server.ErrUnknownTenant, "the credential was revoked")
	assert.EqualValues(t, 4, calls.Load())
}

func TestTwoCredentialsNeverShareAnAnswer(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}), make(chan struct{})
	tenantOf := whoAmI(t, "/id", 0, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Account") == "" {
			close(arrived)
			<-release
		}
		fmt.Fprintf(w, `{"id":"acme%s"}`, r.Header.Get("X-Account"))
	})
	first := make(chan string)
	go func() { name, _ := tenantOf(payment()); first <- name }()
	<-arrived
	other := payment()
	other.Header.Set("X-Account", "-sub")
	name, err := tenantOf(other)
	close(release)
	require.NoError(t, err)
	assert.Equal(t, []string{"acme", "acme-sub"}, []string{<-first, name})
}

func TestAPathNeedsAnUpstream(t *testing.T) {
	_, err := New("auth:/v1/me", Config{})
	require.ErrorContains(t, err, "needs an upstream")
	_, err = Parse("auth://elsewhere.test/me")
	require.Error(t, err)
}
