package identity

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhichRedirectsRespell(t *testing.T) {
	scheme := schemeOf(t, Required, required("POST /v1/charges"), Spec{Pattern: "POST /by-host", Level: Required, ScopeHeaders: []string{"Host"}})
	for _, c := range []struct {
		from, forwardedProto, upstream string
		respell, other                 []string
	}{
		{
			from: "http://shop.test/v1/charges",
			respell: []string{
				"/v1/charges/", "charges/", "/V1/Charges", "/v1/charges.json", "https://shop.test/v1/charges", "HTTPS://shop.test/v1/charges",
				"http://www.shop.test/v1/charges", "//www.shop.test/v1/charges", "http://shop.test:8080/v1/charges",
			},
			other: []string{
				"", "#done", "?paid=1", "charges", "/v1/charges", "http://SHOP.test:80/v1/charges", "/v1/charges/ch_1", "/login",
				"/v1/charges/?paid=1", "https://www.shop.test/", "app://pay.test/v1/charges", "http://[", "mailto:/v1/charges",
			},
		},
		{
			from:    "http://shop.test/v1/charges?a=1&b=x+y",
			respell: []string{"/v1/charges/?b=x%20y&a=1"},
			other:   []string{"/v1/charges/", "/v1/charges/?a=2&b=x+y", "/v1/charges?b=x+y&a=1"},
		},
		{from: "http://shop.test/v1//charges/", respell: []string{"/v1/charges"}, other: []string{"/v1//charges/"}},
		{from: "http://shop.test/other", respell: []string{"/other/"}, other: []string{"/Other"}},
		{from: "http://shop.test/by-host", respell: []string{"https://shop.test:8443/by-host"}, other: []string{"http://www.shop.test/by-host"}},
		{from: "https://shop.test/v1/charges", respell: []string{"http://shop.test/v1/charges"}, other: []string{"https://shop.test/v1/charges"}},
		// Behind a TLS proxy the app sees http, so that is how it names the URL itself.
		{from: "http://shop.test/v1/charges", forwardedProto: "https", respell: []string{"https://shop.test/v1/charges"}, other: []string{"http://shop.test/v1/charges"}},
		{from: "https://shop.test/v1/charges", forwardedProto: "http", respell: []string{"https://shop.test/v1/charges"}},
		{from: "https://shop.test/v1/charges", upstream: "http://shop.test/v1/charges", respell: []string{"https://shop.test/v1/charges"}},
		{
			from: "http://shop.test/v1/charges", upstream: "http://app:3000/api/v1/charges",
			respell: []string{"/api/v1/charges/", "/v1/charges/", "charges/", "https://app:3000/api/v1/charges", "http://www.shop.test/api/v1/charges"},
			other:   []string{"/api/v1/charges", "/v1/charges", "http://app:3000/api/v1/charges", "http://shop.test/v1/charges", "/new/v1/charges", "/"},
		},
		{from: "http://shop.test/by-host", upstream: "http://app:3000/by-host", respell: []string{"http://app:3000/by-host/"}, other: []string{"http://www.shop.test/by-host"}},
	} {
		r := httptest.NewRequest(http.MethodPost, c.from, nil)
		r.Header.Set("X-Forwarded-Proto", c.forwardedProto)
		d := scheme.Match(r).Destination(r)
		var upstream *url.URL
		if c.upstream != "" {
			var err error
			upstream, err = url.Parse(c.upstream)
			require.NoError(t, err)
		}
		for _, location := range c.respell {
			assert.True(t, d.RespelledBy([]string{location}, upstream), "%s to %s", cmp.Or(c.upstream, c.from), location)
		}
		for _, location := range c.other {
			assert.False(t, d.RespelledBy([]string{location}, upstream), "%s to %s", cmp.Or(c.upstream, c.from), location)
		}
		assert.False(t, d.RespelledBy(append(c.respell, "/login"), upstream), "several locations")
	}
}

// FuzzRedirect checks that a redirect frees a key only if following it leads to the same record.
func FuzzRedirect(f *testing.F) {
	f.Add("/v1/charges?a=1&b=2", "https://www.shop.test/V1/charges/?b=2&a=1")
	f.Add("/by-host//", "//shop.test:8080/x/../by-host")
	f.Add("/v1/charges", "charges/ch_1#done")
	scheme := schemeOf(f, Required, required("POST /v1/charges"), Spec{Pattern: "POST /by-host", Level: Required, ScopeHeaders: []string{"Host"}})
	f.Fuzz(func(t *testing.T, target, location string) {
		from, err := url.ParseRequestURI("http://shop.test/" + strings.TrimPrefix(target, "/"))
		if err != nil {
			return
		}
		sent := &http.Request{Method: http.MethodPost, Host: from.Host, URL: from}
		if !scheme.Match(sent).Destination(sent).RespelledBy([]string{location}, nil) {
			return
		}
		to, err := from.Parse(location)
		require.NoError(t, err)
		followed := &http.Request{Method: http.MethodPost, Host: to.Host, URL: to}
		require.Equal(t, scheme.Match(sent).endpoint(sent), scheme.Match(followed).endpoint(followed))
		if want, err := url.ParseQuery(from.RawQuery); err == nil {
			require.Equal(t, want, to.Query())
		}
	})
}
