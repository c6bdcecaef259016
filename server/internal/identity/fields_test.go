package identity

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/protocol"
)

const (
	formType, jsonType = "application/x-www-form-urlencoded", "application/json"
	partsType, jwtType = "multipart/form-data; boundary=b", "application/jwt"
)

func formPart(name, value string) string {
	return fmt.Sprintf("--b\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", name, value)
}

func TestOneFieldOfEachKindOfBody(t *testing.T) {
	const end = "--b--\r\n"
	jwt := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"a":{"id":"k"}}`)) + ".c2ln"
	for _, c := range []struct{ contentType, body, want string }{
		{formType, "a%5Bid%5D=k+1%2B", "k 1+"},
		{formType + "; charset=windows-1252", "name=J%F6rg&note=100%;x&a[id]=k\r\n", "k"},
		{"Application/X-WWW-Form-URLEncoded", "\ufeffa[id]=k;1&a[id]=k%3B1", "k;1"},
		{formType, ` {"a":{"id":"k"}}`, "k"},
		{formType, "id=k&a=k&a[id][]=k", ""},
		{formType, "a[id]=k&a[id]=l", invalid},
		{formType, "a[id]=", invalid},
		{formType, "a[id]=%F6", invalid},
		{formType, "a[id]=" + strings.Repeat("k", 256), invalid},
		{formType, "a[id]=k%", malformed},
		{partsType, formPart("file", "a[id]=no") + formPart("a[id]", "k") + end, "k"},
		{partsType, formPart("a[id]", "k") + formPart("a[id]", "l") + end, invalid},
		{partsType, formPart("other", "k") + end, ""},
		{partsType, formPart("a[id]", "k"), malformed},
		{"multipart/form-data", formPart("a[id]", "k") + end, malformed},
		{jwtType, jwt + "\n", "k"},
		{jwtType, jwt + ".iv.tag", malformed},
		{"text/plain", "a[id]=k", malformed},
	} {
		assert.Equal(t, c.want, keyOrCode(keyOf(c.contentType, []byte(c.body), "/a/id")), c.body)
	}
}

// These spellings are hashed into stored ids.
func TestJoinedKeys(t *testing.T) {
	for _, c := range []struct{ contentType, body, want string }{
		{formType, "b=Completed&a=61E6", `["61E6","Completed"]`},
		{jsonType, `{"b":"Completed","a":"61\u00456","a":"61E6"}`, `["61E6","Completed"]`},
		{jsonType, `{"a":9007199254740993,"b":false}`, `[9007199254740993,false]`},
		{formType, "a=J%F6rg&b=J%C3%B6rg", `["J\xf6rg","J\u00f6rg"]`},
		{jsonType, `{"a":"\ud800","b":"\"\n"}`, `[~"\"\\ud800\"","\"\n"]`},
		{formType, "a=1&b=" + strings.Repeat("x", 250), `"[\"1\",\"` + strings.Repeat("x", 74) + `"*2e176a5e734e7cf33e98fa4da07159f63bf4abd387c3f69c82c9bd95d745c5ed`},
		{formType, "a=1", ""},
		{formType, "a=1&b=", ""},
		{jsonType, `{"a":1,"b":null}`, ""},
		{formType, "a=1&b=2&b=3", invalid},
		{formType, "a=1&b=&b=3", invalid},
		{jsonType, `{"a":1,"b":2,"a":"1"}`, invalid},
		{jsonType, `{"a":1,"b":[2]}`, invalid},
		{jsonType, `{"a":1,"b":2`, malformed},
	} {
		assert.Equal(t, c.want, keyOrCode(keyOf(c.contentType, []byte(c.body), "a", "b")), c.body)
	}
}

func TestAKeyFromEveryElement(t *testing.T) {
	for body, want := range map[string]string{
		`{"items":[{"id":"a","ok":true}]}`:                               `[["a"],[true]]`,
		`{"items":[{"id":"a","ok":true},{"ok":false,"id":"b"}]}`:         `[["a","b"],[true,false]]`,
		`{"items":[{"id":"a"},{"ok":true}]}`:                             "",
		`{"items":[{"id":"a","ok":true},null]}`:                          "",
		`{"items":[]}`:                                                   "",
		`{"items":{"id":"a","ok":true}}`:                                 "",
		`{"items":[` + strings.Repeat(`{"id":1},`, maxElements) + `{}]}`: string(protocol.TooLarge),
	} {
		assert.Equal(t, want, keyOrCode(keyOf(jsonType, []byte(body), "/items/*/id", "/items/*/ok")), "%.80s", body)
	}
}

func TestDistinctEventsNeverShareAKey(t *testing.T) {
	long := strings.Repeat("x", 300)
	seen := map[string]string{}
	for _, body := range []string{
		"a=x:y&b=z", "a=x&b=y:z", "a=xy&b=z", "a=x&b=yz", `a=x","y&b=z`, `a=x&b=y","z`, `a=x\&b=y`, "a=z&b=x", "a=x&b=z", "a=x+&b=z", "a=X&b=z",
		"a=%E9&b=z", "a=%E8&b=z", "a=%C3%A9&b=z", `a=\xe9&b=z`, "a=%EF%BF%BD&b=z", "a=%00&b=z",
		"a=1&b=" + long + "1", "a=1&b=" + long + "2", "a=" + long + "1&b=1", "a=" + long[:200] + "&b=" + long[:200], "a=" + long[:200] + "&b=" + long[:201],
		"a=" + strings.Repeat(`"`, 300) + "&b=" + strings.Repeat("%FF", 300), "a=true&b=1",
		`{"a":true,"b":1}`, `{"a":true,"b":"1"}`, `{"a":"true","b":1}`, `{"a":1,"b":23}`, `{"a":12,"b":3}`,
		`{"a":1,"b":9007199254740992}`, `{"a":1,"b":9007199254740993}`,
		`{"a":"\ud800","b":1}`, `{"a":"\ud801","b":1}`, "{\"a\":\"\xe9\",\"b\":1}", "{\"a\":\"\xe8\",\"b\":1}",
	} {
		key, err := keyOf(formType, []byte(body), "a", "b")
		require.NoError(t, err, body)
		require.NoError(t, protocol.CheckKey(key), body)
		require.NotContains(t, seen, key, "%s and %s", seen[key], body)
		seen[key] = body
	}
}

func FuzzJoinedKey(f *testing.F) {
	f.Add("x", `y","z`, `x","y`, "z")
	f.Add("\xe9", strings.Repeat("x", 300), "é", "")
	f.Fuzz(func(t *testing.T, a, b, c, d string) {
		keyFor := func(a, b string) string {
			key, err := keyOf(formType, []byte(url.Values{"a": {a}, "b": {b}}.Encode()), "a", "b")
			require.NoError(t, err)
			require.Equal(t, a == "" || b == "", key == "")
			return key
		}
		if key := keyFor(a, b); key != "" {
			require.NoError(t, protocol.CheckKey(key))
			require.Equal(t, a == c && b == d, key == keyFor(c, d))
		}
	})
}

func FuzzElements(f *testing.F) {
	f.Add([]byte(`{"a":[{"id":"x"},{"id":2,"id":2}]}`))
	f.Add([]byte(`{"a":[[],`))
	f.Fuzz(func(t *testing.T, body []byte) {
		key, err := keyOf(jsonType, body, "/a/*/id")
		if key == "" || err != nil {
			return
		}
		require.NoError(t, protocol.CheckKey(key))
		var members map[string]json.RawMessage
		var elements []json.RawMessage
		var parts [1][]json.RawMessage
		if json.Unmarshal(body, &members) == nil && json.Unmarshal(members["a"], &elements) == nil && elements != nil && json.Unmarshal([]byte(key), &parts) == nil {
			require.Len(t, parts[0], len(elements), "each element counts")
		}
	})
}
