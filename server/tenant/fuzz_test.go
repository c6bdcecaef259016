package tenant

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/internal/tenancy"
)

// FuzzSigningKey checks that no published key, however broken, verifies a token that another key signed.
func FuzzSigningKey(f *testing.F) {
	f.Add(`{"kty":"OKP","crv":"Ed25519","x":"11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}`)
	f.Add(`{"kty":"EC","crv":"P-256","x":"f83OJ3D2xF1Bg8vub9tLe1gHMzV76e8Tus9uPHvRVEU","y":"x_FEzRu9m36HLN_tue659LNpXW6pCyStikYjKIWI5a0"}`)
	f.Add(`{"kty":"RSA","e":"AQAB","n":"` + strings.Repeat("_", 172) + `"}`)
	f.Add(`{"kty":"oct","k":"c2VjcmV0","alg":"EdDSA"}`)
	encode := base64.RawURLEncoding.EncodeToString
	parser := jwt.NewParser(jwt.WithValidMethods(algorithms))
	f.Fuzz(func(t *testing.T, published string) {
		key, ok := parseSigningKey(json.RawMessage(published))
		if !ok {
			return
		}
		for algorithm, size := range map[string]int{"EdDSA": 64, "ES256": 64, "ES512": 132, "RS256": 129, "PS256": 129} {
			token := encode([]byte(`{"alg":"`+algorithm+`"}`)) + ".e30." + encode(bytes.Repeat([]byte{1}, size))
			_, err := parser.Parse(token, signingKeys{key}.candidates)
			require.Error(t, err)
		}
	})
}

// FuzzAnswerField checks that the tenant in an auth service's answer is the one that encoding/json finds.
func FuzzAnswerField(f *testing.F) {
	for _, seed := range []string{`{"id":"acct_\u00e9"}`, "\ufeff" + `{"a":[{"id":1}],"id":12345678901234567890}`, `{"id":"a","id":"b"}`, `{"id":true}`} {
		f.Add(seed)
	}
	field, err := newAnswerField("/id")
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, answer string) {
		name, err := field.read(io.NopCloser(strings.NewReader(answer)))
		text := strings.TrimPrefix(answer, "\ufeff")
		if !jsontext.Value(text).IsValid() {
			return // Parsers disagree about such JSON, as with a repeated member.
		}
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		var members map[string]any
		_ = decoder.Decode(&members) // What is not an object has no members.
		switch want := members["id"].(type) {
		case string, json.Number:
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(want), name)
		default:
			require.ErrorIs(t, err, tenancy.ErrRejected)
		}
	})
}
