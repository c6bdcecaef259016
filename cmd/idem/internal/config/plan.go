package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/server/api"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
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
