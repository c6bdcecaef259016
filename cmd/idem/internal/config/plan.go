package config

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/server/api"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqltx"
)

// storingMargin is time at shutdown for the last verdict to be stored.
const storingMargin = 5 * time.Second

// longestRequest is how long one request can hold up a shutdown. After the max
// execution, the gateway listens on for a late answer.
func longestRequest(wait, maxExecution time.Duration) time.Duration {
	return wait + maxExecution + max(store.DefaultListenTime, maxExecution) + storingMargin
}

// Plan is all that a server needs, checked as far as it can be without a connection.
type Plan struct {
	Settings *Settings
	Store    *Store
	// Gateway and API are nil if they are off.
	Gateway *gateway.Config
	Tenant  server.TenantFunc
	// Rules made Tenant, and the routes' functions.
	Rules *tenant.Rules
	API   *api.Config
	// Console is nil if the console is off.
	Console *admin.Tokens
	// TLS is for the gateway and the key API. Either is nil for plain HTTP.
	TLS, AdminTLS *tls.Config
	// ShutdownTimeout bounds the wait for open work.
	ShutdownTimeout time.Duration

	// privateURLs are the services that only idem may call.
	privateURLs []string
}

// Plan checks the settings of serve and reads every file that they name. It opens
// no port and creates nothing.
func (s *Settings) Plan(logger *slog.Logger) (p *Plan, err error) {
	if err := cmp.Or(
		s.require(s.Upstream == "" || s.Tenant != "", "tenant",
			"the gateway needs a tenant rule, since any guess would leak responses or charge twice: use api-key, jwt:CLAIM, auth:URL, header:NAME or single"),
		s.needs("upstream", "tenant", "upstream-cacert", "upstream-cert", "upstream-health", "rewrite-host", "self-service", "free-statuses", "doubt-statuses", "final-statuses"),
		s.require(s.Upstream != "" || len(s.routes) == 0, "routes", "routes are the gateway's, which needs --upstream"),
		s.needs("api-tokens", "api-listen"),
		s.needs("api-listen", "api-tokens"),
		s.require(s.Upstream+s.APIListen+s.AdminTokens != "", "upstream",
			"there is nothing to serve: give --upstream and --tenant for the gateway, or --api-listen and --api-tokens for the key API"),
	); err != nil {
		return nil, err
	}
	p = &Plan{Settings: s, ShutdownTimeout: longestRequest(s.Wait, s.MaxExecution)}
	if p.Store, err = s.Store(logger); err != nil {
		return nil, err
	}
	if p.TLS, p.AdminTLS, err = s.listenerTLS(logger); err != nil {
		return nil, err
	}
	reconciler, err := p.mainReconciler()
	if err = cmp.Or(err, p.planEvents(), p.checkAuditRetention()); err != nil {
		return nil, err
	}
	if err := cmp.Or(p.planGateway(reconciler, logger), p.planAPI(reconciler), p.planConsole(), p.checkEtcd()); err != nil {
		return nil, err
	}
	if err := p.checkUpstreamIsOther(); err != nil {
		return nil, err
	}
	p.ShutdownTimeout = cmp.Or(s.ShutdownTimeout, p.ShutdownTimeout)
	return p, nil
}

func (p *Plan) checkEtcd() error {
	if p.Store.Outside() {
		return p.Settings.Blame("etcd", p.Store.Etcd.Validate())
	}
	return p.Settings.Blame("peers", p.Store.Member.Validate())
}

func (p *Plan) checkAuditRetention() error {
	s, audit := p.Settings, p.Settings.Runner.AuditRetention
	return cmp.Or(
		s.require(audit == 0 || audit >= s.Runner.Retention, "audit-retention", "it includes the retention, so it must be at least --retention"),
		s.require(audit == 0 || p.Store.Archive != ArchiveNone, "audit-retention", "it needs an archive"),
	)
}

// Located refuses settings that don't say where the store is. Plan does not check that,
// since `idem config check` also takes a shared file that leaves it to each host.
func (s *Settings) Located() error {
	if s.DataDir == "" && len(s.Etcd) == 0 {
		return &Error{Err: errors.New("serve needs a store: give --data-dir DIR, or --etcd URLS for an outside cluster")}
	}
	return nil
}

// MayCreate reports whether the server may create its store. A lone one may only as a
// trial on loopback, since its empty directory may be a volume that was not mounted.
func (p *Plan) MayCreate() bool {
	s := p.Settings
	local := func(address string) bool { return address == "" || onLoopback("//"+address) }
	return p.Store.Outside() || len(s.Peers) > 0 || (s.Upstream == "" || local(s.Listen)) && local(s.AdminListen) && local(s.APIListen)
}

func (p *Plan) addWebhook(name, url string) (string, error) {
	reconciler, err := p.Settings.Webhook(name, url)
	p.Store.Config.Reconcilers, p.privateURLs = append(p.Store.Config.Reconcilers, reconciler), append(p.privateURLs, url)
	return name, err
}

func (p *Plan) mainReconciler() (name string, err error) {
	s := p.Settings
	switch word := strings.ToLower(s.Reconcile); {
	case word == "", word == server.NoReconciler:
		return "", nil
	case word == sqltx.Name, word == server.Rerun, hasLedger(s.Ledgers, s.Reconcile):
		return "", s.Blame("reconcile", fmt.Errorf("only a route can ask for %s, since it is safe only for an upstream that was written for it", s.Reconcile))
	default:
		name, err = p.addWebhook(webhook.DefaultName, s.Reconcile)
		return name, s.Blame("reconcile", err)
	}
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
	err = cmp.Or(p.Gateway.Validate(), p.Gateway.Server.ValidateFor(p.Tenant))
	mistake, ok := errors.AsType[*server.ConfigError](err)
	switch {
	case !ok && (gateway.Config{Upstream: s.Upstream, TLS: upstreamTLS}).Validate() == nil:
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

func (p *Plan) routeReconciler(r *route) (string, error) {
	switch name := strings.ToLower(r.reconcile); {
	case name == "", name == server.NoReconciler, name == server.Rerun:
		return name, nil
	case hasLedger(p.Store.Ledgers, r.reconcile):
		return r.reconcile, nil
	case name == sqltx.Name:
		return name, r.require(hasLedger(p.Store.Ledgers, name), "reconcile", "sqltx needs the ledger's database: give --sqltx DATABASE, with no name before it")
	case !strings.Contains(name, "://"):
		return "", errors.New("use an http(s) URL, sqltx, the NAME of a --sqltx NAME=DATABASE, rerun or none")
	}
	// Records store the reconciler's name. It is derived from the route's pattern and not
	// from the URL, so that the URL can change, or differ between regions.
	sum := sha256.Sum256([]byte(strings.Join(strings.Fields(r.Pattern), " ")))
	return p.addWebhook(fmt.Sprintf("%s-%x", webhook.DefaultName, sum[:6]), r.reconcile)
}

func (p *Plan) planAPI(reconciler string) error {
	s := p.Settings
	if s.APIListen == "" {
		return nil
	}
	tokens, err := api.LoadTokens(s.APITokens)
	p.API = &api.Config{
		Tokens: tokens, Reconciler: reconciler, Wait: &s.Wait, MaxExecution: s.MaxExecution,
		MaxBody: s.MaxBody, MaxBuffered: s.MaxBuffered,
	}
	return cmp.Or(s.Blame("api-tokens", err),
		s.require(s.MaxBuffered == 0 || s.MaxBuffered >= s.MaxBody, "max-buffered", "it must be at least --max-body"))
}

func (p *Plan) planConsole() (err error) {
	if p.Settings.AdminTokens != "" {
		p.Console, err = admin.LoadTokens(p.Settings.AdminTokens)
	}
	return p.Settings.Blame("admin-tokens", err)
}
