package client

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

// diverted reports whether an http.Client made req by following a redirect to something
// other than the payment, such as a login page or a receipt. Only a 307 or 308 repeats
// the method and the body, and only to the same path and query is that the same payment.
func diverted(req *http.Request) bool {
	for ; req != nil && req.Response != nil; req = req.Response.Request {
		redirect := req.Response
		repeats := redirect.StatusCode == http.StatusTemporaryRedirect || redirect.StatusCode == http.StatusPermanentRedirect
		if !repeats || redirect.Request == nil || !respells(redirect.Request.URL, req.URL) {
			return true
		}
	}
	return false
}

// respells reports whether two URLs differ at most in their scheme and host, in
// their paths' slashes, dot segments, escapes and letter case, and in how their queries
// are escaped and ordered.
func respells(from, to *url.URL) bool {
	return sameQuery(from.RawQuery, to.RawQuery) && strings.EqualFold(path.Clean("/"+from.Path), path.Clean("/"+to.Path))
}

func sameQuery(a, b string) bool {
	valuesA, errA := url.ParseQuery(a)
	valuesB, errB := url.ParseQuery(b)
	return a == b || errA == nil && errB == nil && maps.EqualFunc(valuesA, valuesB, slices.Equal)
}
