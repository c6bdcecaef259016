package tenant

import (
	"net/http"
	"strings"

	"github.com/idem/idem/server/internal/peer"
)

// trustedHeader believes a header, if the request comes from a trusted proxy.
func trustedHeader(header string, proxies peer.Trusted) source {
	return func(r *http.Request) (string, error) {
		if !proxies.Sent(r) {
			return "", unknown("the %s header is believed only from a trusted proxy, and this request came from elsewhere", header)
		}
		return oneHeader(r.Header, header)
	}
}

// oneHeader refuses a repeated header, of which the upstream might read the
// other copy. The name must be in canonical form.
func oneHeader(h http.Header, name string) (string, error) {
	values := h[name]
	if len(values) > 1 {
		return "", unknown("the %s header is repeated: send it once", name)
	}
	if len(values) == 0 || strings.TrimSpace(values[0]) == "" {
		return "", unknown("the %s header is missing", name)
	}
	return strings.TrimSpace(values[0]), nil
}
