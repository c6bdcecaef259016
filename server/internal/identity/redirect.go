package identity

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/spelling"
)

// Destination is where a request was sent, and what a scheme made of that.
type Destination struct {
	match Match
	url   url.URL // absolute
}

// Destination copies what it needs of r, so it can outlive the request.
func (m Match) Destination(r *http.Request) Destination { return Destination{m, absoluteURL(r)} }

// absoluteURL has the scheme http if the request travelled without TLS on any hop.
func absoluteURL(r *http.Request) url.URL {
	u := *r.URL
	u.Scheme, u.Host = "https", r.Host
	if r.TLS == nil || strings.EqualFold(r.Header.Get("X-Forwarded-Proto"), "http") {
		u.Scheme = "http"
	}
	return u
}

// RespelledBy reports whether a Location asks for the same request under another
// scheme, host or spelling of its path, as routers do over a final slash. That request
// has the same id, so if this answer were stored, it would be redirected for ever.
//
// upstream is the URL under which a proxy sent the request on, or nil. An app may write
// its redirects in terms of either URL, so both are tried.
func (d Destination) RespelledBy(locations []string, upstream *url.URL) bool {
	if len(locations) != 1 {
		return false
	}
	location, err := url.Parse(locations[0])
	if err != nil || location.Host == "" && location.Path == "" || !slices.Contains([]string{"", "http", "https"}, location.Scheme) {
		return false
	}
	upstream = cmp.Or(upstream, &d.url)
	// Behind a TLS proxy, an app that asks for https names the very URL that the caller
	// used. What counts is that the request reached it in the clear.
	plain := d.url.Scheme == "http" || upstream.Scheme == "http"
	otherScheme := location.Scheme != "" && plain == (location.Scheme == "https")

	sameRequest := false
	for _, from := range []*url.URL{&d.url, upstream} {
		to := from.ResolveReference(location)
		if !sameQuery(from.RawQuery, to.RawQuery) || !d.sameScope(from, to) {
			continue
		}
		if !otherScheme && authority(to) == authority(from) && cmp.Or(to.EscapedPath(), "/") == from.EscapedPath() {
			return false // a redirect to the URL itself corrects nothing
		}
		sameRequest = true
	}
	return sameRequest
}

// sameScope reports whether to has the scope of the request, whose URL was from.
func (d Destination) sameScope(from, to *url.URL) bool {
	path, sent := to.EscapedPath(), spelling.Split(from.EscapedPath())
	if depth := len(sent) - len(spelling.Split(d.url.EscapedPath())); depth > 0 {
		segments := spelling.Split(path)
		if len(segments) < depth || spelling.Fold(segments[:depth]) != spelling.Fold(sent[:depth]) {
			return false
		}
		path = spelling.Join(segments[depth:]) // without the proxy's base path
	}
	host := to.Host
	if normalHost(host) == normalHost(from.Host) {
		host = d.url.Host
	}
	if slices.Contains(d.match.Rule.scope, "Host") && normalHost(host) != normalHost(d.url.Host) {
		return false
	}
	other := d.match.scheme.match(d.match.method, host, path)
	return !other.tooLong && slices.Equal(other.segments, d.match.segments)
}

// sameQuery compares as fingerprints do, so the order of different names doesn't count.
func sameQuery(a, b string) bool {
	if a == b {
		return true
	}
	sumA, errA := fingerprint.Sum(fingerprint.Request{Query: a})
	sumB, errB := fingerprint.Sum(fingerprint.Request{Query: b})
	return errA == nil && errB == nil && sumA == sumB
}

// authority is a URL's host, with its port unless that is a default one.
func authority(u *url.URL) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(u.Host), ":80"), ":443")
}
