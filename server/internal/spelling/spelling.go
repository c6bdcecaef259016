// Package spelling reads a URL's path in each of the ways that servers and routers do.
package spelling

import (
	"net/url"
	"slices"
	"strings"
)

// maxDecodings is how many times over a chain of servers might unescape a path.
const maxDecodings = 3

// Split returns a path's segments, unescaped and without the empty ones.
func Split(escaped string) []string {
	segments := make([]string, 0, strings.Count(escaped, "/"))
	for segment := range strings.SplitSeq(escaped, "/") {
		if segment != "" {
			segments = append(segments, Unescape(segment))
		}
	}
	return segments
}

// Unescape leaves text with a broken escape as it is.
func Unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// IsDot reports whether a segment is "." or "..".
func IsDot(segment string) bool { return segment == "." || segment == ".." }

// ResolveDots removes dot segments, and what each ".." undoes.
func ResolveDots(segments []string) []string {
	if !slices.ContainsFunc(segments, IsDot) {
		return segments
	}
	var resolved []string
	for _, segment := range segments {
		if segment == ".." && len(resolved) > 0 {
			resolved = resolved[:len(resolved)-1]
		} else if !IsDot(segment) {
			resolved = append(resolved, segment)
		}
	}
	return resolved
}

// Join gives each list of segments one spelling. Dot segments are escaped, so
// that ServeMux matches them and does not resolve them.
func Join(segments []string) string {
	if len(segments) == 0 {
		return "/"
	}
	var path strings.Builder
	path.Grow(64)
	for _, segment := range segments {
		path.WriteByte('/')
		if IsDot(segment) {
			path.WriteString(strings.Repeat("%2E", len(segment)))
		} else {
			path.WriteString(url.PathEscape(segment))
		}
	}
	return path.String()
}

// Fold is Join without letter case.
func Fold(segments []string) string {
	folded := make([]string, len(segments))
	for i, segment := range segments {
		// Through upper case, which takes "ſ" to "s" as Java's and .NET's routers do.
		folded[i] = strings.ToLower(strings.ToUpper(segment))
	}
	return Join(folded)
}

// Readings returns every list of segments that a server may make of an escaped path.
func Readings(escaped string) [][]string {
	segments := Split(escaped)
	return append(OtherReadings(escaped, segments), ResolveDots(segments))
}

// OtherReadings returns what other servers may make of a path, given its segments.
// Some leave dot segments alone, and some resolve them before they merge slashes.
// Servlet containers drop ";parameters", others trim white space or stop at a NUL,
// and proxies split at backslashes and escaped slashes, and unescape what the next
// server unescapes again. JavaScript's URL takes what follows "//" for a host.
func OtherReadings(escaped string, segments []string) (readings [][]string) {
	if slices.ContainsFunc(segments, IsDot) {
		withEmpty := strings.Split(escaped, "/")
		for i := range withEmpty {
			withEmpty[i] = Unescape(withEmpty[i])
		}
		readings = append(readings, segments, trimSegments(ResolveDots(withEmpty)))
	}
	if path := strings.NewReplacer(`\`, "/", "%5C", "/").Replace(escaped); strings.HasPrefix(path, "//") {
		if parts := Split(path); len(parts) > 0 {
			readings = append(readings, trimSegments(parts[1:]))
		}
	}
	odd := func(r rune) bool { return r <= ' ' || strings.ContainsRune(`;/\%?#`, r) }
	if !slices.ContainsFunc(segments, func(s string) bool { return strings.ContainsFunc(s, odd) }) {
		return readings
	}
	readings = append(readings, trimSegments(segments))
	path := strings.Join(segments, "/")
	for range maxDecodings {
		split := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' })
		readings = append(readings, trimSegments(split))
		if end := strings.IndexAny(path, "?#\x00"); end >= 0 {
			path = path[:end]
		}
		path = Unescape(path)
	}
	return readings
}

func trimSegments(segments []string) []string {
	var trimmed []string
	for _, segment := range segments {
		segment, _, _ = strings.Cut(segment, ";")
		if segment = strings.TrimSpace(segment); segment != "" {
			trimmed = append(trimmed, segment)
		}
	}
	return ResolveDots(trimmed)
}

// WithoutExtension cuts the last segment at its last dot. It returns nil if there is none.
func WithoutExtension(segments []string) []string {
	last := len(segments) - 1
	if last < 0 {
		return nil
	}
	dot := strings.LastIndexByte(segments[last], '.')
	if dot <= 0 {
		return nil
	}
	return append(slices.Clone(segments[:last]), segments[last][:dot])
}
