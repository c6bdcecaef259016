package labels

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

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
