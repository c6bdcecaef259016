package identity

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/spelling"
)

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

// ruleMux uses a ServeMux to choose a rule.
type ruleMux struct {
	mux   *http.ServeMux
	rules map[string]*Rule
}

func newRuleMux() ruleMux { return ruleMux{http.NewServeMux(), map[string]*Rule{}} }

func (m ruleMux) add(text string, rule *Rule) error {
	if err := register(m.mux, text); err != nil {
		if alone := register(http.NewServeMux(), text); alone != nil {
			return alone
		}
		// ServeMux's own message names lines of this file.
		for otherText, other := range m.rules {
			if register(http.NewServeMux(), otherText, text) != nil {
				return fmt.Errorf("it matches some requests that %q does, and neither is more specific (letter case and a final slash don't count)", other.Pattern)
			}
		}
		return err
	}
	m.rules[text] = rule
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
