package server

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/spelling"
)

// maxPath bounds the cost of reading a path in several ways.
const maxPath = 16 << 10

// level is a Mode, in order of how much it protects.
type level int

const (
	levelOff level = iota
	levelObserve
	levelOptional
	levelRequired
)

func protectable(method string) bool {
	return method == http.MethodPost || method == http.MethodPatch || method == http.MethodPut || method == http.MethodDelete
}

// pattern is a ServeMux pattern, taken apart.
type pattern struct {
	method, host string
	segments     []string // unescaped; "" is a wildcard
	subtree      bool     // it also matches longer paths
}

// parsePattern also returns the pattern with its method and host in standard case.
// It leaves the checking to ServeMux.
func parsePattern(text string) (pattern, string) {
	var p pattern
	text = strings.TrimSpace(text)
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		p.method, text = strings.ToUpper(text[:i]), strings.TrimSpace(text[i:])
	}
	host, _, _ := strings.Cut(text, "/")
	path := text[len(host):]
	p.host = strings.ToLower(host)
	p.subtree = strings.HasSuffix(path, "/") || strings.HasSuffix(path, "...}")
	for segment := range strings.SplitSeq(path, "/") {
		switch {
		case segment == "" || segment == "{$}" || strings.HasSuffix(segment, "...}"):
		case segment[0] == '{':
			p.segments = append(p.segments, "")
		default:
			p.segments = append(p.segments, spelling.Unescape(segment))
		}
	}
	return p, strings.TrimSpace(p.method + " " + p.host + path)
}

// folded writes the pattern so that it matches the paths that spelling.Fold writes.
func (p pattern) folded() string {
	var path string
	for i, segment := range p.segments {
		if segment == "" {
			path += fmt.Sprintf("/{w%d}", i)
		} else {
			path += spelling.Fold([]string{segment})
		}
	}
	if p.subtree {
		path += "/"
	} else if path == "" {
		path = "/{$}"
	}
	return strings.TrimSpace(p.method + " " + p.host + path)
}

// covers reports whether p matches every path that other does.
func (p pattern) covers(other pattern) bool {
	if len(p.segments) > len(other.segments) || !p.subtree && (other.subtree || len(p.segments) < len(other.segments)) {
		return false
	}
	for i, segment := range p.segments {
		if segment != "" && !strings.EqualFold(segment, other.segments[i]) {
			return false
		}
	}
	return true
}

// endsInName reports whether the pattern's paths all end in one fixed segment.
func (p pattern) endsInName() bool {
	return !p.subtree && len(p.segments) > 0 && p.segments[len(p.segments)-1] != ""
}

// respell gives a matching path the pattern's own spelling of each fixed segment.
func (p pattern) respell(segments []string) []string {
	segments = slices.Clone(segments)
	for i, segment := range p.segments {
		if segment != "" && i < len(segments) {
			segments[i] = segment
		}
	}
	return segments
}

// routeMux uses a ServeMux to choose a route.
type routeMux struct {
	mux    *http.ServeMux
	routes map[string]*route
}

func newRouteMux() routeMux { return routeMux{http.NewServeMux(), map[string]*route{}} }

func (m routeMux) add(text string, rt *route) error {
	if err := register(m.mux, text); err != nil {
		if alone := register(http.NewServeMux(), text); alone != nil {
			return alone
		}
		// ServeMux's own message names lines of this file.
		for otherText, other := range m.routes {
			if register(http.NewServeMux(), otherText, text) != nil {
				return fmt.Errorf("it matches some requests that %q does, and neither is more specific (letter case and a final slash don't count)", other.Pattern)
			}
		}
		return err
	}
	m.routes[text] = rt
	return nil
}

// register turns ServeMux's panic over a bad pattern into an error.
func register(mux *http.ServeMux, patterns ...string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v: write it like \"POST /v1/charges/{id}\"", cause)
		}
	}()
	for _, text := range patterns {
		mux.Handle(text, http.NotFoundHandler())
	}
	return nil
}

// routeTable finds a request's route, however its path is spelled.
type routeTable struct {
	exact, folded routeMux
	fallback      *route
	all           []*route
}

func newRouteTable(fallback *route) *routeTable {
	return &routeTable{exact: newRouteMux(), folded: newRouteMux(), fallback: fallback, all: []*route{fallback}}
}

func (t *routeTable) add(rt *route) error {
	var text string
	rt.pattern, text = parsePattern(rt.Pattern)
	if err := t.exact.add(text, rt); err != nil {
		return err
	}
	// ServeMux takes all of these, and the route would then protect nothing.
	host := rt.pattern.host
	if err := cmp.Or(
		unless(!strings.Contains(host, ":"), "a host is a name or an IPv4 address, and is matched without its port"),
		unless(host == "" || host == "localhost" || strings.Contains(host, "."), "%q would be taken for a host: start the path with a slash", host),
		unless(!strings.Contains(text, "//") && !slices.ContainsFunc(rt.pattern.segments, spelling.IsDot), "the path must be clean, with no doubled slash or dot segment"),
		unless(!strings.ContainsAny(text, "?*") && !strings.Contains(text, "/:"),
			`a pattern has no query, and its wildcards are written {id} or {rest...}: escape a literal "?", "*" or leading ":"`),
	); err != nil {
		return err
	}
	t.all = append(t.all, rt)
	return t.folded.add(rt.pattern.folded(), rt)
}

// match is how one request is to be handled.
type match struct {
	route     *route
	level     level
	segments  []string // the path as it counts in the scope
	ambiguous bool     // two unrelated routes both have a claim on it
	tooLong   bool     // it was not read, so it may be any route's
}

// match reads the path in each way that a server might, since it can't know which
// one the handler uses. The request gets the strictest mode that any reading
// reaches, and the settings of the most specific route that protects it.
func (t *routeTable) match(method, host, escapedPath string) match {
	if len(escapedPath) > maxPath {
		strictest := slices.MaxFunc(t.all, func(a, b *route) int { return cmp.Compare(a.level, b.level) })
		return match{route: strictest, level: strictest.level, tooLong: true}
	}
	sent := spelling.Split(escapedPath)
	normal := spelling.ResolveDots(sent)
	if len(t.all) == 1 {
		return match{route: t.fallback, level: t.fallback.level, segments: normal}
	}
	probe := &http.Request{Method: method, Host: normalHost(host), URL: &url.URL{}}
	find := func(m routeMux, path string) *route {
		probe.URL.Path, probe.URL.RawPath = spelling.Unescape(path), path
		_, text := m.mux.Handler(probe)
		return cmp.Or(m.routes[text], t.fallback)
	}

	path := spelling.Join(normal)
	if strings.HasSuffix(escapedPath, "/") && len(normal) > 0 {
		path += "/"
	}
	exact := find(t.exact, path)
	best := match{route: exact, level: exact.level, segments: normal}
	best.consider(find(t.folded, spelling.Fold(normal)), normal, false)
	for _, reading := range spelling.OtherReadings(escapedPath, sent) {
		if !slices.Equal(reading, normal) {
			best.consider(find(t.folded, spelling.Fold(reading)), reading, true)
		}
	}
	// Rails and others serve /charges.json from the route /charges.
	if stem := spelling.WithoutExtension(normal); stem != nil && !best.route.pattern.endsInName() {
		if rt := find(t.folded, spelling.Fold(stem)); rt.pattern.endsInName() {
			best.consider(rt, stem, false)
		}
	}
	return best
}

// consider takes in the route that one more reading of the path reaches. rewritten
// tells that the reading differs in more than letter case or its ending.
func (m *match) consider(rt *route, reading []string, rewritten bool) {
	current := m.route
	m.level = max(m.level, rt.level)
	switch {
	case rt == current || rt.level < levelOptional && rt.level <= current.level:
	case current.level < levelOptional || current.index < 0:
		m.route, m.segments = rt, rt.pattern.respell(reading)
	case rt.index < 0 || rt.pattern.covers(current.pattern):
	case current.pattern.covers(rt.pattern):
		m.route, m.segments = rt, rt.pattern.respell(reading)
	default:
		m.ambiguous = m.ambiguous || rewritten
	}
}
