// Package peer tells whether a request was sent by a trusted proxy, and what to
// tell the next hop about its origin.
package peer

import (
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
)

// forwarding lists the headers in which proxies describe a request's origin.
var forwarding = [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// Trusted lists the networks of trusted proxies. Empty means loopback.
type Trusted []netip.Prefix

var loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

// Networks returns the list with its default filled in.
func (t Trusted) Networks() []netip.Prefix {
	if len(t) == 0 {
		return loopback
	}
	return t
}

// Sent reports whether the other end of r's connection is a trusted proxy.
func (t Trusted) Sent(r *http.Request) bool {
	remote, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return false
	}
	addr := remote.Addr().Unmap().WithZone("")
	return slices.ContainsFunc(t.Networks(), func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Forward sets the forwarding headers of out, a request made on behalf of in.
// What in says about its own origin is kept only if a trusted proxy sent it.
func (t Trusted) Forward(in, out *http.Request) {
	trusted := t.Sent(in)
	for _, name := range forwarding {
		delete(out.Header, name)
	}
	if trusted {
		out.Header["X-Forwarded-For"] = in.Header["X-Forwarded-For"]
	}
	(&httputil.ProxyRequest{In: in, Out: out}).SetXForwarded()
	for _, name := range forwarding {
		if values := in.Header[name]; trusted && len(values) > 0 && name != "X-Forwarded-For" {
			out.Header[name] = values
		}
	}
}
