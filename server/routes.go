package server

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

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
			p.segments = append(p.segments, unescape(segment))
		}
	}
	return p, strings.TrimSpace(p.method + " " + p.host + path)
}

// folded writes the pattern so that it matches the paths that foldPath writes.
func (p pattern) folded() string {
	var path string
	for i, segment := range p.segments {
		if segment == "" {
			path += fmt.Sprintf("/{w%d}", i)
		} else {
			path += foldPath([]string{segment})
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
	if err := unless(strings.Trim(rt.pattern.host, "[]") != rt.pattern.host || !strings.Contains(rt.pattern.host, ":"),
		"a host is matched without its port: leave the port out"); err != nil {
		return err
	}
	if err := unless(!strings.ContainsAny(text, "?*") && !strings.Contains(text, "/:"),
		`a pattern has no query, and its wildcards are written {id} or {rest...}: escape a literal "?", "*" or leading ":"`); err != nil {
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
}

// match reads the path in each way that a server might, since it can't know which
// one the handler uses. The request gets the strictest mode that any reading
// reaches, and the settings of the most specific route that protects it.
func (t *routeTable) match(method, host, escapedPath string) match {
	sent := splitPath(escapedPath)
	normal := resolveDots(sent)
	best := match{route: t.fallback, level: t.fallback.level, segments: normal}
	if len(t.all) == 1 {
		return best
	}

	probe := &http.Request{Method: method, Host: normalHost(host), URL: &url.URL{}}
	find := func(m routeMux, path string) *route {
		probe.URL.Path, probe.URL.RawPath = unescape(path), path
		if _, text := m.mux.Handler(probe); text != "" {
			return m.routes[text]
		}
		return t.fallback
	}
	consider := func(rt *route, segments []string, rewritten bool) {
		current := best.route
		best.level = max(best.level, rt.level)
		switch {
		case rt == current || rt.level < levelOptional && rt.level <= current.level:
		case current.level < levelOptional || current == t.fallback:
			best.route, best.segments = rt, segments
		case rt == t.fallback || rt.pattern.covers(current.pattern):
		case current.pattern.covers(rt.pattern):
			best.route, best.segments = rt, segments
		default:
			best.ambiguous = best.ambiguous || rewritten
		}
	}
	considerFolded := func(segments []string, rewritten bool) {
		rt := find(t.folded, foldPath(segments))
		consider(rt, rt.pattern.respell(segments), rewritten)
	}

	path := joinPath(normal)
	if strings.HasSuffix(escapedPath, "/") && len(normal) > 0 {
		path += "/"
	}
	best.route = find(t.exact, path)
	best.level = best.route.level

	considerFolded(normal, false)
	if len(sent) != len(normal) {
		considerFolded(sent, true)
	}
	previous := normal
	for _, loose := range looseReadings(sent) {
		if !slices.Equal(loose, previous) {
			considerFolded(loose, true)
		}
		previous = loose
	}
	return best
}
