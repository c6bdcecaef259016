package labels

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

func TestAValueInABody(t *testing.T) {
	sources, err := Parse(map[string]string{"order": "body:/metadata/order"})
	require.NoError(t, err)
	const form, json = "application/x-www-form-urlencoded", "application/json"
	for _, c := range []struct{ contentType, body, want string }{
		{json, `{"metadata":{"order":"A 1042"}}`, "A 1042"},
		{json, "\ufeff" + `{"metadata":{"order":12345678901234567890}}`, "12345678901234567890"},
		{form, `{"metadata":{"order":" 1042 "}}`, "1042"},
		{form + "; charset=utf-8", "a=%zz&metadata%5Border%5D=caf%C3%A9+1", "café 1"},
		{"multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"metadata[order]\"\r\n\r\n1042\r\n--b--\r\n", "1042"},
		{json, `{"metadata":{"order":{"id":1}}}`, ""},
		{json, `{"metadata":{"order":null}}`, ""},
		{json, `{"metadata":{"order":"a\nb"}}`, ""},
		{json, `{"metadata":{"order":"` + strings.Repeat("x", 257) + `"}}`, ""},
		{json, `{"metadata":`, ""},
		{form, "metadata[order]=%ff", ""},
		{"multipart/form-data", "", ""},
	} {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set("Content-Type", c.contentType)
		assert.Equal(t, c.want, sources.OfRequest(r, []byte(c.body))["order"], c.body)
	}
}

func TestTheOtherSources(t *testing.T) {
	sources, err := Parse(map[string]string{"shop": "header:x-shop", "cart": "query: cart", "charge": "response:/id"})
	require.NoError(t, err)
	r := httptest.NewRequest(http.MethodPost, "/?cart=7", nil)
	r.Header.Set("X-Shop", "acme")
	assert.Equal(t, record.Labels{"shop": "acme", "cart": "7"}, sources.OfRequest(r, []byte(`{"id":"not this"}`)))

	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, _ = zip.Write([]byte(`{"id":"ch_1"}`))
	require.NoError(t, zip.Close())
	assert.Equal(t, record.Labels{"charge": "ch_1"}, sources.OfResponse(http.Header{"Content-Encoding": {"gzip"}}, zipped.Bytes()))
	assert.Equal(t, record.Labels{"charge": "ch_1"}, sources.OfResponse(http.Header{"Content-Encoding": {"identity"}}, []byte(`{"id":"ch_1"}`)))
}

func TestMistakes(t *testing.T) {
	for want, given := range map[string]map[string]string{
		"write body:":        {"order": "/order_id"},
		"is a credential":    {"who": "header:authorization"},
		"can't name a label": {"order id": "query:id"},
		"at most 8":          {"a": "", "b": "", "c": "", "d": "", "e": "", "f": "", "g": "", "h": "", "i": ""},
	} {
		_, err := Parse(given)
		assert.ErrorContains(t, err, want)
	}
}

// FuzzLabels checks that a value gives one label from whichever place it comes, and that any body gives only storable ones.
func FuzzLabels(f *testing.F) {
	f.Add(" A 1042 ", "application/json", `{"a":{"b":12.5}}`)
	f.Add("a\nb", "application/x-www-form-urlencoded", "a%5Bb%5D=%ff&a[b]=1")
	f.Add("é&=", "multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"a[b]\"\r\n\r\n1\r\n--b--\r\n")
	sources, err := Parse(map[string]string{"body": "body:/a/b", "query": "query:q", "header": "header:H", "response": "response:/a/b"})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, value, contentType, body string) {
		r := &http.Request{URL: &url.URL{RawQuery: url.Values{"q": {value}}.Encode()}, Header: http.Header{"H": {value}}}
		if utf8.ValidString(value) {
			quoted, err := json.Marshal(value)
			require.NoError(t, err)
			holder := fmt.Appendf(nil, `{"a":{"b":%s}}`, quoted)
			want := record.Labels(nil).With(record.Labels{"body": value, "query": value, "header": value, "response": value})
			require.Equal(t, want, sources.OfRequest(r, holder).With(sources.OfResponse(nil, holder)))
		}
		r.Header.Set("Content-Type", contentType)
		for _, label := range sources.OfRequest(r, []byte(body)).With(sources.OfResponse(r.Header, []byte(body))).Sorted() {
			again, err := record.ParseLabel(label.String())
			require.NoError(t, err)
			require.Equal(t, label, again, "a search finds it")
		}
	})
}
