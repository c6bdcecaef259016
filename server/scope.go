package server

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// maxDecodings is how many times over a chain of servers might unescape a path.
const maxDecodings = 3

// endpoint writes the method, the path and the scope headers that the request has,
// as in "POST /v1/charges Stripe-Account=acct_1". It is hashed into the record's
// id, so it is part of the stored format.
func (m match) endpoint(method string, r *http.Request) string {
	endpoint := method + " " + joinPath(m.segments)
	for _, name := range m.route.ScopeHeaders {
		value := strings.Join(r.Header[name], ", ")
		if name == "Host" {
			value = normalHost(r.Host)
		}
		if value != "" {
			endpoint += " " + name + "=" + url.QueryEscape(value)
		}
	}
	return endpoint
}

// normalHost leaves out the port, which differs between instances of one service.
func normalHost(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// splitPath returns a path's segments, unescaped and without the empty ones.
func splitPath(escaped string) []string {
	segments := make([]string, 0, strings.Count(escaped, "/"))
	for segment := range strings.SplitSeq(escaped, "/") {
		if segment != "" {
			segments = append(segments, unescape(segment))
		}
	}
	return segments
}

// unescape leaves text with a broken escape as it is.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func isDot(segment string) bool { return segment == "." || segment == ".." }

func resolveDots(segments []string) []string {
	if !slices.ContainsFunc(segments, isDot) {
		return segments
	}
	var resolved []string
	for _, segment := range segments {
		if segment == ".." && len(resolved) > 0 {
			resolved = resolved[:len(resolved)-1]
		} else if !isDot(segment) {
			resolved = append(resolved, segment)
		}
	}
	return resolved
}

// joinPath gives each list of segments one spelling. Dot segments are escaped, so
// that ServeMux matches them and does not resolve them.
func joinPath(segments []string) string {
	if len(segments) == 0 {
		return "/"
	}
	var path strings.Builder
	path.Grow(64)
	for _, segment := range segments {
		path.WriteByte('/')
		if isDot(segment) {
			path.WriteString(strings.Repeat("%2E", len(segment)))
		} else {
			path.WriteString(url.PathEscape(segment))
		}
	}
	return path.String()
}

// foldPath is joinPath without letter case.
func foldPath(segments []string) string {
	folded := make([]string, len(segments))
	for i, segment := range segments {
		// Through upper case, which takes "ſ" to "s" as Java's and .NET's routers do.
		folded[i] = strings.ToLower(strings.ToUpper(segment))
	}
	return joinPath(folded)
}

// otherReadings returns what other servers may make of a path, given its segments.
// Some leave dot segments alone, and some resolve them before they merge slashes.
// Servlet containers drop ";parameters", others trim white space or stop at a NUL,
// and proxies split at backslashes and escaped slashes, and unescape what the next
// server unescapes again. JavaScript's URL takes what follows "//" for a host.
func otherReadings(escaped string, segments []string) (readings [][]string) {
	if slices.ContainsFunc(segments, isDot) {
		withEmpty := strings.Split(escaped, "/")
		for i := range withEmpty {
			withEmpty[i] = unescape(withEmpty[i])
		}
		readings = append(readings, segments, trimSegments(resolveDots(withEmpty)))
	}
	if path := strings.NewReplacer(`\`, "/", "%5C", "/").Replace(escaped); strings.HasPrefix(path, "//") {
		if parts := splitPath(path); len(parts) > 0 {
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
		path = unescape(path)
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
	return resolveDots(trimmed)
}

// withoutExtension returns nil if the last segment has none.
func withoutExtension(segments []string) []string {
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
