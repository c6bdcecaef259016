package identity

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/spelling"
)

// MaxPath bounds the cost of reading a path in several ways.
const MaxPath = 16 << 10

// Match is how one request is to be handled.
type Match struct {
	Rule *Rule
	// Level can be above the rule's own, if another reading of the path is stricter.
	Level Level

	scheme    *Scheme
	method    string   // in upper case
	segments  []string // the path as it counts in the scope
	ambiguous bool     // two unrelated routes both have a claim on it
	tooLong   bool     // it was not read, so it may be any route's
}

// Match finds a request's rule. For a method that is never protected, it has no Rule and
// the level Off.
func (s *Scheme) Match(r *http.Request) Match {
	method := strings.ToUpper(r.Method)
	if !protectable(method) {
		return Match{}
	}
	m := s.match(method, r.Host, r.URL.EscapedPath())
	m.scheme, m.method = s, method
	return m
}

// match reads the path in each way that a server might, since it can't know which
// one the handler uses. The request gets the strictest mode that any reading
// reaches, and the settings of the most specific route that protects it.
func (s *Scheme) match(method, host, escapedPath string) Match {
	if len(escapedPath) > MaxPath {
		strictest := slices.MaxFunc(s.rules, func(a, b *Rule) int { return cmp.Compare(a.Level, b.Level) })
		return Match{Rule: strictest, Level: strictest.Level, tooLong: true}
	}
	sent := spelling.Split(escapedPath)
	normal := spelling.ResolveDots(sent)
	if len(s.rules) == 1 {
		return Match{Rule: s.fallback(), Level: s.fallback().Level, segments: normal}
	}
	probe := &http.Request{Method: method, Host: normalHost(host), URL: &url.URL{}}
	find := func(m ruleMux, path string) *Rule {
		probe.URL.Path, probe.URL.RawPath = spelling.Unescape(path), path
		_, text := m.mux.Handler(probe)
		return cmp.Or(m.rules[text], s.fallback())
	}

	path := spelling.Join(normal)
	if strings.HasSuffix(escapedPath, "/") && len(normal) > 0 {
		path += "/"
	}
	exact := find(s.exact, path)
	best := Match{Rule: exact, Level: exact.Level, segments: normal}
	best.consider(find(s.folded, spelling.Fold(normal)), normal, false)
	for _, reading := range spelling.OtherReadings(escapedPath, sent) {
		if !slices.Equal(reading, normal) {
			best.consider(find(s.folded, spelling.Fold(reading)), reading, true)
		}
	}
	// Rails and others serve /charges.json from the route /charges.
	if stem := spelling.WithoutExtension(normal); stem != nil && !best.Rule.pattern.endsInName() {
		if rule := find(s.folded, spelling.Fold(stem)); rule.pattern.endsInName() {
			best.consider(rule, stem, false)
		}
	}
	return best
}

// consider takes in the route that one more reading of the path reaches. rewritten
// tells that the reading differs in more than letter case or its ending.
func (m *Match) consider(rule *Rule, reading []string, rewritten bool) {
	current := m.Rule
	m.Level = max(m.Level, rule.Level)
	switch {
	case rule == current || rule.Level < Optional && rule.Level <= current.Level:
	case current.Level < Optional || current.Index == 0:
		m.Rule, m.segments = rule, rule.pattern.respell(reading)
	case rule.Index == 0 || rule.pattern.covers(current.pattern):
	case current.pattern.covers(rule.pattern):
		m.Rule, m.segments = rule, rule.pattern.respell(reading)
	default:
		m.ambiguous = m.ambiguous || rewritten
	}
}
