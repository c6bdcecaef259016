// Package gateway puts the middleware of package server around a reverse proxy, to
// protect an API that is written in any language.
//
// A protected request reaches the upstream at most once. A failure frees its key only
// if nothing was sent, and otherwise makes it a dead letter. So after a failure, new
// keys wait until a probe shows that the upstream is there. Other requests stream
// through, WebSockets too.
package gateway

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/time/rate"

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
	// Private has URLs that only idem may call, such as those of reconcilers. A caller's
	// request for the path of one gets NOT_FOUND. That holds whatever the URL's host,
	// which the upstream may lead to, unless it is the root of another port.
	Private []string
	// Server holds the routes and the middleware's other settings. Its ClientTimeout
	// also bounds each stall in an unprotected request's body or response.
	Server server.Config
	// State is for a gateway that may be replaced by another. It stands in for Server.State.
	State *State
}

// Validate returns the first mistake in c. It needs no store.
func (c Config) Validate() error {
	target, err := c.target()
	if err != nil {
		return err
	}
	_, err = newPrivatePaths(target, c.Private)
	return cmp.Or(err, c.Server.Validate())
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
	return target, checkHealthPath(c.HealthPath)
}

// New returns the gateway. It connects to the upstream only when a request comes.
func New(runner *store.Runner, tenant server.TenantFunc, cfg Config) (http.Handler, error) {
	target, err := cfg.target()
	if err != nil {
		return nil, err
	}
	private, err := newPrivatePaths(target, cfg.Private)
	if err != nil {
		return nil, err
	}
	state := cmp.Or(cfg.State, &State{})
	state.loop = cmp.Or(state.loop, newLoopMark())
	loop, log := state.loop, runner.Logger()
	upstream := state.upstreamAt(target.String(), log)
	cfg.Server.Outage, cfg.Server.State = upstream.watch, &state.server
	protect, err := server.Middleware(runner, tenant, cfg.Server)
	if err != nil {
		return nil, err
	}
	upstream.prober.Store(new(newProber(target, cfg, loop)))
	state.upstream = upstream
	return &gateway{
		next: protect(newProxy(target, cfg, loop, log)), runner: runner, private: private,
		hasBase: strings.Trim(target.Path, "/") != "", loop: loop, loopLog: rate.Sometimes{Interval: time.Minute},
	}, nil
}

// gateway turns away the requests that must not be forwarded, protected or not.
type gateway struct {
	next    http.Handler
	runner  *store.Runner
	private privatePaths
	hasBase bool
	loop    loopMark
	loopLog rate.Sometimes
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.EscapedPath(); {
	case g.loop.isOn(r.Header):
		g.loopLog.Do(func() {
			g.runner.Logger().Error("the upstream leads back to this gateway, so no request can be served")
		})
		// The one who reads this is the gateway itself, which then frees the key.
		w.Header().Set(protocol.HeaderEffect, protocol.Effect(store.NoEffect))
		protocol.NewProblem(protocol.UpstreamUnreachable, "").Write(w)
	case g.hasBase && parentSegment.MatchString(path):
		// Below the base /api, "/../api/pay" would reach /pay without matching its route.
		g.refuse(w, protocol.NewProblem(protocol.AmbiguousPath, `This path has a ".." segment. Send it with that resolved.`))
	case g.private.reachedBy(path):
		g.refuse(w, protocol.NewProblem(protocol.NotFound, "There is nothing here. Check the path."))
	default:
		g.next.ServeHTTP(w, r)
	}
}

func (g *gateway) refuse(w http.ResponseWriter, p *protocol.Problem) {
	g.runner.CountRequest(p.Code.Outcome())
	p.Write(w)
}

// parentSegment finds what some server takes for ".." in an escaped path: after a slash
// or a backslash, escaped any number of times, and perhaps with parameters.
var parentSegment = regexp.MustCompile(`(?i)(/|%(25)*(2f|5c))(\.|%(25)*2e){2}($|[/;%])`)
