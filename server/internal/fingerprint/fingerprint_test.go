package fingerprint

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const formType = "application/x-www-form-urlencoded"

func jsonBody(body string) Request {
	return Request{ContentType: "application/json", Body: []byte(body)}
}
func formBody(body string) Request { return Request{ContentType: formType, Body: []byte(body)} }

// multipartBody takes parts as the parameters of Content-Disposition, then the bytes.
func multipartBody(boundary string, parts ...string) Request {
	var body strings.Builder
	for i := 0; i < len(parts); i += 2 {
		fmt.Fprintf(&body, "--%s\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n", boundary, parts[i], parts[i+1])
	}
	return Request{ContentType: "multipart/form-data; boundary=" + boundary, Body: []byte(body.String() + "--" + boundary + "--\r\n")}
}

func sum(t require.TestingT, r Request) string {
	digest, err := Sum(r)
	require.NoError(t, err)
	return hex.EncodeToString(digest[:])
}

// Each group is one request in several spellings, and differs from every other group.
func TestEqualAndDifferentRequests(t *testing.T) {
	long := strings.Repeat("x", maxInlineObject)
	groups := [][]Request{
		{
			jsonBody(`{"amount":50,"card":{"last4":"4242","tags":["a","b"]}}`),
			jsonBody("\uFEFF {\r\n\t\"card\": {\"tags\": [\"\\u0061\", \"b\"], \"last\\u0034\": \"4242\"}, \"amount\": 5e1 }\n"),
			{ContentType: "Application/JSON ; charset=UTF-8", Body: []byte(`{"card":{"tags":["a","b"],"last4":"4242"},"amount":50.00}`)},
		},
		{jsonBody(`{"amount":500,"card":{"last4":"4242","tags":["a","b"]}}`)},
		{jsonBody(`{"amount":50,"card":{"last4":"4242","tags":["b","a"]}}`)},
		{jsonBody(`{"a":"` + long + `","b":1}`), jsonBody(`{"b":1.0,"a":"` + long + `"}`)},
		{jsonBody(`{"a":"` + long + `","b":2}`)},
		{jsonBody(`10`), jsonBody(`10.0`), jsonBody(`1e1`), jsonBody(`0.1E+02`), jsonBody(`1000e-0000000000002`)},
		{jsonBody(`0`), jsonBody(`-0`), jsonBody(`0.00e99`)},
		{jsonBody(`-10`)}, {jsonBody(`"10"`)}, {jsonBody(`[10]`)}, {jsonBody(`[1,0]`)}, {jsonBody(`101`)}, {jsonBody(`1.01`)},
		{jsonBody(`9007199254740992`)}, {jsonBody(`9007199254740993`)},
		{jsonBody(`0.1`)}, {jsonBody(`0.10000000000000000000000000000000001`)},
		{jsonBody(`1e999999998`)}, {jsonBody(`1e999999999`), jsonBody(`10e999999998`)},
		{jsonBody(`null`)}, {jsonBody(`true`)}, {jsonBody(`false`)}, {jsonBody(`{}`)}, {jsonBody(`[]`)}, {jsonBody(`""`)}, {jsonBody(``)},
		{jsonBody(`{"a":null}`)}, {jsonBody(`[[],[]]`)}, {jsonBody(`[[[]]]`)}, {jsonBody(`["a","b"]`)}, {jsonBody(`["ab"]`)},
		{jsonBody(`"\ud83d\ude00\/"`), jsonBody(`"😀/"`)},
		{jsonBody(`"é"`)}, {jsonBody(`"e\u0301"`)},
		// What does not parse, or repeats a member, counts by its bytes.
		{jsonBody(`{"a":1,"a":2}`)}, {jsonBody(`{"a":1, "a":2}`)}, {jsonBody(`{"a":2}`)}, {jsonBody(`{"a":2,"\u0061":2}`)},
		{jsonBody(`{"a":2} {"a":3}`)}, {jsonBody(`{"a":2}x`)}, {jsonBody(`{"a":2`)}, {jsonBody(`{"a":2,}`)}, {jsonBody(`{1:2}`)},
		{jsonBody(`"\ud800"`)}, {jsonBody(`"\ud801"`)}, {jsonBody("\"\xff\"")}, {jsonBody("\"\xfe\"")}, {jsonBody(`"\ufffd"`)},
		{{ContentType: "application/json", Body: []byte(`{"a":2}`), Encoded: true}},
		{{ContentType: "application/merge-patch+json", Body: []byte(`{"a":2}`)}, {ContentType: "application/merge-patch+json", Body: []byte(`{ "a":2.0 }`)}},
		{{ContentType: "text/plain", Body: []byte(`{"a":2}`)}}, {{ContentType: "text/plain", Body: []byte(`{"a": 2}`)}},

		{formBody("a=x+y&b=%2f&a=2"), formBody("b=%2F&%61=x%20y&&a=2&"), formBody("a=x y&a=2&b=/")},
		{formBody("a=2&b=%2f&a=x+y")},
		{formBody("a=1&b=2")}, {formBody("a=1%26b=2")}, {formBody("a%3D1&b=2")}, {formBody("a=1;b=2")}, {formBody("a=1%3Bb=2")},
		{formBody("a")}, {formBody("a=")}, {formBody("a=%zz")}, {formBody("a=%25zz")}, {formBody("a=%2B")}, {formBody("a=+")},

		{{}}, {{Query: "a=1&b=x+y"}, {Query: "b=x%20y&a=1"}}, {{Query: "a=1&b=x"}}, {{Query: "a=%"}}, {{Body: []byte("a=1&b=x")}},

		{
			multipartBody("one", `name="a"`, "1", `name="f"; filename="x.pdf"`, "\x00\xff"),
			multipartBody("two", `filename="x.pdf"; name=f`, "\x00\xff", `name=a`, "1"),
		},
		{multipartBody("one", `name="b"`, "1", `name="f"; filename="x.pdf"`, "\x00\xff")},
		{multipartBody("one", `name="a"`, "1", `name="f"; filename="y.pdf"`, "\x00\xff")},
		{multipartBody("one", `name="a"`, "1", `name="f"; filename="dir/x.pdf"`, "\x00\xff")},
		{multipartBody("one", `name="a"`, "1", `name="f"; filename="x.pdf"`, "\x00\xfe")},
		{multipartBody("one", `name="a"`, "1", `name="a"`, "2")}, {multipartBody("one", `name="a"`, "2", `name="a"`, "1")},
		{multipartBody("one", `name="a"`, "1")}, {multipartBody("one", `name="a"; filename=""`, "1")},
		{{ContentType: "multipart/form-data; boundary=b", Body: []byte("--b\r\nX: 1\r\n")}},
		{{ContentType: "multipart/form-data; boundary=b", Body: []byte("--b\r\nX: 2\r\n")}},
	}
	seen := map[string]Request{}
	for _, group := range groups {
		want := sum(t, group[0])
		for _, r := range group[1:] {
			assert.Equal(t, want, sum(t, r), "%q and %q", group[0].Body, r.Body)
		}
		other, taken := seen[want]
		assert.False(t, taken, "%q and %q", group[0].Body, other.Body)
		seen[want] = group[0]
	}
}

// Stored records hold these values. If this test fails, fix the code and not the test.
func TestStoredFormat(t *testing.T) {
	for want, r := range map[string]Request{
		"24945b11e8a14e72e115e63658bc7f5f40d320334cffa378d11cbee0bbb3f9dc": {},
		"5d8281c88d425bf312bd5fdc0592d671542a429fad655e03b1ce4985890a2cc0": jsonBody(`{"currency":"eur","amount":-12.50,"items":[true,false,null,0,{"é":1e40}]}`),
		"ea159de557147f68b3b429a629cf008af49bee66db01abc170a617e8479cece0": jsonBody(`{"note":"` + strings.Repeat("n", 300) + `","amount":1}`),
		"b3d4e2eac5b56d270bbd5514525ce312b5e9b15ec697c1ee383b5af517dc11f4": jsonBody(`{"a":1,"a":1}`),
		"f85d63cbc5dfddaf6b7bb30dcd6ffbb6a29f5a3ee08070bab590fa1551d310e4": {Query: "expand=card&dry", ContentType: formType, Body: []byte("currency=eur&amount=1250")},
		"1966fdbf8a022f5c7d07adbd71f93f2baaa763e4fb8d0d28ca4105c4a1609374": multipartBody("b", `name="purpose"`, "receipt", `name="file"; filename="r.pdf"`, "%PDF"),
		"e4ecd2911348310c191b5f2eed511aac3a4be7a2da622ba6620a54255e3930bc": {ContentType: "text/xml", Body: []byte("<pay/>"), Encoded: true},
	} {
		assert.Equal(t, want, sum(t, r), "%q", r.Body)
	}
}

func TestIgnoredFields(t *testing.T) {
	ignore, err := NewFields([]string{"sent_at", "/meta/trace", "/items/*/nonce", "/pair/0", "/a~1b"})
	require.NoError(t, err)
	for _, c := range []struct {
		a, b Request
		same bool
	}{
		{jsonBody(`{"n":1,"sent_at":1}`), jsonBody(`{"sent_at":{"x":[2]},"n":1}`), true},
		{jsonBody(`{"n":1,"sent_at":1,"a/b":2}`), jsonBody(`{"n":1}`), true},
		{jsonBody(`{"n":1,"sent_at":1}`), jsonBody(`{"n":2,"sent_at":1}`), false},
		{jsonBody(`{"meta":{"trace":1,"k":1}}`), jsonBody(`{"meta":{"trace":2,"k":1}}`), true},
		{jsonBody(`{"meta":{"sent_at":1}}`), jsonBody(`{"meta":{"sent_at":2}}`), false},
		{jsonBody(`{"trace":1}`), jsonBody(`{"trace":2}`), false},
		{jsonBody(`{"items":[{"nonce":1,"n":1},{"nonce":2}]}`), jsonBody(`{"items":[{"n":1},{"nonce":3}]}`), true},
		{jsonBody(`{"pair":[1,2]}`), jsonBody(`{"pair":[3,2]}`), true},
		{jsonBody(`{"pair":[1,2]}`), jsonBody(`{"pair":[1,3]}`), false},
		{formBody("n=1&sent_at=1&meta[trace]=1"), formBody("meta%5Btrace%5D=2&n=1"), true},
		{formBody("n=1&sent_at=1"), formBody("n=2&sent_at=1"), false},
		{multipartBody("b", "name=n", "1", "name=sent_at", "1"), multipartBody("b", "name=n", "1", "name=sent_at", "2"), true},
		{Request{Query: "sent_at=1"}, Request{Query: "sent_at=2"}, false},
	} {
		c.a.Ignore, c.b.Ignore = ignore, ignore
		assert.Equal(t, c.same, sum(t, c.a) == sum(t, c.b), "%q and %q", c.a.Body, c.b.Body)
	}
	for _, bad := range []string{"", "/", "/a~2"} {
		_, err := NewFields([]string{bad})
		assert.ErrorContains(t, err, "JSON Pointer")
	}
}

func TestLimits(t *testing.T) {
	for name, c := range map[string]struct {
		limit int
		build func(n int) Request
	}{
		"nested": {MaxDepth, func(n int) Request { return jsonBody(strings.Repeat("[", n) + strings.Repeat("]", n)) }},
		"members": {maxMembers, func(n int) Request {
			return jsonBody("[" + strings.Repeat(`{"":0},`, n) + "0]")
		}},
		"exponent": {maxExponentDigits, func(n int) Request { return jsonBody("1e-" + strings.Repeat("9", n)) }},
		"form":     {maxFields, func(n int) Request { return formBody(strings.Repeat("a&", n)) }},
		"query":    {maxFields, func(n int) Request { return Request{Query: strings.Repeat("a&", n)} }},
		"parts": {maxParts, func(n int) Request {
			return multipartBody("b", strings.Fields(strings.Repeat("name=a 1 ", n))...)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Sum(c.build(c.limit))
			require.NoError(t, err)
			_, err = Sum(c.build(c.limit + 1))
			require.ErrorIs(t, err, ErrLimit)
			assert.ErrorContains(t, err, name)
		})
	}
}

// order is a JSON body of about the given size, shaped like a checkout's.
func order(size int) []byte {
	body := []byte(`{"currency":"eur","amount":125000,"customer":"cus_9s6XKzkNRiz8i3","capture":true,"items":[`)
	for i := 0; len(body) < size; i++ {
		body = fmt.Appendf(body, `{"sku":"sku_%08d","quantity":%d,"unit_price":12.50,"description":"Organic cotton shirt, size M, navy blue"},`, i, i%7)
	}
	return append(body, "null]}"...)
}

func BenchmarkJSON(b *testing.B) {
	run := func(name string, body []byte) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Sum(Request{ContentType: "application/json", Body: body}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	for _, size := range []int{200, 10_000, 1_000_000, 10_000_000} {
		run(fmt.Sprintf("order/%d", size), order(size))
	}
	// Sorting by copying would move this megabyte once for each level.
	run("deep", []byte(strings.Repeat(`{"z":0,"a":`, MaxDepth-5)+string(order(1_000_000))+strings.Repeat("}", MaxDepth-5)))
}

// BenchmarkShapes runs each kind of body at two sizes, a factor of ten apart.
func BenchmarkShapes(b *testing.B) {
	for _, shape := range []struct{ name, contentType, start, item, end string }{
		{"wide-json", "application/json", "{", `"%07d":"twelve bytes",`, `"":0}`},
		{"form", "application/x-www-form-urlencoded", "", "item%%5B%07d%%5D=two+words&", ""},
		{"multipart", "multipart/form-data; boundary=b", "", "--b\r\nContent-Disposition: form-data; name=f%d\r\n\r\n" + strings.Repeat("x", 200) + "\r\n", "--b--"},
		{"bytes", "application/octet-stream", "", "%d", ""},
	} {
		for _, size := range []int{100_000, 1_000_000} {
			body := []byte(shape.start)
			for i := 0; len(body) < size; i++ {
				body = fmt.Appendf(body, shape.item, i*7919%1_000_003)
			}
			request := Request{ContentType: shape.contentType, Body: append(body, shape.end...)}
			b.Run(fmt.Sprint(shape.name, "/", size), func(b *testing.B) {
				b.SetBytes(int64(len(request.Body)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := Sum(request); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
