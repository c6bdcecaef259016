package tenant

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
)

// issuer signs tokens and publishes its one current key.
type issuer struct {
	url string

	mu      sync.Mutex
	kid     string
	key     ed25519.PrivateKey
	down    bool
	fetches int
}

func newIssuer(t *testing.T) *issuer {
	i := &issuer{}
	i.rotate(t, "k1")
	srv := httptest.NewServer(i)
	t.Cleanup(srv.Close)
	i.url = srv.URL
	return i
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.fetches++
	if i.down {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	fmt.Fprint(w, "\ufeff") // as in a static file that was saved on Windows
	fmt.Fprintf(w, `{"keys":[{"kty":"future","kid":"f"},{"kty":"oct","kid":"shared","k":"c2VjcmV0"},{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}]}`,
		i.kid, base64.RawURLEncoding.EncodeToString(i.key.Public().(ed25519.PublicKey)))
}

func (i *issuer) rotate(t *testing.T, kid string) {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	i.mu.Lock()
	defer i.mu.Unlock()
	i.kid, i.key = kid, key
}

func (i *issuer) setDown(down bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.down = down
}

func (i *issuer) config() Config {
	return Config{JWKSURL: i.url, JWTIssuer: "https://id.test", JWTAudience: "payments", Logger: slog.New(slog.DiscardHandler)}
}

// claims are valid ones with the given changes, in which nil removes a claim.
func claims(changes jwt.MapClaims) jwt.MapClaims {
	all := jwt.MapClaims{"iss": "https://id.test", "aud": "payments", "org": "acme", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return all
}

func (i *issuer) sign(t *testing.T, changes jwt.MapClaims) string {
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims(changes))
	token.Header["kid"] = i.kid
	signed, err := token.SignedString(i.key)
	require.NoError(t, err)
	return signed
}

func withToken(find server.TenantFunc, token string) (string, error) {
	return find(request("Authorization", "Bearer "+token))
}

func TestJWTIsVerified(t *testing.T) {
	t.Parallel()
	id := newIssuer(t)
	find := routeFunc(t, "jwt:org", "jwt:org", id.config())

	got, err := withToken(find, id.sign(t, jwt.MapClaims{"org": int64(9007199254740993), "aud": []string{"other", "payments"}}))
	require.NoError(t, err)
	assert.Equal(t, "9007199254740993", got)

	unsigned, err := jwt.NewWithClaims(jwt.SigningMethodNone, claims(nil)).SignedString(jwt.UnsafeAllowNoneSignatureType)
	require.NoError(t, err)
	symmetric := jwt.NewWithClaims(jwt.SigningMethodHS256, claims(nil))
	symmetric.Header["kid"] = "shared"
	hmac, err := symmetric.SignedString([]byte("secret"))
	require.NoError(t, err)
	for token, why := range map[string]string{
		id.sign(t, jwt.MapClaims{"exp": time.Now().Add(-time.Minute).Unix()}): "expired",
		id.sign(t, jwt.MapClaims{"nbf": time.Now().Add(time.Hour).Unix()}):    "not valid yet",
		id.sign(t, jwt.MapClaims{"exp": nil}):                                 "missing required claim",
		id.sign(t, jwt.MapClaims{"iss": "https://other.test"}):                "issuer",
		id.sign(t, jwt.MapClaims{"aud": "other"}):                             "audience",
		id.sign(t, jwt.MapClaims{"org": nil}):                                 `no "org" claim`,
		id.sign(t, jwt.MapClaims{"org": []string{"acme"}}):                    `no "org" claim`,
		id.sign(t, jwt.MapClaims{"org": ""}):                                  "1 to 255 bytes",
		newIssuer(t).sign(t, nil):                                             "signature",
		unsigned:                                                              "signature",
		hmac:                                                                  "signature",
		"sk_live_1":                                                           "a JWT",
	} {
		_, err := withToken(find, token)
		assert.ErrorContains(t, err, why)
	}
}

func TestJWKSRotation(t *testing.T) {
	t.Parallel()
	id := newIssuer(t)
	find := routeFunc(t, "jwt:org", "jwt:org", id.config())
	old := id.sign(t, nil)
	for _, kid := range []string{"k2", "k2"} {
		_, err := withToken(find, id.sign(t, nil))
		require.NoError(t, err)
		id.rotate(t, kid)
		got, err := withToken(find, id.sign(t, nil))
		require.NoError(t, err, "a new key works on its first use, also under an old id")
		assert.Equal(t, "acme", got)
	}
	_, err := withToken(find, old)
	assert.ErrorContains(t, err, "refused")
}

func TestForgedTokensShareFetches(t *testing.T) {
	t.Parallel()
	id := newIssuer(t)
	find := routeFunc(t, "jwt:org", "jwt:org", id.config())
	forged := newIssuer(t).sign(t, nil)
	start := time.Now()
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			_, err := withToken(find, forged)
			assert.Error(t, err)
		})
	}
	wg.Wait()
	id.mu.Lock()
	defer id.mu.Unlock()
	assert.LessOrEqual(t, id.fetches, 1+int(time.Since(start)/fetchGap))
}

func TestKeyServerOutageFailsClosed(t *testing.T) {
	t.Parallel()
	id := newIssuer(t)
	id.setDown(true)
	rules, err := New("jwt:org", id.config())
	require.NoError(t, err, "an outage doesn't stop a start")
	token := id.sign(t, nil)
	try := func() error {
		_, err := withToken(rules.Main(), token)
		return err
	}
	age := func(by time.Duration) {
		rules.keys.latest.Store(&fetchedKeys{signingKeys: rules.keys.latest.Load().signingKeys, at: time.Now().Add(-by)})
	}
	assertUnavailable(t, try())

	id.setDown(false)
	require.NoError(t, try())
	id.setDown(true)
	age(2 * keysFresh)
	require.NoError(t, try(), "recent keys bridge a short outage")
	age(keysMaxAge + time.Second)
	assertUnavailable(t, try())

	id.setDown(false)
	require.NoError(t, try())
	id.rotate(t, "k2")
	age(2 * keysFresh)
	assert.Eventually(t, func() bool { return try() != nil }, 30*time.Second, 20*time.Millisecond, "a withdrawn key stops working")
}

func TestSuccessorsKeepKeysUntilTheyHaveNewOnes(t *testing.T) {
	t.Parallel()
	id := newIssuer(t)
	token := id.sign(t, nil)
	var rules *Rules
	next := func() {
		made, err := New("jwt:org", id.config())
		require.NoError(t, err)
		if rules != nil {
			made.Succeed(rules)
		}
		rules = made
	}
	try := func() error {
		_, err := withToken(rules.Main(), token)
		return err
	}
	next()
	require.NoError(t, try())
	id.setDown(true)
	next()
	require.NoError(t, try())

	id.setDown(false)
	id.rotate(t, "k2")
	next()
	assert.Eventually(t, func() bool { return try() != nil }, keysFresh/2, 20*time.Millisecond, "a withdrawn key stops working")
}

func TestKeyServerURLStaysOutOfErrors(t *testing.T) {
	srv := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer srv.Close()
	_, err := (&keySet{url: srv.URL + "?key=hunter2", client: srv.Client()}).fetch()
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "hunter2")
}
