package scoping

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/tenancy"
	"github.com/idem/idem/store/record"
)

var (
	errJoined = errors.New("it makes this route's key of several fields, which a caller's question does not have")
	errCode   = errors.New("its tenants come from a function in a Go program")
	errNoRule = errors.New("this program's tenants come from a function of its own, and not from package tenant")
)

// other is a stored scoping that is not the front end's own, made ready for requests.
type other struct {
	*record.Scoping
	// scheme is nil if the definition can't be read. routes has one for each of its rules.
	scheme *identity.Scheme
	routes []otherRoute
	// rule is nil if it can't be evaluated here, and err then says why.
	rule *tenancy.Rule
	err  error
}

type otherRoute struct {
	route
	ignore *fingerprint.Fields
}

// sumsLike reports whether the route gives the fingerprints that own does, whose fields are sorted.
func (r *otherRoute) sumsLike(own Route) bool {
	return r.NoFingerprint == own.NoFingerprint && r.InJWT == own.inJWT() && slices.Equal(r.IgnoreFields, own.IgnoreFields)
}

// newOther takes the front end's own rules, from which it gets the scoping's.
func newOther(stored record.Scoping, rules []*tenancy.Rule) *other {
	o := &other{Scoping: &stored}
	var d definition
	decoder := json.NewDecoder(bytes.NewReader(stored.Definition))
	decoder.DisallowUnknownFields() // What a later idem adds may shape its ids.
	err := decoder.Decode(&d)
	if err == nil {
		err = o.compile(d.Routes)
	}
	if err != nil {
		o.scheme, o.err = nil, fmt.Errorf("this idem can't read it, so upgrade idem: %w", err)
		return o
	}
	o.rule, o.err = findRule(d, rules)
	return o
}

func (o *other) compile(routes []route) error {
	if len(routes) == 0 || routes[0].Pattern != "" {
		return errors.New("it has no default route")
	}
	for _, r := range routes {
		level := identity.Optional
		if r.Unprotected {
			level = identity.Off
		}
		if o.scheme == nil {
			o.scheme = identity.NewScheme(level, nil)
		} else if wrong := o.scheme.Add(identity.Spec{
			Pattern: r.Pattern, Level: level, KeyHeader: r.KeyHeader, KeyQuery: r.KeyQuery, KeyFields: r.keyFields(),
			ScopeHeaders: r.ScopeHeaders, HostApart: true,
		}); wrong != nil {
			return wrong
		}
		ignore, err := fingerprint.NewFields(r.IgnoreFields)
		if err != nil {
			return err
		}
		if !r.InJWT {
			ignore = ignore.OutsideJWT()
		}
		o.routes = append(o.routes, otherRoute{r, ignore})
	}
	return nil
}

// findRule prefers a rule that the front end has, since its settings are those of this
// region and of today.
func findRule(d definition, rules []*tenancy.Rule) (*tenancy.Rule, error) {
	for _, rule := range rules {
		if rule.Spec == d.Tenant && rule.Find != nil {
			return rule, nil
		}
	}
	switch d.Tenant.Rule {
	case tenancy.Code:
		return nil, errCode
	case tenancy.Single.Rule:
		return tenancy.Single, nil
	}
	for _, rule := range rules {
		if rule.Other != nil {
			return rule.Other(d.Tenant, d.Source)
		}
	}
	return nil, errNoRule
}

// fail names the scoping in the reason why it could not be evaluated.
func (o *other) fail(cause error) error {
	return &Error{Scoping: o.Name, Rule: o.Rule, cause: cause}
}

// Error means that a request's id under a stored scoping can't be told, so its key can't be
// shown to be free.
type Error struct {
	Scoping, Rule string
	cause         error
}

func (e *Error) Error() string {
	return fmt.Sprintf("cannot evaluate the store's scoping %s, with the tenant rule %s: %v: put that right, or %v", e.Scoping, e.Rule, e.cause, record.DropScoping)
}

// Unwrap gives the remedy alone. The cause may be a tenant rule's answer, which is not for
// this caller.
func (e *Error) Unwrap() error { return record.DropScoping }
