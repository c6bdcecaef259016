package tenant

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
)

// hashLen is how many bytes of a credential's digest name its tenant.
const hashLen = 16

// lasting says of each known scheme whether its credential is the same on a
// retry. The others sign each request, or carry a token that is refreshed.
var lasting = map[string]bool{
	"basic": true, "bearer": true, "token": true, "apikey": true, "api-key": true,
	"aws4-hmac-sha256": false, "digest": false, "dpop": false, "hawk": false,
	"negotiate": false, "ntlm": false, "oauth": false, "signature": false,
}

// apiKey names the tenant by a hash of the credential in a header.
func apiKey(header string) source {
	return func(r *http.Request) (string, error) {
		value, err := oneHeader(r.Header, header)
		if err != nil {
			return "", err
		}
		scheme, secret := splitScheme(value)
		stable, known := lasting[scheme]
		switch {
		case known && secret == "":
			return "", unknown("the %s header has a scheme and no credential", header)
		case known && !stable, isJWT(secret), isJWT(value):
			return "", unknown("the %s header holds a JWT or a signature, which may differ on a retry: "+
				"send a long-lived API key, or have the server use the tenant rule jwt or auth", header)
		case known:
			// Anything else is hashed as sent, since it may be case-sensitive.
			value = scheme + " " + secret
		}
		sum := sha256.Sum256([]byte("idem api-key\x00" + value))
		return hex.EncodeToString(sum[:hashLen]), nil
	}
}

// splitScheme splits a credential into its scheme, in lower case, and the rest.
func splitScheme(value string) (scheme, rest string) {
	scheme, rest, _ = strings.Cut(value, " ")
	return strings.ToLower(scheme), strings.TrimSpace(rest)
}

// isJWT recognises signed and encrypted tokens by their JOSE header, since API
// keys have dots too.
func isJWT(token string) bool {
	if dots := strings.Count(token, "."); dots != 2 && dots != 4 {
		return false
	}
	first, _, _ := strings.Cut(token, ".")
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(first, "="))
	var header struct {
		Alg string `json:"alg"`
	}
	return err == nil && json.Unmarshal(raw, &header) == nil && header.Alg != ""
}
