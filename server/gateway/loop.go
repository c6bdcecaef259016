package gateway

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
)

// loopHeader is RFC 8586's, which proxies pass on. Via would do too, but nginx stops
// compressing when it sees that.
const loopHeader = "Cdn-Loop"

// loopMark is on every request that one gateway sends, so that it knows one that comes back.
type loopMark string

func newLoopMark() loopMark { return loopMark("idem-" + strings.ToLower(rand.Text())) }

func (m loopMark) put(header http.Header) { header.Add(loopHeader, string(m)) }

func (m loopMark) isOn(header http.Header) bool {
	return slices.ContainsFunc(header[loopHeader], func(value string) bool { return strings.Contains(value, string(m)) })
}
