package fingerprint

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/big"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain fixes the seed, which -rapid.seed can still change.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// node is a JSON value. Its alphabet is small, so that near misses are common.
type node struct {
	kind     byte
	text     string
	digits   int
	exponent int
	elements []node
	members  map[string]node
}

var words = rapid.SampledFrom([]string{"", "a", "b", "ab", "1", "\"", "é😀", "a&b=c", "x y+", strings.Repeat("w", maxInlineObject/2)})

func drawNode(t *rapid.T, depth int) node {
	n := node{kind: rapid.SampledFrom([]byte(`{{[["0n`)[max(0, 4-4*depth):]).Draw(t, "kind"), members: map[string]node{}}
	switch n.kind {
	case '"':
		n.text = words.Draw(t, "text")
	case 'n':
		n.text = rapid.SampledFrom([]string{"null", "true", "false"}).Draw(t, "literal")
	case '0':
		n.digits, n.exponent = rapid.IntRange(-110, 110).Draw(t, "digits"), rapid.IntRange(-2, 2).Draw(t, "exponent")
	default:
		for range rapid.IntRange(0, 3).Draw(t, "length") {
			child := drawNode(t, depth-1)
			n.elements, n.members[words.Draw(t, "name")] = append(n.elements, child), child
		}
	}
	return n
}

// spell writes the value in one of its many spellings.
func (n node) spell(t *rapid.T) string {
	space := rapid.SampledFrom([]string{"", " ", "\r\n\t"}).Draw(t, "space")
	var parts []string
	switch n.kind {
	case '"':
		if rapid.Bool().Draw(t, "plain") {
			return `"` + strings.ReplaceAll(n.text, `"`, `\"`) + `"`
		}
		for _, unit := range utf16.Encode([]rune(n.text)) {
			parts = append(parts, fmt.Sprintf(`\u%04X`, unit))
		}
		return `"` + strings.Join(parts, "") + `"`
	case '0':
		shift := rapid.IntRange(0, 4).Draw(t, "shift")
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(shift)), nil)
		mantissa := new(big.Rat).SetFrac(big.NewInt(int64(n.digits)), scale).FloatString(shift + rapid.IntRange(0, 2).Draw(t, "zeros"))
		return fmt.Sprintf(rapid.SampledFrom([]string{"%se%d", "%sE%+03d"}).Draw(t, "format"), mantissa, n.exponent+shift)
	case '[':
		for _, element := range n.elements {
			parts = append(parts, element.spell(t))
		}
		return "[" + space + strings.Join(parts, ","+space) + "]"
	case '{':
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(n.members))).Draw(t, "order") {
			parts = append(parts, node{kind: '"', text: name}.spell(t)+space+":"+n.members[name].spell(t))
		}
		return "{" + strings.Join(parts, ",") + space + "}"
	}
	return n.text
}

// meaning reads JSON with another parser, and with math/big for the numbers.
func meaning(t require.TestingT, text []byte) any {
	type exact string
	var convert func(any) any
	convert = func(value any) any {
		switch v := value.(type) {
		case json.Number:
			rat, ok := new(big.Rat).SetString(string(v))
			require.True(t, ok)
			return exact(rat.String())
		case []any:
			for i := range v {
				v[i] = convert(v[i])
			}
		case map[string]any:
			for name := range v {
				v[name] = convert(v[name])
			}
		}
		return value
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var value any
	require.NoError(t, decoder.Decode(&value))
	return convert(value)
}

func TestJSONSpellingsAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := drawNode(t, 4)
		require.Equal(t, sum(t, jsonBody(value.spell(t))), sum(t, jsonBody("\uFEFF"+value.spell(t))))
	})
}

func TestJSONAgreesOnlyWhenEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type sample struct {
			text, sum string
			meaning   any
		}
		var samples []sample
		for range 30 {
			text := drawNode(t, rapid.IntRange(0, 2).Draw(t, "depth")).spell(t)
			next := sample{text, sum(t, jsonBody(text)), meaning(t, []byte(text))}
			for _, other := range samples {
				if reflect.DeepEqual(next.meaning, other.meaning) != (next.sum == other.sum) {
					t.Fatalf("%s and %s", next.text, other.text)
				}
			}
			samples = append(samples, next)
		}
	})
}

func TestFormsAgreeOnlyWhenEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pairs := rapid.SliceOfN(rapid.SliceOfN(words, 2, 2), 1, 4).Draw(t, "pairs")
		spell := func() (form, parts string, values url.Values) {
			values = url.Values{}
			var fields, multi []string
			for _, pair := range rapid.Permutation(pairs).Draw(t, "order") {
				values.Add(pair[0], pair[1])
				space := rapid.SampledFrom([]string{"+", "%20"}).Draw(t, "space")
				fields = append(fields, strings.ReplaceAll(url.QueryEscape(pair[0])+"="+url.QueryEscape(pair[1]), "+", space))
				multi = append(multi, fmt.Sprintf("name=n%x", pair[0]), pair[1])
			}
			boundary := rapid.StringMatching(`[A-Z]{4}`).Draw(t, "boundary")
			return sum(t, formBody(strings.Join(fields, "&"))), sum(t, multipartBody(boundary, multi...)), values
		}
		formA, partsA, valuesA := spell()
		if rapid.Bool().Draw(t, "change") {
			pairs[0][rapid.IntRange(0, 1).Draw(t, "side")] = words.Draw(t, "word")
		}
		formB, partsB, valuesB := spell()
		require.Equal(t, reflect.DeepEqual(valuesA, valuesB), formA == formB)
		require.Equal(t, reflect.DeepEqual(valuesA, valuesB), partsA == partsB)
	})
}

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`{"b":[1.50e+2,"\u00e9",null],"a":{"a":-0}}`, `{"a":1,"a":2}`, `[1,]`, `1e999999999999`, `{"a":}`, string(order(400))} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		got, err := sumJSON(body, nil)
		if _, limited := Sum(Request{ContentType: "application/json", Body: body}); limited != nil {
			require.ErrorIs(t, limited, ErrLimit)
			return
		}
		value := jsontext.Value(bytes.Clone(body))
		require.Equal(t, value.IsValid(), err == nil, "it parses exactly what is valid")
		if err != nil {
			return
		}
		require.NoError(t, value.Format(jsontext.ReorderRawObjects(true), jsontext.Multiline(true), jsontext.EscapeForHTML(true)))
		again, err := sumJSON(value, nil)
		require.NoError(t, err)
		require.Equal(t, got, again)
	})
}

func FuzzForm(f *testing.F) {
	f.Add("b=1&a=x+y&a=%26", "a=x%20y&b=1&a=%26")
	f.Add("a=%", "a;b")
	f.Fuzz(func(t *testing.T, a, b string) {
		valuesA, errA := url.ParseQuery(a)
		valuesB, errB := url.ParseQuery(b)
		if a != b && sum(t, formBody(a)) == sum(t, formBody(b)) {
			require.NoError(t, errA)
			require.NoError(t, errB)
			require.Equal(t, valuesA, valuesB)
		}
	})
}

func FuzzMultipart(f *testing.F) {
	f.Add(multipartBody("b", `name="a"; filename="f"`, "1").Body)
	f.Add([]byte("--b\r\nX: 1\r\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		r := Request{ContentType: "multipart/form-data; boundary=b", Body: body}
		without := sum(t, r)
		r.Body = append([]byte("--b\r\nContent-Disposition: form-data; name=amount\r\n\r\n50\r\n"), body...)
		require.NotEqual(t, without, sum(t, r))
	})
}
