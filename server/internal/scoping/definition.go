// Package scoping keeps a payment's record within reach when the settings change.
//
// A scoping is a table of routes with one tenant rule. The store holds the definition of
// each one that has made a record. This package writes those definitions, and evaluates a
// request under all of them, so that it meets its record under whichever made it.
package scoping

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/tenancy"
	"github.com/idem/idem/store/record"
)

// nameBytes is how much of a definition's hash names it.
const nameBytes = 6

// Route is what one route of a front end does to ids and fingerprints.
type Route struct {
	*identity.Rule
	IgnoreFields  []string
	NoFingerprint bool
	// Webhook is no part of a definition, since it changes neither.
	Webhook bool
}

// definition is record.Scoping.Definition, and so part of the stored format.
type definition struct {
	// Routes starts with the one for requests that match no pattern.
	Routes []route      `json:"routes"`
	Tenant tenancy.Spec `json:"tenant"`
	// Source is no part of the name.
	Source tenancy.Source `json:"source,omitzero"`
}

// route is a Route as it is stored. One that makes no record under the definition still
// takes its requests away from the others.
type route struct {
	Pattern string `json:"match,omitempty"`
	// Unprotected tells that it makes no record, and OtherRule that another scoping has those.
	Unprotected bool   `json:"unprotected,omitempty"`
	OtherRule   bool   `json:"other_rule,omitempty"`
	KeyHeader   string `json:"key_header,omitempty"`
	KeyQuery    string `json:"key_query,omitempty"`
	// KeyField is a key's only field, and KeyFields has several.
	KeyField      string   `json:"key_field,omitempty"`
	KeyFields     []string `json:"key_fields,omitempty"`
	ScopeHeaders  []string `json:"scope_headers,omitempty"`
	IgnoreFields  []string `json:"ignore_fields,omitempty"`
	NoFingerprint bool     `json:"no_fingerprint,omitempty"`
	// InJWT tells that IgnoreFields reach into a JWT, which otherwise counts by its bytes.
	InJWT bool `json:"in_jwt,omitempty"`
}

func (r *route) keyFields() []string {
	if r.KeyField != "" {
		return []string{r.KeyField}
	}
	return r.KeyFields
}

// inJWT is route.InJWT, but for format 1.
func (r Route) inJWT() bool { return len(r.IgnoreFields) > 0 && !r.NoFingerprint }

func (r Route) protected() bool { return r.Level >= identity.Optional }

// define returns the scoping of those routes that have a rule. rules has each route's.
// In format 1, a pattern's host did not join the scope, and a JWT counted by its bytes.
func define(routes []Route, rules []*tenancy.Rule, rule *tenancy.Rule, format1 bool) record.Scoping {
	d := definition{Tenant: rule.Spec}
	for i, r := range routes {
		stored := route{Pattern: r.StandardPattern, Unprotected: !r.protected(), OtherRule: r.protected() && rules[i].Spec != rule.Spec}
		if !stored.Unprotected && !stored.OtherRule {
			stored.KeyHeader, stored.KeyQuery, stored.KeyFields = http.CanonicalHeaderKey(r.KeyHeader), r.KeyQuery, r.KeyFields
			if len(r.KeyFields) == 1 {
				stored.KeyField, stored.KeyFields = r.KeyFields[0], nil
			}
			stored.ScopeHeaders, stored.InJWT = r.Scope(!format1), !format1 && r.inJWT()
			stored.IgnoreFields, stored.NoFingerprint = slices.Sorted(slices.Values(r.IgnoreFields)), r.NoFingerprint
		}
		d.Routes = append(d.Routes, stored)
	}
	slices.SortFunc(d.Routes, func(a, b route) int { return strings.Compare(a.Pattern, b.Pattern) })
	sum := sha256.Sum256(d.encode())
	d.Source = rule.Source
	return record.Scoping{Name: hex.EncodeToString(sum[:nameBytes]), Rule: rule.Name(), Summary: d.summary(), Definition: d.encode()}
}

func (d *definition) encode() []byte {
	value, _ := json.Marshal(d) // Strings, booleans and networks can't fail.
	return value
}

// summary helps an operator to tell scopings apart.
func (d *definition) summary() string {
	var sources []string
	for _, r := range d.Routes {
		if key := r.KeyHeader + r.KeyQuery + strings.Join(r.keyFields(), " and "); key != "" {
			sources = append(sources, "key in "+key)
		}
		for _, name := range r.ScopeHeaders {
			sources = append(sources, "scope "+name)
		}
	}
	slices.Sort(sources)
	return strings.Join(append([]string{fmt.Sprintf("routes: %d", len(d.Routes)-1)}, slices.Compact(sources)...), "; ")
}
