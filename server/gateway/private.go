package gateway

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/spelling"
	"github.com/idem/idem/store"
)

// privatePath is the path of one of Config.Private.
type privatePath struct {
	segments []string
	// subtree tells that longer paths reach it too, as with "/reconcile/" or "/reconcile.php".
	subtree bool
	// elsewhere tells that its port is not the upstream's.
	elsewhere bool
}

// privatePaths are those that no caller may reach.
type privatePaths struct {
	base  string // the upstream's own path, escaped
	paths []privatePath
}

// newPrivatePaths trusts no host or port to prove that a URL is not on the upstream: a
// host has many names, and the upstream may be a proxy in front of that very server. The
// exception is the root of another port, which is how a server of its own is named.
func newPrivatePaths(target *url.URL, urls []string) (privatePaths, error) {
	private := privatePaths{base: strings.TrimSuffix(target.EscapedPath(), "/")}
	for i, text := range urls {
		u, err := url.Parse(text)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
			return private, fmt.Errorf("%w: Private[%d] must be a URL such as http://127.0.0.1:3000/reconcile", store.ErrInvalid, i)
		}
		p := privatePath{segments: spelling.ResolveDots(spelling.Split(u.EscapedPath())), elsewhere: port(u) != port(target)}
		p.subtree = len(p.segments) > 0 && strings.HasSuffix(u.Path, "/") || spelling.WithoutExtension(p.segments) != nil
		if len(p.segments) > 0 || !p.elsewhere {
			private.paths = append(private.paths, p)
		}
	}
	return private, nil
}

func port(u *url.URL) string {
	switch {
	case u.Port() != "":
		return strings.TrimLeft(u.Port(), "0")
	case u.Scheme == "https":
		return "443"
	}
	return "80"
}

// reachedBy reports whether some router could take a caller's escaped path for a private one.
func (p privatePaths) reachedBy(path string) bool {
	if len(p.paths) == 0 {
		return false
	}
	forwarded := spelling.Readings(p.base + path)
	return slices.ContainsFunc(p.paths, func(private privatePath) bool {
		// A proxy on the way to another port may strip the base path again.
		return slices.ContainsFunc(forwarded, private.matches) ||
			private.elsewhere && p.base != "" && slices.ContainsFunc(spelling.Readings(path), private.matches)
	})
}

func (p privatePath) matches(reading []string) bool {
	if len(reading) > len(p.segments) && p.subtree {
		reading = reading[:len(p.segments)]
	}
	if len(reading) != len(p.segments) {
		return false
	}
	// Rails and others serve /reconcile.json from the route /reconcile.
	return slices.ContainsFunc(withStem(reading), func(form string) bool { return slices.Contains(withStem(p.segments), form) })
}

// withStem returns a path in folded form, and also without its extension if it has one.
func withStem(segments []string) []string {
	forms := []string{spelling.Fold(segments)}
	if stem := spelling.WithoutExtension(segments); stem != nil {
		forms = append(forms, spelling.Fold(stem))
	}
	return forms
}
