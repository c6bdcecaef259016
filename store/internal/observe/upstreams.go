package observe

import (
	"slices"
	"sync"
	"weak"
)

// Upstream is asked at each scrape, so its functions must not wait.
type Upstream struct {
	// Down reports whether new keys are held back because the upstream fails its probe.
	Down func() bool
	// OpenBreakers counts the pairs of a tenant and a route whose new keys are refused.
	OpenBreakers func() int
}

// Upstreams are those of a process's front ends. A front end is a handler with no Close, so
// they are held weakly: one that has been replaced leaves with the next garbage collection.
type Upstreams struct {
	mu  sync.Mutex
	all []weak.Pointer[Upstream]
}

// Add does not keep u alive. Adding it again changes nothing.
func (s *Upstreams) Add(u *Upstream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(slices.DeleteFunc(s.all, func(p weak.Pointer[Upstream]) bool { return p.Value() == nil || p.Value() == u }), weak.Make(u))
}

// Down reports whether any is.
func (s *Upstreams) Down() (down bool) {
	s.each(func(u *Upstream) { down = u.Down() || down })
	return down
}

// OpenBreakers sums theirs.
func (s *Upstreams) OpenBreakers() (n int) {
	s.each(func(u *Upstream) { n += u.OpenBreakers() })
	return n
}

func (s *Upstreams) each(visit func(*Upstream)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.all {
		if u := p.Value(); u != nil {
			visit(u)
		}
	}
}
