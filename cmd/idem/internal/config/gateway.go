package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
)

// gatewaySettings are those of GroupGateway.
type gatewaySettings struct {
	Upstream, Tenant, DefaultMode              string
	UpstreamHealth                             string
	FreeStatuses, DoubtStatuses, FinalStatuses []int
	RewriteHost                                bool
	TrustedProxies                             []netip.Prefix
	SelfService                                bool
	AuthField                                  string
	JWKSURL, JWTIssuer, JWTAudience            string
	CORSOrigins                                []string
	Breaker                                    server.Breaker
}

func (s *gatewaySettings) declareGateway(add declarer) {
	add("upstream", Text(&s.Upstream, "URL"), "the API to protect")
	add("upstream-health", Text(&s.UpstreamHealth, "PATH"), "after a failure, the upstream is back once a GET of this path answers 2xx (default a probe with OPTIONS /)")
	add("tenant", Text(&s.Tenant, "RULE"), "whose key a request carries: api-key[:HEADER], jwt:CLAIM, auth:PATH or auth:URL, header:NAME or single")
	add("default-mode", Choice(&s.DefaultMode, "MODE", modes...), "required, optional, observe or off, for requests whose route names no mode")
	add("free-statuses", statuses(&s.FreeStatuses), "more statuses that free the key, on every route")
	add("doubt-statuses", statuses(&s.DoubtStatuses), "more statuses that make a dead letter, on every route")
	add("final-statuses", statuses(&s.FinalStatuses), "more statuses that are stored and replayed, on every route")
	add("self-service", boolean(&s.SelfService), "let callers ask where their key stands, and cancel it, at /_idem/status and /_idem/cancel")
	add("rewrite-host", boolean(&s.RewriteHost), "send the upstream's own name as Host, not the caller's")
	add("trusted-proxies", networks(&s.TrustedProxies), "who may set X-Forwarded-* (default loopback) and the header of a header rule (no default)")
	add("auth-field", Text(&s.AuthField, "POINTER"), "where an auth rule finds the tenant in its JSON answer, such as /id (default the header X-Tenant-ID)")
	add("jwks-url", Text(&s.JWKSURL, "URL"), "where a jwt rule finds the signing keys")
	add("jwt-issuer", Text(&s.JWTIssuer, "TEXT"), "the iss that every token must have")
	add("jwt-audience", Text(&s.JWTAudience, "TEXT"), "the aud that every token must have")
	add("cors-origins", texts(&s.CORSOrigins, "ORIGINS"), "the origins whose pages may call, and read errors and replay headers")
	add("breaker-failures", Count(&s.Breaker.Failures, 0), "refuse a tenant's new keys on a route after this many new dead letters in a row; 0 never does")
	add("breaker-cooldown", Duration(&s.Breaker.Cooldown, time.Millisecond), "how long they are refused before one is let through")
}

func (p *Plan) planGateway(reconciler string, logger *slog.Logger) error {
	s := p.Settings
	if s.Upstream == "" {
		return nil
	}
	serviceTLS, serviceErr := s.serviceTLS()
	upstreamTLS, err := s.upstreamTLS(logger)
	if err = cmp.Or(serviceErr, err); err != nil {
		return err
	}
	rules, err := tenant.New(s.Tenant, tenant.Config{
		TrustedProxies: s.TrustedProxies, JWKSURL: s.JWKSURL, JWTIssuer: s.JWTIssuer, JWTAudience: s.JWTAudience,
		AuthField: s.AuthField, Upstream: tenant.Upstream{URL: s.Upstream, TLS: upstreamTLS, RewriteHost: s.RewriteHost, Wait: s.Wait},
		TLS: serviceTLS, Logger: logger,
	})
	if err = cmp.Or(err, s.checkProxies(s.Tenant)); err != nil {
		return s.Blame("tenant", err)
	}
	p.Rules, p.Tenant, p.Store.Config.TenantRule = rules, rules.Main(), rules.String()
	p.Gateway = &gateway.Config{
		Upstream: s.Upstream, HealthPath: s.UpstreamHealth, TLS: upstreamTLS, RewriteHost: s.RewriteHost, TrustedProxies: s.TrustedProxies,
		Server: server.Config{
			DefaultMode: server.Mode(s.DefaultMode), Wait: &s.Wait, MaxExecution: s.MaxExecution, Reconciler: reconciler,
			MaxBody: s.MaxBody, MaxBuffered: s.MaxBuffered, ClientTimeout: s.ClientTimeout,
			SelfService: s.SelfService, CORSOrigins: s.CORSOrigins, Breaker: s.Breaker,
			FreeStatuses: s.FreeStatuses, DoubtStatuses: s.DoubtStatuses, FinalStatuses: s.FinalStatuses,
		},
	}
	p.Gateway.Server.Breaker.Disabled = s.Breaker.Failures == 0
	for _, r := range s.routes {
		if err := p.addRoute(r, rules); err != nil {
			return err
		}
	}
	isAuth := func(rule string) bool { return strings.HasPrefix(strings.ToLower(strings.TrimSpace(rule)), "auth:") }
	hasAuth := isAuth(s.Tenant) || slices.ContainsFunc(s.routes, func(r *route) bool { return isAuth(r.tenant) })
	if err := s.require(hasAuth || s.AuthField == "", "auth-field", "only an auth rule uses it, as in --tenant auth:/v1/me"); err != nil {
		return err
	}
	p.Gateway.Private = p.privateURLs
	return p.checkGateway()
}

// checkGateway blames the setting behind whatever the gateway would refuse.
func (p *Plan) checkGateway() error {
	s := p.Settings
	err := cmp.Or(p.Gateway.Validate(), p.Gateway.Server.ValidateFor(p.Tenant))
	mistake, ok := errors.AsType[*server.ConfigError](err)
	switch {
	case !ok && (gateway.Config{Upstream: s.Upstream, TLS: p.Gateway.TLS}).Validate() == nil:
		// The upstream is valid, and the private URLs were checked earlier, so any error
		// is about the health path.
		return s.require(err == nil, "upstream-health", "give a path on the upstream, such as /healthz")
	case !ok:
		return s.Blame("upstream", err)
	case mistake.Route < 0:
		return s.Blame(cmp.Or(settingOf[mistake.Field], mistake.Field), mistake.Err)
	}
	return s.routes[mistake.Route].Blame(cmp.Or(settingOf[mistake.Field], mistake.Field), mistake.Err)
}

// checkProxies makes the operator vouch for the proxy of a header rule. Loopback is no
// safe default: a proxy on this host passes on a caller's own header unless told not to.
func (s *Settings) checkProxies(text string) error {
	rule, err := tenant.Parse(text)
	if header := rule.TrustedHeader(); header != "" && len(s.TrustedProxies) == 0 {
		return fmt.Errorf("whoever can set %s gets that tenant's responses, so this rule needs --trusted-proxies: "+
			"name a proxy that authenticates each caller and overwrites that header on every request, which a stock proxy does not", header)
	}
	return err
}

func (p *Plan) addRoute(r *route, rules *tenant.Rules) (err error) {
	s, out := p.Settings, r.Route
	out.Mode, out.NoFingerprint, out.DiscardBodies = server.Mode(r.mode), !r.fingerprint, !r.keepBodies
	if out.Wait = &s.Wait; r.Given("wait") {
		out.Wait = &r.wait
	}
	if err := r.require(!r.Webhook || !r.Given("fingerprint") || !r.fingerprint, "fingerprint", "a webhook has none, since a redelivery may differ in details"); err != nil {
		return err
	}
	if r.Given("self-service") {
		out.SelfService = &r.selfService
	}
	if r.tenant != "" {
		out.Tenant, err = rules.Func(r.tenant)
		if err = cmp.Or(err, s.checkProxies(r.tenant)); err != nil {
			return r.Blame("tenant", err)
		}
	}
	if r.schema != "" {
		if out.Validate, err = server.SchemaValidator(r.schema); err != nil {
			return r.Blame("schema", err)
		}
	}
	if out.Reconciler, err = p.routeReconciler(r); err != nil {
		return r.Blame("reconcile", err)
	}
	p.Gateway.Server.Routes = append(p.Gateway.Server.Routes, out)
	p.ShutdownTimeout = max(p.ShutdownTimeout, longestRequest(*out.Wait, cmp.Or(out.MaxExecution, s.MaxExecution)))
	return r.require(out.RerunWindow == 0 || out.Reconciler == server.Rerun, "rerun-window", "it needs 'reconcile: rerun' too")
}
