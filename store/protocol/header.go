package protocol

import (
	"iter"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// The headers of a request. A caller sends the key, and idem sets the others for the
// handler or upstream.
const (
	HeaderKey         = "Idempotency-Key"
	HeaderID          = "Idempotency-Id"
	HeaderFence       = "Idempotency-Fence"
	HeaderFingerprint = "Idempotency-Fingerprint"
	// HeaderFencedBy is record.Attempt.FencedBy, and is absent if that is empty.
	HeaderFencedBy = "Idempotency-Fenced-By"
)

// The headers of a response.
const (
	// HeaderEffect is the handler's own word on its outcome: see Effect. The caller
	// does not see it.
	HeaderEffect = "Idempotency-Effect"
	// HeaderReplayed is "true" on a replay.
	HeaderReplayed = "Idempotent-Replayed"
	// HeaderReplayedAlias is HeaderReplayed under the name that some clients know.
	HeaderReplayedAlias = "X-Idempotent-Replay"
	// HeaderState is on a handler's own answer below 500 that was not stored, so that
	// no client takes it for the payment's result. It is StateFree or StateInDoubt.
	HeaderState = "Idempotency-State"
	// HeaderShouldRetry is "true" or "false". Stripe's SDKs obey it over the status.
	HeaderShouldRetry = "Stripe-Should-Retry"
)

// The values of HeaderState. StateFree is also the state in JSON of a key with no record.
const (
	StateFree    = "FREE"     // nothing ran, and the same key can be sent again
	StateInDoubt = "IN_DOUBT" // the request may have taken effect
)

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

// SpeaksForKey reports whether a response header tells what became of a key. A caller
// would take a handler's copy for idem's word, so that is neither sent nor stored.
func SpeaksForKey(name string) bool {
	return slices.ContainsFunc([]string{HeaderEffect, HeaderState, HeaderReplayed, HeaderReplayedAlias},
		func(ours string) bool { return strings.EqualFold(name, ours) })
}

// Replayable returns the part of a response's header that every retry gets.
func Replayable(header http.Header) http.Header {
	out := EndToEnd(header)
	delete(out, "Set-Cookie")
	maps.DeleteFunc(out, func(name string, _ []string) bool { return SpeaksForKey(name) })
	return out
}
