package format

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const (
	issuer   = "https://login.example"
	audience = "payments"
	keysPath = "/keys"
)

// signingKey protects nothing else. Ed25519 signs the same way each time, so the fixtures'
// requests do not differ between engines.
var signingKey = ed25519.NewKeyFromSeed([]byte("format fixtures: not a real key."))

var encode = base64.RawURLEncoding.EncodeToString

// signedToken returns a JWT that is valid until the year 2200. org is JSON.
func signedToken(org string) string {
	text := encode([]byte(`{"alg":"EdDSA","kid":"1","typ":"JWT"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss":%q,"aud":%q,"exp":7258118400,"org":%s}`, issuer, audience, org))
	return text + "." + encode(ed25519.Sign(signingKey, []byte(text)))
}

// identityService returns the URL of a key server that is also an auth service.
func identityService(t *testing.T) string {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == keysPath {
			public, _ := signingKey.Public().(ed25519.PublicKey)
			fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","alg":"EdDSA","kid":"1","x":%q}]}`, encode(public))
		} else if name, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer session-of-"); ok {
			w.Header().Set("X-Tenant-ID", name)
		}
	}))
	t.Cleanup(service.Close)
	return service.URL
}
