// Package tenancy describes tenant rules, so that a process can evaluate a rule that
// another one was started with. Package tenant makes such rules, and package server takes
// them as plain functions.
package tenancy

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"reflect"

	"github.com/idem/idem/store/record"
)

// ErrRejected is server.ErrUnknownTenant.
var ErrRejected = errors.New("unknown tenant")

// Challenge is an ErrRejected whose answer has a WWW-Authenticate header.
type Challenge struct {
	Err    error
	Header string
}

func (c *Challenge) Error() string { return c.Err.Error() }
func (c *Challenge) Unwrap() error { return c.Err }

// Func is server.TenantFunc.
type Func = func(*http.Request) (string, error)

// Spec is the part of a rule that decides its tenants. It is part of the stored format.
type Spec struct {
	// Rule is the canonical form, such as "jwt:sub", or Code.
	Rule string `json:"rule"`
	// Field is where an auth service's answer has the tenant, if not in a header.
	Field string `json:"field,omitempty"`
	// Path is set if the auth service is a call of the upstream. Another call may give another
	// kind of id, such as a user's for an account's.
	Path string `json:"path,omitempty"`
	// Plain tells that its tenants are bare names, as those of a main rule are.
	Plain bool `json:"plain,omitempty"`
}

// Code is the Rule of every function that package tenant did not make. Such functions
// can't be compared, so each is taken to give the tenants that another would.
const Code = "code"

// Name is record.Scoping.Rule.
func (s Spec) Name() string {
	name := s.Rule
	if s.Field != "" {
		name += " " + s.Field
	}
	if s.Path != "" {
		name += " at " + s.Path
	}
	return name
}

// Source is where one process found what a rule needs. It may differ between regions, and
// holds no secret.
type Source struct {
	// URL is an auth service's, a path on the upstream, or where a JWT's keys are.
	URL      string         `json:"url,omitempty"`
	Issuer   string         `json:"issuer,omitempty"`
	Audience string         `json:"audience,omitempty"`
	Proxies  []netip.Prefix `json:"proxies,omitempty"`
}

// Rule is a tenant rule at work.
type Rule struct {
	Spec
	Source Source
	// Rotates tells that the tenant is the credential itself, and changes with it.
	Rotates bool
	// Unverified tells that the rule takes callers at their word, or for all the same.
	Unverified bool
	Find       Func
	// Other returns another rule, with this one's settings as far as they serve. It is nil
	// for Code and Single.
	Other func(Spec, Source) (*Rule, error)
}

// Single is the rule under which all callers are one tenant. It needs no settings.
var Single = &Rule{Spec: Spec{Rule: "single"}, Unverified: true, Find: func(*http.Request) (string, error) { return record.SingleTenant, nil }}

type probeKey struct{}

// Tenant is the rule as a function, from which Of gets it back.
func (r *Rule) Tenant(request *http.Request) (string, error) {
	if found, probed := request.Context().Value(probeKey{}).(**Rule); probed {
		*found = r
		return "", nil
	}
	return r.Find(request)
}

// Of returns the rule whose Tenant method f is, or else f as Code. All values of one method
// share their code, so the comparison tells that it is safe to call f with a probe.
func Of(f Func) *Rule {
	rule := &Rule{Spec: Spec{Rule: Code}, Find: f}
	if reflect.ValueOf(f).Pointer() == reflect.ValueOf(rule.Tenant).Pointer() {
		_, _ = f(new(http.Request).WithContext(context.WithValue(context.Background(), probeKey{}, &rule)))
	}
	return rule
}
