package tenant

import (
	"encoding/json"
	"errors"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

// signingKey is one of the issuer's public keys. id and algorithm may be empty.
type signingKey struct {
	id, algorithm string
	public        jwt.VerificationKey
}

// parseSigningKey reads only the members that verifying needs, so a fault in another, such as
// the certificates in "x5c", does not cost the key.
func parseSigningKey(raw json.RawMessage) (signingKey, bool) {
	var k struct{ Kty, Use, Kid, Alg, Crv, X, Y, N, E string }
	if json.Unmarshal(raw, &k) != nil || jwkset.USE(k.Use) == jwkset.UseEnc {
		return signingKey{}, false
	}
	key, err := jwkset.NewJWKFromMarshal(jwkset.JWKMarshal{KTY: jwkset.KTY(k.Kty), CRV: jwkset.CRV(k.Crv), X: k.X, Y: k.Y, N: k.N, E: k.E},
		jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
	return signingKey{k.Kid, k.Alg, key.Key()}, err == nil
}

type signingKeys []signingKey

// candidates returns every key that may have signed a token. An issuer can give several keys
// one id, such as one of each type, or the old and the new during a rotation.
func (keys signingKeys) candidates(token *jwt.Token) (any, error) {
	id, named := token.Header["kid"]
	var set jwt.VerificationKeySet
	for _, key := range keys {
		if (!named || id == key.id) && (key.algorithm == "" || key.algorithm == token.Method.Alg()) {
			set.Keys = append(set.Keys, key.public)
		}
	}
	if len(set.Keys) == 0 {
		return nil, errors.New("no published key has the token's id and algorithm")
	}
	return set, nil
}
