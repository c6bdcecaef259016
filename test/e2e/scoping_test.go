package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/test/proc"
)

const (
	randomKey = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	rotated   = "Authorization: Bearer sk_test_rotated"
)

func TestAPaymentSurvivesARotationAndAChangeOfRule(t *testing.T) {
	t.Parallel()
	b, where := newBank(t), []string{"--data-dir", t.TempDir()}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/me" {
			fmt.Fprint(w, `{"id":"acme"}`)
		} else {
			b.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(api.Close)
	type scoping struct{ Name, Rule string }
	scopings := func() []scoping {
		return decode[struct{ Scopings []scoping }](t, idem(t, append([]string{"status", "-o", "json"}, where...)...)).Scopings
	}

	server := proc.Serve(t, b.flags(where...)...)
	require.Equal(t, charge(randomKey, false), pay(server.Gateway, randomKey))
	requireProblem(t, "CREDENTIAL_CHANGED", pay(server.Gateway, randomKey, rotated))
	require.Equal(t, http.StatusInternalServerError, pay(server.Gateway, "broken").status)
	server.Stop(t)

	server = proc.Serve(t, append([]string{"--upstream", api.URL, "--tenant", "auth:/v1/me", "--auth-field", "/id"}, where...)...)
	require.Equal(t, charge(randomKey, true), pay(server.Gateway, randomKey))
	require.Equal(t, charge("later", false), pay(server.Gateway, "later"))
	require.Equal(t, charge("later", true), pay(server.Gateway, "later", rotated))
	stored := scopings()
	require.Len(t, stored, 2)
	require.Equal(t, "api-key:Authorization", stored[0].Rule)
	status := idem(t, append([]string{"status"}, where...)...)
	require.Contains(t, status, stored[0].Name)
	require.Contains(t, status, "auth /id at /v1/me")

	drop := append([]string{"settings", "drop-scoping", stored[0].Name}, where...)
	refused := proc.Run(t, drop...)
	require.Equal(t, 1, refused.Code)
	letter := lookUp(t, "broken", where...).ID
	require.Contains(t, refused.Stderr, letter)
	idem(t, append([]string{"keys", "resolve", letter, "--no-effect", "--force", "--reason", "the bank has no charge"}, where...)...)
	require.Contains(t, idem(t, drop...), "Dropped")
	require.Equal(t, stored[1:], scopings())
	require.Equal(t, charge("later", true), pay(server.Gateway, "later"))
	require.Equal(t, 1, b.count(randomKey))
	server.Stop(t)
	require.NotContains(t, server.Log(), "sk_test")
}
