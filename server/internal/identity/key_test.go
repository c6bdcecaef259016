package identity

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/idem/idem/store/protocol"
)

func keyIn(values ...string) (string, error) {
	return headerKey(http.Header{protocol.HeaderKey: values}, []string{protocol.HeaderKey})
}

// keyOf returns the key of a request on a route with these fields, which it need not have.
func keyOf(contentType string, body []byte, fields ...string) (string, error) {
	rule := &Rule{Spec: Spec{KeyFields: fields}}
	if wrong := rule.compileKey(); wrong != nil {
		panic(wrong)
	}
	key, _, err := rule.find(&http.Request{Header: http.Header{"Content-Type": {contentType}}}, func() ([]byte, error) { return body, nil })
	return key, err
}

func fieldKey(body []byte, field string) (string, error) {
	return keyOf("application/json", body, field)
}

// keyOrCode returns the key, or the code that refuses it.
func keyOrCode(key string, err error) string {
	if err != nil {
		return string(err.(*protocol.Problem).Code) //nolint:errorlint // any other error should fail the test
	}
	return key
}

const invalid, malformed = string(protocol.InvalidKey), string(protocol.MalformedPayload)

func TestHeaderKey(t *testing.T) {
	longest := strings.Repeat("k", 255)
	for value, want := range map[string]string{
		"k": "k", ` "k" `: "k", `"k";v=1`: "k", `"k", "k"`: "k", `"a\"b\\"`: `a"b\`, `a"b`: `a"b`, `" k"`: " k", "a,b": "a,b",
		longest: longest, `"` + longest + `"`: longest, longest + "k": invalid,
		"": invalid, `""`: invalid, `"k`: invalid, `"k"x`: invalid, `"a\n"`: invalid, `"a", "b"`: invalid, `"a", a`: invalid, `"a", ("a")`: invalid,
		"a\tb": invalid, "é": invalid, `"é"`: invalid, "a\x7f": invalid,
	} {
		assert.Equal(t, want, keyOrCode(keyIn(value)), "%q", value)
	}
	assert.Equal(t, "k", keyOrCode(keyIn("k", `"k"`)))
	assert.Equal(t, invalid, keyOrCode(keyIn("k", "K")))
	assert.Empty(t, keyOrCode(keyIn()))
}

func TestFieldKey(t *testing.T) {
	for body, want := range map[string]string{
		`{"a":[0,{"id":"k"}]}`:                                "k",
		"\uFEFF" + `{"id":"no","a":[{"id":"no"},{"id":"k"}]}`: "k",
		`{"a":{"1":{"\u0069d":9007199254740993}}}`:            "9007199254740993",
		`{"b":1,"b":2,"a":[0,{"id":"k","id":"k"}]}`:           "k",
		`{"a":[0,{"id":"k"}],"a":[0,{"id":"other"}]}`:         invalid,
		`{"a":[0,{"id":""}]}`:                                 invalid,
		`{"a":[0,{"id":["k"]}]}`:                              invalid,
		`{"a":[0,{"id":null}]}`:                               "",
		`{"a":"k"}`:                                           "",
		" ":                                                   "",
		`{"a":[0,{"id":"k"}`:                                  malformed,
		`{"a":[0,}`:                                           malformed,
		`a=k`:                                                 malformed,
	} {
		assert.Equal(t, want, keyOrCode(fieldKey([]byte(body), "/a/1/id")), body)
	}
}

func TestEveryKeyHasEverySpelling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.StringMatching(`[ -~]{1,255}`).Draw(t, "key")
		require.Equal(t, key, keyOrCode(keyIn(strconv.Quote(key))))
		if key == strings.TrimSpace(key) && key[0] != '"' {
			require.Equal(t, key, keyOrCode(keyIn(key)))
		}
		body, err := json.Marshal(map[string]string{"id": key})
		require.NoError(t, err)
		require.Equal(t, key, keyOrCode(fieldKey(body, "id")))
	})
}

func FuzzHeaderKey(f *testing.F) {
	for _, seed := range []string{"k", `"k";a=@1;b=%"x";c=:YQ==:`, `"a\\", ("b")`, `"";`, `"k";a=@`, `"k";a=%"%`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if key, err := keyIn(value); err == nil {
			require.NoError(t, protocol.CheckKey(key))
			require.Equal(t, key, keyOrCode(keyIn(strconv.Quote(key))))
		}
	})
}

func FuzzFieldKey(f *testing.F) {
	for _, seed := range []string{`{"a":[1],"id":"k"}`, `{"id":"a","id":null}`, `{"id":`, `[{]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		key, err := fieldKey(body, "id")
		var members map[string]any
		if json.Unmarshal(body, &members) != nil || err != nil {
			return
		}
		if theirs, isString := members["id"].(string); isString {
			require.Equal(t, theirs, key, "the handler would see a key that the middleware did not")
		}
	})
}
