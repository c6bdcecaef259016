// Package gateway puts the middleware of package server around a reverse proxy, to
// protect an API that is written in any language.
//
// A protected request is sent upstream at most once. Its key is freed only if no
// connection was ever at hand; any later failure makes it a dead letter. Other
// requests stream through, WebSockets too.
package gateway

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Config says where requests go and how they are protected.
type Config struct {
	// Upstream is the API's http(s) URL. A path in it is put before each request's,
	// which may then have no ".." segment.
	Upstream string
	// TLS is for an https upstream: a private CA in RootCAs, or a client certificate.
	// The default trusts the system's roots.
	TLS *tls.Config
	// RewriteHost sends the upstream's own name as Host, which shared hosting needs.
	// By default the caller's Host is kept.
	RewriteHost bool
	// TrustedProxies are believed about a request's origin (X-Forwarded-For and the
	// like). For any other caller those headers are replaced. The default is loopback.
	TrustedProxies []netip.Prefix
	// HealthPath, such as "/healthz", is where a GET must answer 2xx for an upstream
	// that has failed to count as back. Upstream's own path is not put before it. By
	// default the probe is "OPTIONS /", and any answer but 502, 503 or 504 will do.
	HealthPath string
	// Private has URLs that only idem may call, such as those of reconcilers. If one
	// may be on the upstream, no caller's request for its path is forwarded.
	Private []string
	// Server holds the routes and the middleware's other settings. Its ClientTimeout
	// also bounds each stall in an unprotected request's body or response.
	Server server.Config
}

// Validate returns the first mistake in c. It needs no store.
func (c Config) Validate() error {
	if _, err := c.target(); err != nil {
		return err
	}
	return c.Server.Validate()
}

func (c Config) target() (*url.URL, error) {
	target, err := url.Parse(c.Upstream)
	switch {
	case err != nil || (target.Scheme != "http" && target.Scheme != "https") || target.Hostname() == "":
		return nil, fmt.Errorf("%w: the upstream must be a URL such as http://127.0.0.1:3000", store.ErrInvalid)
	case target.User != nil || target.RawQuery != "" || target.Fragment != "":
		return nil, fmt.Errorf("%w: the upstream's URL may have a path, but no user, query or fragment", store.ErrInvalid)
	case c.TLS != nil && target.Scheme != "https":
		return nil, fmt.Errorf("%w: TLS settings for the upstream need an https:// URL", store.ErrInvalid)
	}
	return target, nil
}

// New returns the gateway. It connects to the upstream only when a request comes.
func New(runner *store.Runner, tenant server.TenantFunc, cfg Config) (http.Handler, error) {
	target, err := cfg.target()
	if err != nil {
		return nil, err
	}
	protect, err := server.Middleware(runner, tenant, cfg.Server)
	if err != nil {
		return nil, err
	}
	handler := protect(newProxy(target, cfg, runner.Logger()))
	if strings.Trim(target.Path, "/") == "" {
		return handler, nil
	}
	// Below the base /api, "/../api/pay" would reach /pay without matching its route.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if parentSegment.MatchString(r.URL.EscapedPath()) {
			runner.CountRequest(protocol.AmbiguousPath.Outcome())
			protocol.NewProblem(protocol.AmbiguousPath, `This path has a ".." segment. Send it with that resolved.`).Write(w)
			return
		}
		handler.ServeHTTP(w, r)
	}), nil
}

// parentSegment finds what some server takes for ".." in an escaped path: after a slash
// or a backslash, escaped any number of times, and perhaps with parameters.
var parentSegment = regexp.MustCompile(`(?i)(/|%(25)*(2f|5c))(\.|%(25)*2e){2}($|[/;%])`)
