package fingerprint

import (
	"encoding/base64"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func signed(header, payload, signature string) []byte {
	encode := base64.RawURLEncoding.EncodeToString
	return []byte(encode([]byte(header)) + "." + encode([]byte(payload)) + "." + encode([]byte(signature)))
}

func TestAJWTCountsByItsPayloadOnlyWithIgnoredFields(t *testing.T) {
	ignore, err := NewFields([]string{"jti", "iat"})
	require.NoError(t, err)
	of := func(body []byte, ignore *Fields) string {
		return sum(t, Request{ContentType: "application/jwt", Body: body, Ignore: ignore})
	}
	first := signed(`{"kid":"1"}`, `{"jti":"a","iat":1,"data":{"amount":"50.00"}}`, "first")
	retry := append(signed(`{"kid":"2"}`, `{"data":{"amount":"50.00"}, "iat":2, "jti":"b"}`, "second"), '\n')
	assert.Equal(t, of(first, ignore), of(retry, ignore))
	assert.NotEqual(t, of(first, ignore), of(signed(`{"kid":"1"}`, `{"jti":"a","iat":1,"data":{"amount":"51.00"}}`, "first"), ignore))

	assert.NotEqual(t, of(first, nil), of(retry, nil))
	assert.Equal(t, of(first, nil), of(first, ignore.OutsideJWT()), "format 1 hashed its bytes")
	for _, opaque := range [][]byte{[]byte("a.e30.c.d.e"), []byte("a.!.c"), signed("{}", "text", "s"), signed("{}", `{"a":1,"a":2}`, "s"), nil} {
		assert.Equal(t, of(opaque, nil), of(opaque, ignore), "%s", opaque)
	}
}

// FuzzJWT checks that idem reads the payload that a handler's library does.
func FuzzJWT(f *testing.F) {
	f.Add(signed(`{"alg":"none"}`, `{"a":1}`, ""))
	f.Add([]byte("e30.e30=.."))
	f.Fuzz(func(t *testing.T, body []byte) {
		payload, ok := JWTPayload(body)
		parser := jwt.NewParser(jwt.WithPaddingAllowed())
		if _, parts, err := parser.ParseUnverified(string(body), jwt.MapClaims{}); err == nil && ok {
			theirs, err := parser.DecodeSegment(parts[1])
			require.NoError(t, err)
			require.Equal(t, theirs, payload)
		}
		if _, err := Sum(Request{ContentType: "application/jwt", Body: body, Ignore: &Fields{paths: [][]string{{"a"}}}}); err != nil {
			require.ErrorIs(t, err, ErrLimit)
		}
	})
}
