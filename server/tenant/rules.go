package tenant

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/idem/idem/server"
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
	// TLS is for calls to the key server and to auth services. The default trusts
	// the system's roots.
	TLS *tls.Config
	// Logger is told when the keys can't be fetched. The default is slog.Default().
	Logger *slog.Logger
}

// source finds the name in a request. Its errors are as a server.TenantFunc's.
type source func(*http.Request) (string, error)

// unknown says why a request has no tenant, in words that its caller will see.
func unknown(format string, args ...any) error {
	return fmt.Errorf("%w: %s", server.ErrUnknownTenant, fmt.Sprintf(format, args...))
}

// Rules makes the tenant functions of one server: that of its main rule, and
// those of routes with a rule of their own. It makes no call and starts no
// goroutine until a request arrives. Its functions are safe for concurrent use;
// Func itself is not.
type Rules struct {
	main     Rule
	mainFunc server.TenantFunc
	cfg      Config
	client   *http.Client
	keys     *keySet
	authURLs map[string]string // by service name
}

// New returns the rules of a server whose main rule is given.
func New(mainRule string, cfg Config) (*Rules, error) {
	main, err := Parse(mainRule)
	if err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	s := &Rules{main: main, cfg: cfg, authURLs: map[string]string{}, client: &http.Client{
		Timeout: callTimeout,
		// An auth service's redirect is a refusal, and credentials go nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig:     cfg.TLS.Clone(),
			MaxConnsPerHost:     maxCallConns,
			MaxIdleConnsPerHost: maxCallConns,
			IdleConnTimeout:     30 * time.Second,
		},
	}}
	if s.mainFunc, err = s.Func(mainRule); err != nil {
		return nil, err
	}
	return s, nil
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
	if rule.kind == kindSingle {
		return func(*http.Request) (string, error) { return qualifiedMark + kindSingle, nil }, nil
	}
	find, err := s.source(rule)
	if err != nil {
		return nil, err
	}
	// A hash is no use to people, so it need not depend on which rule is the main one.
	plain := rule.String() == s.main.String() && rule.kind != kindAPIKey
	return func(r *http.Request) (string, error) {
		name, err := find(r)
		if err != nil {
			return "", err
		}
		if err := checkName(name); err != nil {
			return "", unknown("%v", err)
		}
		if plain && !strings.HasPrefix(name, qualifiedMark) {
			return name, nil
		}
		return rule.qualify(name), nil
	}, nil
}

func (s *Rules) source(rule Rule) (source, error) {
	switch rule.kind {
	case kindAPIKey:
		return apiKey(rule.arg), nil
	case kindHeader:
		return trustedHeader(rule.arg, s.cfg.TrustedProxies), nil
	case kindJWT:
		if _, ok := parseHTTPURL(s.cfg.JWKSURL); !ok || s.cfg.JWTIssuer == "" || s.cfg.JWTAudience == "" {
			return nil, fmt.Errorf("the tenant rule %s needs an http(s) JWKS URL, an issuer and an audience: %w", rule, record.PassJWTSettings)
		}
		if s.keys == nil {
			s.keys = &keySet{url: s.cfg.JWKSURL, client: s.client, log: s.cfg.Logger}
		}
		return verifiedClaim(rule.arg, s.cfg, s.keys), nil
	default:
		if other, ok := s.authURLs[rule.arg]; ok && other != rule.url {
			return nil, errors.New("two auth services would share their tenants: give one a name, as in auth:URL#partners")
		}
		s.authURLs[rule.arg] = rule.url
		return authService{url: rule.url, client: s.client, proxies: s.cfg.TrustedProxies}.ask, nil
	}
}
