package server

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/store/protocol"
)

// The headers that the middleware reads and writes.
const (
	// HeaderKey carries the caller's key.
	HeaderKey = protocol.HeaderKey
	// HeaderID gives the handler the record's id, to use as its key with a payment
	// provider. It is the same for every attempt.
	HeaderID = protocol.HeaderID
	// HeaderFence gives the handler the attempt's fence.
	HeaderFence = protocol.HeaderFence
	// HeaderFingerprint gives the handler the request's fingerprint, for sqltx's row.
	HeaderFingerprint = protocol.HeaderFingerprint
	// HeaderFencedBy gives the handler the name of its route's reconciler, if that fences.
	HeaderFencedBy = protocol.HeaderFencedBy
	// HeaderEffect, in a response, overrides what its status would mean: "none" frees
	// the key, "unknown" makes it a dead letter, and "final" stores the response. The
	// caller does not see it.
	HeaderEffect = protocol.HeaderEffect
	// HeaderReplayed is "true" on a replay.
	HeaderReplayed = protocol.HeaderReplayed
	// HeaderState is "FREE" or "IN_DOUBT" on a handler's answer below 500 that was not stored.
	HeaderState = protocol.HeaderState
)

// listHeaders are those to which outer middleware and a handler may both add.
var listHeaders = []string{"Access-Control-Expose-Headers", "Link", "Server-Timing", "Set-Cookie", "Vary", "Via"}

// reliesOn reports whether a request header is one of ours, or counts in the route's
// key, scope or fingerprint.
func (x *exchange) reliesOn(name string) bool {
	name = http.CanonicalHeaderKey(name)
	return identity.Reserved(name) || name == "Content-Type" || name == "Content-Encoding" || x.match.Rule.Reads(name)
}

// withoutReserved drops a caller's copies of the headers that only idem may set.
func withoutReserved(r *http.Request) *http.Request {
	for name := range r.Header {
		if identity.Reserved(name) {
			clean := *r
			clean.Header = r.Header.Clone()
			maps.DeleteFunc(clean.Header, func(name string, _ []string) bool { return identity.Reserved(name) })
			return &clean
		}
	}
	return r
}

// setByHandler returns header without what outer middleware had put there first.
func setByHandler(header, outer http.Header) http.Header {
	if len(outer) == 0 {
		return header
	}
	own := make(http.Header, len(header))
	for name, values := range header {
		before, inherited := outer[name]
		if !inherited || len(values) < len(before) || !slices.Equal(values[:len(before)], before) {
			own[name] = values
		} else if len(values) > len(before) {
			own[name] = values[len(before):]
		}
	}
	return own
}

// mergeHeader lays a stored header over what outer middleware has set for this
// request. Its CORS headers stand, since they answer this request's origin.
func mergeHeader(outer, stored http.Header) {
	for name, values := range stored {
		current, taken := outer[name]
		switch {
		case !taken:
			outer[name] = values
		case slices.Contains(listHeaders, name):
			added := slices.DeleteFunc(slices.Clone(values), func(v string) bool { return slices.Contains(current, v) })
			outer[name] = slices.Concat(current, added)
		case !strings.HasPrefix(name, "Access-Control-"):
			outer[name] = values
		}
	}
}
