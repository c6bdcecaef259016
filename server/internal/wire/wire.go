// Package wire holds the rules for keys and stored headers that the middleware
// shares with the key API and with verdicts.
package wire

import (
	"fmt"
	"iter"
	"net/http"
	"strings"

	"github.com/idem/idem/server/internal/problem"
)

const maxKeyLength = 255

// CheckKey returns a *problem.Problem unless key has 1 to 255 printable ASCII characters.
func CheckKey(key string) error {
	switch {
	case strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }):
		return InvalidKey("The key has a character that is not printable ASCII.")
	case key == "" || len(key) > maxKeyLength:
		return InvalidKey(fmt.Sprintf("The key has %d characters.", len(key)))
	}
	return nil
}

// InvalidKey returns the *problem.Problem for a key, with a sentence on its fault.
func InvalidKey(cause string) error {
	p := problem.New(problem.InvalidKey, "")
	p.Detail = cause + " " + p.Detail
	return p
}

var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// Items yields the items of a comma-separated header.
func Items(values []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, value := range values {
			for item := range strings.SplitSeq(value, ",") {
				if item = strings.TrimSpace(item); item != "" && !yield(item) {
					return
				}
			}
		}
	}
}

// EndToEnd copies a header without what belongs to one connection, and with its
// names in canonical form.
func EndToEnd(header http.Header) http.Header {
	out := make(http.Header, len(header))
	for name, values := range header {
		if !strings.HasPrefix(name, http.TrailerPrefix) {
			name = http.CanonicalHeaderKey(name)
			out[name] = append(out[name], values...)
		}
	}
	for name := range Items(out["Connection"]) {
		out.Del(name)
	}
	for _, name := range hopByHop {
		delete(out, name)
	}
	return out
}

// Replayable returns the part of a response's header that every retry gets.
func Replayable(header http.Header) http.Header {
	out := EndToEnd(header)
	delete(out, "Set-Cookie")
	delete(out, "Idempotency-Effect")
	return out
}
