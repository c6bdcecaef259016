package tenant

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/peer"
	"github.com/idem/idem/server/internal/tenancy"
	"github.com/idem/idem/store/record"
)

// Bounds on calls to the key server and to auth services.
const (
	callTimeout  = 3 * time.Second
	maxCallConns = 256
)

// Config holds what the rules need besides their own text.
type Config struct {
	// TrustedProxies may set the header of a header rule. The default is loopback.
	// Each must overwrite that header on every request, which a stock proxy does not.
	TrustedProxies []netip.Prefix
	// A jwt rule needs all three: where the signing keys are published, and the
	// "iss" and "aud" that every token must have.
	JWKSURL, JWTIssuer, JWTAudience string
	// AuthField is a JSON Pointer, such as "/id", to the tenant in an auth service's answer.
	// With it, an API's own "who am I" call serves as one. By default the tenant is in the
	// answer's X-Tenant-ID.
	AuthField string
	// Upstream is for an auth rule whose URL is only a path.
	Upstream Upstream
	// TLS is for calls to the key server and to auth services. The default trusts
	// the system's roots.
	TLS *tls.Config
	// Logger is told when the keys can't be fetched. The default is slog.Default().
	Logger *slog.Logger
}

// Upstream is the API behind a gateway.
type Upstream struct {
	// URL, TLS and RewriteHost are as in gateway.Config.
	URL         string
	TLS         *tls.Config
	RewriteHost bool
	// Wait is how long a request waits for an upstream that is away, as during a deploy.
	Wait time.Duration
}

// source finds the name in a request. Its errors are as a server.TenantFunc's.
type source func(*http.Request) (string, error)

// unknown says why a request has no tenant, in words that its caller will see.
func unknown(format string, args ...any) error {
	return fmt.Errorf("%w: %s", server.ErrUnknownTenant, fmt.Sprintf(format, args...))
}

// Rules makes the tenant functions of one server: that of its main rule, and
// those of routes with a rule of their own. It makes no call and starts no
// goroutine until a request arrives. It is safe for concurrent use.
type Rules struct {
	main     Rule
	mainFunc server.TenantFunc
	cfg      Config
	client   *http.Client
	keys     *keySet
	upstream upstream

	mu       sync.Mutex
	authURLs map[string]string // by service name
}

// New returns the rules of a server whose main rule is given.
func New(mainRule string, cfg Config) (*Rules, error) {
	main, err := Parse(mainRule)
	if err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	s := &Rules{main: main, cfg: cfg, authURLs: map[string]string{}, client: newClient(cfg.TLS)}
	s.keys = &keySet{url: cfg.JWKSURL, client: s.client, log: cfg.Logger}
	s.upstream = upstream{cfg.Upstream, newClient(cfg.Upstream.TLS)}
	if s.mainFunc, err = s.Func(mainRule); err != nil {
		return nil, err
	}
	return s, nil
}

func newClient(config *tls.Config) *http.Client {
	return &http.Client{
		Timeout: callTimeout,
		// An auth service's redirect is a refusal, and credentials go nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig:     config.Clone(),
			MaxConnsPerHost:     maxCallConns,
			MaxIdleConnsPerHost: maxCallConns,
			IdleConnTimeout:     30 * time.Second,
		},
	}
}

// Succeed is for rules that replace earlier ones while serving. They fetch the signing keys again
// at once, and meanwhile use those that the earlier ones had from the same URL, so a key server
// that is down stops no more requests than it would have.
func (s *Rules) Succeed(earlier *Rules) {
	if keys := earlier.keys.latest.Load(); keys != nil && earlier.keys.url == s.keys.url {
		s.keys.latest.CompareAndSwap(nil, keys)
		s.keys.start()
	}
}

// String returns the main rule's canonical form, for store.Config.TenantRule.
func (s *Rules) String() string { return s.main.String() }

// Main returns the main rule's function.
func (s *Rules) Main() server.TenantFunc { return s.mainFunc }

// Func returns the function of a route's own rule. Its tenants are apart from
// those of every different rule.
func (s *Rules) Func(text string) (server.TenantFunc, error) {
	rule, err := Parse(text)
	if err != nil {
		return nil, err
	}
	// A hash is no use to people, so it need not depend on which rule is the main one.
	spec := tenancy.Spec{Rule: rule.String(), Plain: rule.String() == s.main.String() && rule.kind != kindAPIKey && rule.kind != kindSingle}
	if rule.kind == kindAuth {
		spec.Field, spec.Path = s.cfg.AuthField, upstreamPath(rule.url)
		if s.authURL(rule.arg, rule.url) != rule.url {
			return nil, errors.New("two auth services would share their tenants: give one a name, as in auth:URL#partners")
		}
	}
	built, err := s.build(rule, spec, s.ownSource(rule))
	if err != nil {
		return nil, err
	}
	return built.Tenant, nil
}

// upstreamPath returns "" for a whole URL. It leaves out a query, which may hold a secret.
func upstreamPath(authURL string) string {
	if !strings.HasPrefix(authURL, "/") {
		return ""
	}
	path, _, _ := strings.Cut(authURL, "?")
	return path
}

// authURL returns the URL of the auth service that has a name. The first that is given stays.
func (s *Rules) authURL(name, given string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.authURLs[name] = cmp.Or(s.authURLs[name], given)
	return s.authURLs[name]
}

// ownSource is where this server finds what a rule needs.
func (s *Rules) ownSource(rule Rule) tenancy.Source {
	switch rule.kind {
	case kindHeader:
		return tenancy.Source{Proxies: peer.Trusted(s.cfg.TrustedProxies).Networks()}
	case kindJWT:
		return tenancy.Source{URL: s.cfg.JWKSURL, Issuer: s.cfg.JWTIssuer, Audience: s.cfg.JWTAudience}
	}
	return tenancy.Source{URL: rule.url}
}

// other is tenancy.Rule.Other. stored is the source of the process that first used the rule.
func (s *Rules) other(spec tenancy.Spec, stored tenancy.Source) (*tenancy.Rule, error) {
	rule, err := parseCanonical(spec.Rule)
	if err != nil {
		return nil, err
	}
	from := s.ownSource(rule)
	switch {
	case rule.kind == kindHeader:
		from.Proxies = slices.Concat(from.Proxies, stored.Proxies)
	case rule.kind == kindAuth && spec.Field == s.cfg.AuthField && spec.Path == upstreamPath(s.authURL(rule.arg, "")):
		from.URL = cmp.Or(s.authURL(rule.arg, ""), stored.URL)
	case from.URL == "":
		from = stored
	}
	if from.URL == "" && (rule.kind == kindAuth || rule.kind == kindJWT) {
		return nil, errors.New("its URL was not stored, since it has a query or a password, and this process does not have that rule")
	}
	return s.build(rule, spec, from)
}

func (s *Rules) build(rule Rule, spec tenancy.Spec, from tenancy.Source) (*tenancy.Rule, error) {
	built := &tenancy.Rule{
		Spec: spec, Source: from, Other: s.other,
		Rotates: rule.kind == kindAPIKey, Unverified: rule.kind == kindSingle || rule.kind == kindHeader,
	}
	if u, err := url.Parse(from.URL); err != nil || u.User != nil || u.RawQuery != "" {
		built.Source.URL = "" // Either may hold a secret, and the source is stored.
	}
	if rule.kind == kindSingle {
		built.Find = tenancy.Single.Find
		return built, nil
	}
	find, err := s.source(rule, spec.Field, from)
	if err != nil {
		return nil, err
	}
	built.Find = func(r *http.Request) (string, error) {
		name, err := find(r)
		if err != nil {
			return "", err
		}
		if err := checkName(name); err != nil {
			return "", unknown("%v", err)
		}
		if spec.Plain && !strings.HasPrefix(name, qualifiedMark) {
			return name, nil
		}
		return rule.qualify(name), nil
	}
	return built, nil
}

func (s *Rules) source(rule Rule, field string, from tenancy.Source) (source, error) {
	switch rule.kind {
	case kindAPIKey:
		return apiKey(rule.arg), nil
	case kindHeader:
		return trustedHeader(rule.arg, from.Proxies), nil
	case kindJWT:
		if _, ok := parseHTTPURL(from.URL); !ok || from.Issuer == "" || from.Audience == "" {
			return nil, fmt.Errorf("the tenant rule %s needs an http(s) JWKS URL, an issuer and an audience: %w", rule, record.PassJWTSettings)
		}
		keys := s.keys
		if from.URL != keys.url {
			keys = &keySet{url: from.URL, client: s.client, log: s.cfg.Logger}
		}
		return verifiedClaim(rule.arg, from, keys), nil
	}
	service, err := newAuthService(from.URL, field, s.cfg.TrustedProxies, s.client, s.upstream)
	if err != nil {
		return nil, err
	}
	return service.ask, nil
}
