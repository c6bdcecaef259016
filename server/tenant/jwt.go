package tenant

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/idem/idem/server/internal/tenancy"
)

// clockLeeway allows for the issuer's clock in "exp" and "nbf".
const clockLeeway = 5 * time.Second

// algorithms has no HMAC: with it, anyone could sign with a published key.
var algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}

// verifiedClaim names the tenant by a claim of the bearer token.
func verifiedClaim(claim string, from tenancy.Source, keys *keySet) source {
	parser := jwt.NewParser(
		jwt.WithValidMethods(algorithms), jwt.WithIssuer(from.Issuer), jwt.WithAudience(from.Audience),
		jwt.WithExpirationRequired(), jwt.WithLeeway(clockLeeway), jwt.WithJSONNumber())
	return challenging(func(r *http.Request) (string, error) {
		value, err := oneHeader(r.Header, "Authorization")
		if err != nil {
			return "", err
		}
		scheme, token := splitScheme(value)
		if scheme != "bearer" || !isJWT(token) {
			return "", unknown("the Authorization header must hold Bearer and a JWT")
		}

		claims := jwt.MapClaims{}
		var parsed *jwt.Token
		err = jwt.ErrTokenUnverifiable
		if cached := keys.cached(); cached != nil {
			parsed, err = parser.ParseWithClaims(token, claims, cached.candidates)
		}
		if errors.Is(err, jwt.ErrTokenUnverifiable) || errors.Is(err, jwt.ErrTokenSignatureInvalid) {
			// The issuer may have a new key, perhaps under an old id.
			fresh, fetchErr := keys.refresh(r.Context())
			if fetchErr != nil {
				return "", fmt.Errorf("fetching the JWT signing keys: %w", fetchErr)
			}
			parsed, err = parser.ParseWithClaims(token, claims, fresh.candidates)
		}
		if err != nil {
			return "", unknown("the bearer token is refused: %v", tokenFault(err))
		}
		// RFC 7515 has a reader refuse a token that lists an extension it does not know.
		if _, critical := parsed.Header["crit"]; critical {
			return "", unknown(`the bearer token is refused: its header has "crit", and no extension is supported`)
		}

		switch name := claims[claim].(type) {
		case string:
			return name, nil
		case json.Number:
			return name.String(), nil
		default:
			return "", unknown("the bearer token has no %q claim that is a string or a number", claim)
		}
	})
}

// challenging adds to each refusal the challenge of RFC 6750, on which an OAuth client gets a new token.
func challenging(find source) source {
	return func(r *http.Request) (string, error) {
		name, err := find(r)
		if !errors.Is(err, tenancy.ErrRejected) {
			return name, err
		}
		if scheme, _ := splitScheme(r.Header.Get("Authorization")); scheme != "bearer" {
			return "", &tenancy.Challenge{Err: err, Header: "Bearer"}
		}
		return "", &tenancy.Challenge{Err: err, Header: `Bearer error="invalid_token"`}
	}
}

// tokenFault keeps the kind of err and drops its text, which may quote the token.
func tokenFault(err error) error {
	for _, kind := range []error{
		jwt.ErrTokenExpired, jwt.ErrTokenNotValidYet, jwt.ErrTokenInvalidIssuer, jwt.ErrTokenInvalidAudience,
		jwt.ErrTokenRequiredClaimMissing, jwt.ErrTokenSignatureInvalid, jwt.ErrTokenUnverifiable,
	} {
		if errors.Is(err, kind) {
			return kind
		}
	}
	return jwt.ErrTokenMalformed
}
