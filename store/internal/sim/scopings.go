package sim

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/idem/idem/store/record"
)

// naming is how a key's requests get their ids.
type naming uint8

const (
	// given means that the caller gives the scope, so that there is one id.
	given naming = iota
	// scoped means that a front end makes the id, under the scoping of its process.
	scoped
	// rotating is scoped with a random key, whose requests come with either of two credentials.
	rotating
)

const (
	tenantRule = "api-key"
	// maxScopings bounds how many one run has.
	maxScopings = 8
)

// changeScoping gives one process new settings, or those that some process has had.
func changeScoping(w *world, p *process) {
	if p.scoping = w.rand.IntN(w.lastScoping + 1); w.lastScoping+1 < maxScopings && w.chance(0.7) {
		w.lastScoping++
		p.scoping = w.lastScoping
	}
}

// endpointUnder gives most scopings an id of their own, and some the same.
func endpointUnder(scoping string) string {
	n, _ := strconv.Atoi(scoping) // Each name is a number.
	return "endpoint " + strconv.Itoa(n%5)
}

// scope does what package server does: it evaluates a request under its process's scoping,
// and under those that the store had when that process last looked.
func (t *task) scope(req record.Request) record.Request {
	k := t.key
	if k.naming == given {
		return req
	}
	own := record.Scoping{Name: strconv.Itoa(t.process.scoping), Rule: tenantRule, Definition: json.RawMessage("{}")}
	req.Endpoint, req.Scoped = endpointUnder(own.Name), &record.Scoped{Own: &own, Under: t.process.pair.Settings.Current().Scopings}
	for _, s := range slices.Concat([]record.Scoping{own}, req.Scoped.Under) {
		scope := record.Scope{Tenant: req.Tenant, Endpoint: endpointUnder(s.Name), Key: req.Key, Rule: s.Rule, Twins: k.naming == rotating}
		req.Scoped.Scopes = append(req.Scoped.Scopes, scope)
	}
	t.world.byID[record.NewID(req.Tenant, req.Endpoint, req.Key)] = k
	return req
}
