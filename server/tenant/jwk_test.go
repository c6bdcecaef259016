package tenant

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store/storetest"
)

func TestKeySetsAsIssuersPublishThem(t *testing.T) {
	t.Parallel()
	encode := base64.RawURLEncoding.EncodeToString
	var published []string
	publish := func(members string) ed25519.PrivateKey {
		public, private, err := ed25519.GenerateKey(nil)
		require.NoError(t, err)
		published = append(published, fmt.Sprintf(`{"kty":"OKP","crv":"Ed25519","x":%q,%s}`, encode(public), members))
		return private
	}
	badChain, oddChain := publish(`"kid":"a","x5c":["bm90IGEgY2VydGlmaWNhdGU="]`), publish(`"kid":"b","x5c":"text","x5t":7`)
	first, second := publish(`"kid":"twice"`), publish(`"kid":"twice"`)
	encrypts, otherAlgorithm := publish(`"kid":"twice","use":"enc"`), publish(`"kid":"twice","alg":"ES256"`)
	third, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	published = append(published, fmt.Sprintf(`{"kty":"RSA","kid":"twice","e":"AQAB","n":%q}`, encode(third.N.Bytes())), `{"kid":7}`)
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[%s]}`, strings.Join(published, ","))
	}))
	defer keys.Close()

	protect, err := server.Middleware(storetest.New(t), routeFunc(t, "jwt:org", "jwt:org", (&issuer{url: keys.URL}).config()), server.Config{})
	require.NoError(t, err)
	handler := protect(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }))
	bearer := func(key any, header map[string]any) string {
		token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims(nil))
		if key == any(third) {
			token = jwt.NewWithClaims(jwt.SigningMethodRS256, claims(nil))
		}
		maps.Copy(token.Header, header)
		signed, err := token.SignedString(key)
		require.NoError(t, err)
		return "Bearer " + signed
	}
	kid := func(id any) map[string]any { return map[string]any{"kid": id} }
	const accepted, invalid = "", `Bearer error="invalid_token"`
	for name, test := range map[string]struct{ authorization, challenge string }{
		"an x5c that is no certificate": {bearer(badChain, kid("a")), accepted},
		"an x5c that is no list":        {bearer(oddChain, kid("b")), accepted},
		"the first with its kid":        {bearer(first, kid("twice")), accepted},
		"the second with its kid":       {bearer(second, kid("twice")), accepted},
		"another type with that kid":    {bearer(third, kid("twice")), accepted},
		"no kid":                        {bearer(second, nil), accepted},
		"another key's kid":             {bearer(first, kid("a")), invalid},
		"a kid that is no string":       {bearer(first, kid([]string{"twice"})), invalid},
		"a key for encryption":          {bearer(encrypts, kid("twice")), invalid},
		"a key for another algorithm":   {bearer(otherAlgorithm, kid("twice")), invalid},
		"crit":                          {bearer(first, map[string]any{"kid": "twice", "crit": []string{"x"}, "x": 1}), invalid},
		"no token":                      {"", "Bearer"},
	} {
		r, w := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", "key")
		if test.authorization != "" {
			r.Header.Set("Authorization", test.authorization)
		}
		handler.ServeHTTP(w, r)
		want := http.StatusUnauthorized
		if test.challenge == accepted {
			want = http.StatusCreated
		}
		assert.Equal(t, want, w.Code, "%s: %s", name, w.Body)
		assert.Equal(t, test.challenge, w.Header().Get("WWW-Authenticate"), name)
	}
}
