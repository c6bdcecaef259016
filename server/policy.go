package server

import (
	"cmp"
	"context"
	"errors"

	"github.com/idem/idem/server/internal/breaker"
	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/labels"
	"github.com/idem/idem/server/internal/scoping"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// policy is a Config at work: how a request gets its id and its route, what that route
// asks of the store, and whose claims are stopped. It writes no response, so it serves a
// front end of any protocol.
type policy struct {
	config Config // with its defaults filled in
	scheme *identity.Scheme
	// routes are in the order of the scheme's rules, so the first is for requests that
	// match no pattern.
	routes   []*route
	breakers *breaker.Set
	scopings *scoping.Set
}

// route is a Route that has been checked, with its defaults filled in.
type route struct {
	Route
	index    int // in Config.Routes; -1 for requests that match no route
	level    identity.Level
	ignore   *fingerprint.Fields
	outcomes protocol.Policy
	labels   labels.Sources
}

func newPolicy(runner *store.Runner, tenant TenantFunc, config Config) (*policy, error) {
	p, err := compile(config, tenant)
	if err != nil {
		return nil, err
	}
	for _, rt := range p.routes {
		if err := rt.checkNeeds(runner.Store()); err != nil {
			return nil, err
		}
	}
	p.scopings = p.scopingsOn(runner)
	if err := runner.Scopings().Introduce(context.Background(), p.scopings.FrontEnd()); err != nil {
		return nil, err
	}
	// Last, so that settings which are refused leave the state as it was.
	state := p.config.State
	state.budget.limit.Store(p.config.MaxBuffered)
	state.breakers = state.breakers.Next(breaker.Config(p.config.Breaker), p.config.Outage, runner.Logger())
	p.breakers = state.breakers
	runner.WatchUpstream(p.breakers.Upstream)
	for _, rt := range p.routes {
		if rt.level != identity.Off {
			runner.ExpectRoute(rt.Pattern)
		}
	}
	return p, nil
}

func (p *policy) scopingsOn(runner *store.Runner) *scoping.Set {
	var routes []scoping.Route
	for i, rule := range p.scheme.Rules() {
		rt := p.routes[i]
		routes = append(routes, scoping.Route{Rule: rule, IgnoreFields: rt.IgnoreFields, NoFingerprint: rt.NoFingerprint, Webhook: rt.Webhook})
	}
	return scoping.New(runner.Scopings(), &p.config.State.seat, routes)
}

func (p *policy) routeOf(m identity.Match) *route { return p.routes[m.Rule.Index] }

// checkNeeds reports what a route needs of this process and does not find.
func (rt *route) checkNeeds(s *store.Store) error {
	if rt.Tenant == nil && rt.level != identity.Off {
		return rt.mistake("Tenant", errors.New("a tenant function is needed, since any guess would either leak responses or charge twice"))
	}
	if rt.Reconciler == "" {
		return nil
	}
	reconciler, ok := s.Reconciler(rt.Reconciler)
	return rt.mistake("Reconciler", cmp.Or(
		unless(ok, "the store has no reconciler named %q", rt.Reconciler),
		unless(!reconciler.Fences || rt.index >= 0, routeOnly, rt.Reconciler),
	))
}

// request returns what the store is asked for an identity, but for the fingerprint.
func (rt *route) request(id identity.Identity) store.Request {
	return store.Request{
		Tenant: id.Tenant, Endpoint: id.Endpoint, Key: id.Key, Route: rt.Pattern, Discard: rt.DiscardBodies,
		Wait: *rt.Wait, MaxExecution: rt.MaxExecution, Reconciler: rt.Reconciler, RerunWindow: rt.RerunWindow,
	}
}

// fingerprint leaves out what the route ignores.
func (rt *route) fingerprint(r fingerprint.Request) (store.Fingerprint, error) {
	if rt.NoFingerprint {
		return store.Fingerprint{}, nil
	}
	r.Ignore = rt.ignore
	return fingerprint.Sum(r)
}
