package scoping

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/tenancy"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// Request is a request as scopings read it.
type Request interface {
	// HTTP returns it with a body that a tenant function is free to read.
	HTTP() *http.Request
	// Plain returns its decompressed body, for a key in a field.
	Plain() ([]byte, error)
	// Fingerprint returns its fingerprint without some fields.
	Fingerprint(ignore *fingerprint.Fields) (record.Fingerprint, error)
}

// Evaluation is one request under a Set. It asks each tenant rule at most once, and only
// for a scoping under which the request has a key.
type Evaluation struct {
	set     *Set
	request Request
	// route is the Index of the request's own route.
	route int
	// key, if set, is the request's key under every scoping that finds none in it.
	key     string
	tenants []tenantAnswer
}

type tenantAnswer struct {
	tenancy.Spec
	tenant string
	err    error
}

// Evaluate begins the evaluation of a request that a protected route has matched.
func (s *Set) Evaluate(r Request, own identity.Match) *Evaluation {
	return &Evaluation{set: s, request: r, route: own.Rule.Index}
}

// WithKey makes e the evaluation of a caller's question about a request, which lacks the body
// and gives the key by itself.
func (e *Evaluation) WithKey(key string) *Evaluation {
	e.key = key
	return e
}

// reading is what another scoping makes of a request, but for the tenant.
type reading struct {
	route         *otherRoute
	endpoint, key string
	// unknown tells that key can't be the one that the request had there.
	unknown bool
}

// read reports false if the scoping would have made no record of the request.
func (e *Evaluation) read(o *other, r *http.Request) (reading, bool) {
	m := o.scheme.Match(r)
	if m.Level < identity.Optional || o.routes[m.Rule.Index].OtherRule {
		return reading{}, false
	}
	key, _ := m.Key(r, e.request.Plain) // With an error there is no key.
	guessed := key == ""
	if key = cmp.Or(key, e.key); key == "" {
		return reading{}, false
	}
	endpoint, err := m.Endpoint(r)
	return reading{&o.routes[m.Rule.Index], endpoint, key, guessed && m.Rule.JoinsKey()}, err == nil
}

// HasOtherKey reports whether the request has a key under another scoping. It may then be
// a retry, though it has none under the front end's own.
func (e *Evaluation) HasOtherKey() bool {
	return slices.ContainsFunc(e.set.snapshot().others, func(o *other) bool {
		if o.scheme == nil {
			return false
		}
		_, ok := e.read(o, e.request.HTTP())
		return ok
	})
}

// Scope returns the request's scopes, given its own. If that has no key, it is left out.
// With an *Error, a scope may be missing: a record under the others still answers the
// request, but it must not start.
func (e *Evaluation) Scope(own identity.Identity) (scoped *record.Scoped, missing error) {
	now, rule := e.set.snapshot(), e.set.rules[e.route]
	if e.tenants == nil {
		e.tenants = []tenantAnswer{{Spec: rule.Spec, tenant: own.Tenant}}
	}
	scoped = &record.Scoped{Own: e.set.own[e.route], Under: now.stored}
	add := func(by *tenancy.Rule, name string, id identity.Identity, on *otherRoute) {
		scope := record.Scope{
			Tenant: id.Tenant, Endpoint: id.Endpoint, Key: id.Key, Rule: name,
			// Such a rule may have been replaced because it let one caller pass for another.
			Withheld: by.Unverified && by.Rule != rule.Rule,
			Twins:    by.Rotates && protocol.RandomKey(id.Key),
		}
		if scope.Twins && on != nil && !on.sumsLike(e.set.routes[e.route]) {
			// A request that has no fingerprint there has made no record there.
			scope.TwinFingerprint, scope.OtherFingerprint = e.sum(on)
		}
		if id.Key != "" && id.Tenant != "" && !slices.Contains(scoped.Scopes, scope) {
			scoped.Scopes = append(scoped.Scopes, scope)
		}
	}
	add(rule, scoped.Own.Rule, own, nil)
	if len(now.others) == 0 && !e.set.routes[e.route].Webhook {
		return scoped, nil
	}
	r := e.request.HTTP()
	scoped.Fingerprint = func(name string) (record.Fingerprint, bool) { return e.fingerprint(now, name, r, own.Key) }
	for _, o := range now.others {
		if o.scheme == nil {
			missing = cmp.Or(missing, e.set.unusable(o))
			continue
		}
		found, ok := e.read(o, r)
		if !ok {
			continue
		}
		if o.rule == nil {
			missing = cmp.Or(missing, e.set.unusable(o))
			continue
		}
		if found.unknown {
			missing = cmp.Or(missing, o.fail(errJoined))
			continue
		}
		tenant, err := e.tenant(o.rule)
		if err != nil && !errors.Is(err, tenancy.ErrRejected) {
			missing = cmp.Or(missing, o.fail(err))
		}
		if err == nil {
			add(o.rule, o.Rule, identity.Identity{Tenant: tenant, Endpoint: found.endpoint, Key: found.key}, found.route)
		}
	}
	return scoped, missing
}

func (e *Evaluation) tenant(rule *tenancy.Rule) (string, error) {
	i := slices.IndexFunc(e.tenants, func(a tenantAnswer) bool { return a.Spec == rule.Spec })
	if i < 0 {
		tenant, err := rule.Find(e.request.HTTP())
		i, e.tenants = len(e.tenants), append(e.tenants, tenantAnswer{rule.Spec, tenant, err})
	}
	return e.tenants[i].tenant, e.tenants[i].err
}

// fingerprint is record.Scoped.Fingerprint. On a webhook's route, a record of the request's own
// key is its event, even if the route had a fingerprint then and the redelivery differs.
func (e *Evaluation) fingerprint(now *snapshot, name string, r *http.Request, ownKey string) (record.Fingerprint, bool) {
	webhook := e.set.routes[e.route].Webhook
	i := slices.IndexFunc(now.others, func(o *other) bool { return o.Name == name && o.scheme != nil })
	if i < 0 {
		return record.AnyFingerprint, webhook && name == e.set.own[e.route].Name
	}
	o := now.others[i]
	if webhook {
		if found, ok := e.read(o, r); ok && found.key == ownKey {
			return record.AnyFingerprint, true
		}
	}
	return e.sum(&o.routes[o.scheme.Match(r).Rule.Index])
}

// sum returns the request's fingerprint on another scoping's route, and false if it has none.
func (e *Evaluation) sum(route *otherRoute) (record.Fingerprint, bool) {
	if route.Unprotected || route.OtherRule || route.NoFingerprint {
		return record.Fingerprint{}, route.NoFingerprint
	}
	sum, err := e.request.Fingerprint(route.ignore)
	return sum, err == nil
}
