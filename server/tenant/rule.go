// Package tenant decides whose key a request carries, by one of five rules:
//
//	api-key[:HEADER]  a hash of a long-lived credential
//	jwt:CLAIM         a claim of a verified bearer token
//	auth:URL[#NAME]   what an auth service answers; URL may be a path on the upstream
//	header:NAME       a header that a trusted proxy sets
//	single            everyone
//
// The tenant is hashed into each record's id, so the strings made here are part
// of the stored format. The main rule's names are used as they are ("acme").
// Every other tenant is qualified by its rule ("@header:X-Shop=acme"), so that a
// weak rule on one route can never produce a tenant of a stronger one.
package tenant

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
)

// maxName is the longest tenant name that a rule accepts, in bytes.
const maxName = 255

// The kinds of rule.
const (
	kindAPIKey = "api-key"
	kindJWT    = "jwt"
	kindAuth   = "auth"
	kindHeader = "header"
	kindSingle = "single"
)

// qualifiedMark starts every qualified tenant, and no plain one.
const qualifiedMark = "@"

var serviceName = regexp.MustCompile(`^[A-Za-z0-9_.-]*$`)

// Rule is a parsed tenant rule.
type Rule struct {
	kind string
	// arg is the header, the claim or the auth service's name. It never holds '='.
	arg string
	// url is where the auth service listens.
	url string
}

// Parse reads a rule. Its kind and header names may be in any letter case.
func Parse(text string) (Rule, error) {
	kind, arg, hasArg := strings.Cut(strings.TrimSpace(text), ":")
	rule := Rule{kind: strings.ToLower(kind), arg: strings.TrimSpace(arg)}
	switch rule.kind {
	case kindSingle:
		if hasArg {
			return Rule{}, errors.New("the tenant rule single takes no argument")
		}
	case kindAPIKey, kindHeader:
		if rule.kind == kindAPIKey && !hasArg {
			rule.arg = "Authorization"
		}
		if !httpguts.ValidHeaderFieldName(rule.arg) {
			return Rule{}, fmt.Errorf("the tenant rule %q needs a header name after the colon", text)
		}
		// net/http takes Host out of the header, so the rule would refuse every request.
		if rule.arg = http.CanonicalHeaderKey(rule.arg); rule.arg == "Host" {
			return Rule{}, errors.New("a caller can send any Host, so it cannot name a tenant: make it a route's scope header")
		}
	case kindJWT:
		if checkName(rule.arg) != nil || strings.Contains(rule.arg, "=") {
			return Rule{}, fmt.Errorf("the tenant rule %q needs a claim name without '=', as in jwt:sub", text)
		}
	case kindAuth:
		target, ok := parseHTTPURL(rule.arg)
		ok = ok || target != nil && target.Host == "" && strings.HasPrefix(rule.arg, "/") && !strings.HasPrefix(rule.arg, "//")
		if !ok || target.User != nil || !serviceName.MatchString(target.Fragment) {
			return Rule{}, errors.New("the tenant rule auth needs a path on the upstream, as in auth:/v1/me, or an http(s) URL without a password; " +
				"a #name after it may have letters, digits, '_', '.' and '-'")
		}
		rule.arg, target.Fragment = target.Fragment, ""
		rule.url = target.String()
	default:
		return Rule{}, fmt.Errorf("unknown tenant rule %q: use api-key, api-key:HEADER, jwt:CLAIM, auth:URL, header:NAME or single", kind)
	}
	return rule, nil
}

// String returns the canonical form, for store.Config.TenantRule. Two rules with
// the same form give the same tenants. It leaves out an auth service's URL, which
// may differ between regions and change over time.
func (r Rule) String() string {
	switch {
	case r.arg == "":
		return r.kind
	case r.kind == kindAuth:
		return r.kind + "#" + r.arg
	default:
		return r.kind + ":" + r.arg
	}
}

// parseCanonical reads what String writes. An auth rule then lacks its URL.
func parseCanonical(text string) (Rule, error) {
	if name, ok := strings.CutPrefix(text, kindAuth); ok {
		return Rule{kind: kindAuth, arg: strings.TrimPrefix(name, "#")}, nil
	}
	return Parse(text)
}

// TrustedHeader returns the header that a header rule believes, and "" for other rules.
func (r Rule) TrustedHeader() string {
	if r.kind != kindHeader {
		return ""
	}
	return r.arg
}

// qualify ties a name to the rule. The first '=' ends the rule, so no two pairs of
// rule and name give the same string.
func (r Rule) qualify(name string) string {
	return qualifiedMark + r.String() + "=" + name
}

func parseHTTPURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

func checkName(name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a tenant's name has 1 to %d bytes of UTF-8 and no control character", maxName)
	}
	return nil
}

// CheckPlain reports why name cannot be a plain tenant, which is what the main
// rule gives and what the key API's tokens name.
func CheckPlain(name string) error {
	if strings.HasPrefix(name, qualifiedMark) {
		return errors.New("a tenant's name may not start with " + qualifiedMark)
	}
	return checkName(name)
}
