// Package coding reads the headers that name content codings. idem can undo only gzip.
package coding

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/idem/idem/store/protocol"
)

// Gzip is what Of returns for each spelling of that coding.
const Gzip = "gzip"

// Of takes the lines of a Content-Encoding. It returns "" for none, Gzip, or whatever else they say.
func Of(lines ...string) string {
	switch name := strings.ToLower(strings.TrimSpace(strings.Join(lines, ","))); name {
	case "identity":
		return ""
	case "x-gzip":
		return Gzip
	default:
		return name
	}
}

// AcceptsGzip takes a request with no Accept-Encoding to accept no coding, as
// clients that leave it out do.
func AcceptsGzip(header http.Header) bool {
	anyCoding := false
	for item := range protocol.Items(header["Accept-Encoding"]) {
		name, params, _ := strings.Cut(strings.ToLower(item), ";")
		weight, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(params), "q="), 64)
		accepted := err != nil || weight > 0
		switch Of(name) {
		case Gzip:
			return accepted
		case "*":
			anyCoding = accepted
		}
	}
	return anyCoding
}
