package scoping

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/idem/idem/server/internal/tenancy"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// Set has a front end's own scopings, and the store's others. It is safe for concurrent use.
type Set struct {
	store *store.Scopings
	front store.FrontEnd
	// rules and own have an element for each of routes. In own it is nil if the route is not protected.
	routes []Route
	rules  []*tenancy.Rule
	own    []*record.Scoping

	latest atomic.Pointer[snapshot]
	// compiling guards compiled, which keeps a rule's caches while the list around it changes.
	compiling sync.Mutex
	compiled  map[string]*other
}

// snapshot is one version of the store's scopings.
type snapshot struct {
	stored []record.Scoping
	others []*other
}

// New changes nothing: the caller introduces FrontEnd to the store before it serves. The routes
// are in the order of their Index.
func New(scopings *store.Scopings, seat *store.Seat, routes []Route) *Set {
	s := &Set{store: scopings, routes: slices.Clone(routes), own: make([]*record.Scoping, len(routes))}
	for i, r := range routes {
		s.routes[i].IgnoreFields = slices.Sorted(slices.Values(r.IgnoreFields))
		s.rules = append(s.rules, tenancy.Of(r.Tenant))
	}
	front := store.FrontEnd{Seat: seat, Check: s.check}
	if main := s.rules[0]; main.Rule != tenancy.Code {
		front.TenantRule = main.Rule
	}
	bySpec := map[tenancy.Spec]*record.Scoping{}
	for i, r := range routes {
		if !r.protected() {
			continue
		}
		rule := s.rules[i]
		if bySpec[rule.Spec] == nil {
			own := define(routes, s.rules, rule, false)
			bySpec[rule.Spec] = &own
			front.Own, front.Format1 = append(front.Own, own), append(front.Format1, define(routes, s.rules, rule, true))
		}
		s.own[i] = bySpec[rule.Spec]
	}
	s.front = front
	return s
}

// FrontEnd describes the front end to the store.
func (s *Set) FrontEnd() store.FrontEnd { return s.front }

func (s *Set) snapshot() *snapshot {
	stored := s.store.Stored()
	if last := s.latest.Load(); last != nil && len(last.stored) == len(stored) && (len(stored) == 0 || &last.stored[0] == &stored[0]) {
		return last
	}
	s.compiling.Lock()
	defer s.compiling.Unlock()
	next, compiled := &snapshot{stored: stored}, map[string]*other{}
	for _, scoping := range stored {
		if slices.ContainsFunc(s.own, func(own *record.Scoping) bool { return own != nil && own.Name == scoping.Name }) {
			continue
		}
		o := s.compiled[scoping.Name]
		if o == nil {
			o = newOther(scoping, s.rules)
		}
		compiled[scoping.Name], next.others = o, append(next.others, o)
	}
	s.compiled = compiled
	s.latest.Store(next)
	return next
}

// unusable returns why a scoping can't be evaluated. A program may have several front ends
// for different requests, and a rule that only another of them has is that one's business. That
// does not hold for one that came before or after it in its seat, which got the same requests.
func (s *Set) unusable(o *other) error {
	if o.err == nil || o.scheme != nil && s.store.HasRule(o.Rule, s.front.Seat) {
		return nil
	}
	return o.fail(o.err)
}

// check is store.FrontEnd.Check.
func (s *Set) check() error {
	if !slices.ContainsFunc(s.own, func(own *record.Scoping) bool { return own != nil }) {
		return nil // It protects nothing.
	}
	for _, o := range s.snapshot().others {
		if err := s.unusable(o); err != nil {
			return err
		}
	}
	return nil
}
