package server

import (
	"bufio"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzDescribedRequest checks that a caller's question is about the record that its request line
// leads to. Otherwise a paid key could pass for free.
func FuzzDescribedRequest(f *testing.F) {
	for _, seed := range []string{"POST /v1/charges", " post  /V1//charges/?k=a", "PUT /a%2Fb/../c;d", "POST /a b", "POST http://a.example/"} {
		f.Add(seed)
	}
	p, err := compile(Config{SelfService: true, Routes: []Route{{Pattern: "POST /v1/charges"}}}, func(*http.Request) (string, error) { return "acme", nil })
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, endpoint string) {
		question := &http.Request{URL: &url.URL{RawQuery: url.Values{"endpoint": {endpoint}}.Encode()}, Header: http.Header{HeaderKey: {"k"}}}
		described, err := (&exchange{middleware: &middleware{policy: p}, r: question}).describedRequest()
		if err != nil {
			require.True(t, isAnswer(err), "%v", err)
			return
		}
		method, target, _ := strings.Cut(strings.TrimSpace(endpoint), " ")
		sent, err := http.ReadRequest(bufio.NewReader(strings.NewReader(strings.ToUpper(method) + " " + strings.TrimSpace(target) + " HTTP/1.1\r\n\r\n")))
		require.NoError(t, err)
		want, err := p.scheme.Match(sent).Endpoint(sent)
		require.NoError(t, err)
		require.Equal(t, want, described.Endpoint)
	})
}
