package identity

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/spelling"
	"github.com/idem/idem/store/protocol"
)

// Level says which requests are protected. A higher one protects more.
type Level int

// The levels, which server.Mode describes.
const (
	Off Level = iota
	Observe
	Optional
	Required
)

var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Api-Key"}

// Spec is the part of a server.Route on which ids depend.
type Spec struct {
	Pattern string
	Level   Level
	// OwnLevel tells that the route chose its level, and did not inherit it.
	OwnLevel            bool
	KeyHeader, KeyQuery string
	KeyFields           []string
	ScopeHeaders        []string
	// HostApart keeps a pattern's host out of the scope, unless ScopeHeaders names Host.
	HostApart bool
	Tenant    func(*http.Request) (string, error)
}

// SpecError is a mistake in one field of a Spec.
type SpecError struct {
	Field string
	Err   error
}

func (e *SpecError) Error() string { return e.Field + ": " + e.Err.Error() }

func mistake(field string, err error) *SpecError {
	if err == nil {
		return nil
	}
	return &SpecError{field, err}
}

// Rule is a Spec that has been checked.
type Rule struct {
	Spec
	// Index is 0 for the rule of requests that match no pattern. The others count from 1,
	// in the order in which they were added.
	Index int
	// StandardPattern has the method and host in their standard case.
	StandardPattern string

	pattern    pattern
	keyHeaders []string
	keyFields  []keyField
	// scope has the headers that join the scope.
	scope []string
}

// Scheme is a set of rules. Once they are added, it is safe for concurrent use.
type Scheme struct {
	exact, folded ruleMux
	rules         []*Rule
}

// NewScheme returns a scheme with only the rule for requests that match no pattern.
func NewScheme(level Level, tenant func(*http.Request) (string, error)) *Scheme {
	fallback := &Rule{Spec: Spec{Level: level, Tenant: tenant}, keyHeaders: defaultKeyHeaders}
	return &Scheme{exact: newRuleMux(), folded: newRuleMux(), rules: []*Rule{fallback}}
}

// Rules returns the rules in the order of their Index.
func (s *Scheme) Rules() []*Rule { return s.rules }

func (s *Scheme) fallback() *Rule { return s.rules[0] }

// Add adds a rule. After a mistake, the scheme must not be used.
func (s *Scheme) Add(spec Spec) *SpecError {
	rule := &Rule{Spec: spec, Index: len(s.rules)}
	s.rules = append(s.rules, rule)
	return cmp.Or(mistake("Pattern", s.addPattern(rule)), rule.compileKey(), mistake("ScopeHeaders", rule.compileScope()))
}

func (s *Scheme) addPattern(rule *Rule) error {
	p, text := parsePattern(rule.Pattern)
	rule.pattern, rule.StandardPattern = p, text
	if err := s.exact.add(text, rule); err != nil {
		return err
	}
	// ServeMux takes all of these, and the rule would then protect nothing.
	switch {
	case strings.Contains(p.host, ":"):
		return errors.New("a host is a name or an IPv4 address, and is matched without its port")
	case p.host != "" && p.host != "localhost" && !strings.Contains(p.host, "."):
		return fmt.Errorf("%q would be taken for a host: start the path with a slash", p.host)
	case strings.Contains(text, "//") || slices.ContainsFunc(p.segments, spelling.IsDot):
		return errors.New("the path must be clean, with no doubled slash or dot segment")
	case strings.ContainsAny(text, "?*") || strings.Contains(text, "/:"):
		return errors.New(`a pattern has no query, and its wildcards are written {id} or {rest...}: escape a literal "?", "*" or leading ":"`)
	case p.method != "" && !protectable(p.method) && rule.Level != Off:
		return fmt.Errorf("%s requests always pass untouched: only POST, PATCH, PUT and DELETE can be protected", p.method)
	}
	return s.folded.add(p.folded(), rule)
}

func protectable(method string) bool {
	return method == http.MethodPost || method == http.MethodPatch || method == http.MethodPut || method == http.MethodDelete
}

func (r *Rule) compileKey() *SpecError {
	switch {
	case len(r.KeyFields) > 0 && r.KeyHeader != "":
		return mistake("KeyField", errors.New("the key comes from a header or from a field, not both"))
	case r.KeyQuery != "" && (len(r.KeyFields) > 0 || r.KeyHeader != ""):
		return mistake("KeyQuery", errors.New("the key comes from only one of a header, the query and the body's fields"))
	case strings.ContainsAny(r.KeyQuery, "?=&") || strings.HasPrefix(r.KeyQuery, "/"):
		return mistake("KeyQuery", errors.New("give only the parameter's name, such as requestId"))
	case r.KeyQuery != "":
		return nil
	case len(r.KeyFields) > 0:
		return mistake("KeyField", r.compileKeyFields())
	case r.KeyHeader != "":
		r.keyHeaders = []string{http.CanonicalHeaderKey(r.KeyHeader)}
		return mistake("KeyHeader", CheckStoredHeader(r.keyHeaders[0]))
	}
	r.keyHeaders = defaultKeyHeaders
	return nil
}

func (r *Rule) compileKeyFields() error {
	if len(r.KeyFields) > maxKeyFields {
		return fmt.Errorf("a key is made of at most %d fields", maxKeyFields)
	}
	for _, name := range r.KeyFields {
		path, err := fingerprint.Path(name)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(r.keyFields, func(f keyField) bool { return slices.Equal(f.path, path) }) {
			return fmt.Errorf("%s is listed twice", name)
		}
		r.keyFields = append(r.keyFields, keyField{name, path})
	}
	return nil
}

// JoinsKey reports whether the rule makes its key of several values. No caller knows such a key.
func (r *Rule) JoinsKey() bool {
	return len(r.keyFields) > 1 || slices.ContainsFunc(r.keyFields, keyField.hasWildcard)
}

// compileScope sorts the names, so that reordering a config changes no id.
func (r *Rule) compileScope() error {
	var names []string
	for _, name := range r.ScopeHeaders {
		name = http.CanonicalHeaderKey(name)
		if err := CheckStoredHeader(name); err != nil {
			return err
		}
		names = append(names, name)
	}
	slices.Sort(names)
	r.ScopeHeaders = slices.Compact(names)
	r.scope = r.Scope(!r.HostApart)
	return nil
}

// Scope returns the scope headers. withHost adds Host if the pattern has one: two hosts'
// routes lead to different services, whose keys may well be alike.
func (r *Rule) Scope(withHost bool) []string {
	if !withHost || r.pattern.host == "" {
		return r.ScopeHeaders
	}
	return slices.Compact(slices.Sorted(slices.Values(append([]string{"Host"}, r.ScopeHeaders...))))
}

// CheckStoredHeader returns why the value of a header, named in canonical form, may not be stored.
func CheckStoredHeader(name string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return fmt.Errorf("%q is not a header's name", name)
	case slices.Contains(credentialHeaders, name):
		return fmt.Errorf("%s is a credential and would be stored: leave it to the tenant rule", name)
	case Reserved(name):
		return fmt.Errorf("%s is set by idem, and a caller's copy is dropped", name)
	}
	return nil
}

// Reserved reports whether a handler could take a request header for one that only idem
// may set. CGI-style servers read "_" as "-".
func Reserved(name string) bool {
	for _, ours := range [...]string{protocol.HeaderID, protocol.HeaderFence, protocol.HeaderFingerprint, protocol.HeaderFencedBy} {
		if len(name) == len(ours) && strings.EqualFold(strings.ReplaceAll(name, "_", "-"), ours) {
			return true
		}
	}
	return false
}

// Reads reports whether the rule takes its key or scope from a header, named in canonical form.
func (r *Rule) Reads(name string) bool {
	return slices.Contains(r.keyHeaders, name) || slices.Contains(r.scope, name)
}

// NeedsHost reports whether a route's requests are matched or scoped by their host.
func NeedsHost(pattern string, scopeHeaders []string) bool {
	p, _ := parsePattern(pattern)
	return p.host != "" || slices.ContainsFunc(scopeHeaders, func(name string) bool { return strings.EqualFold(name, "Host") })
}
