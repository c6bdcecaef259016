package protocol

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/store/record"
)

// turnedAway has the statuses that are about credentials, routing or load. They come
// from a layer in front of the payment, and the same request may pass it later.
var turnedAway = []int{
	http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
	http.StatusProxyAuthRequired, http.StatusMisdirectedRequest, http.StatusLocked, http.StatusTooEarly,
	http.StatusTooManyRequests,
}

// Answer is a handler's or an upstream's response, and the circumstances that it came in.
type Answer struct {
	Status int
	Header http.Header
	// Effect has the values of HeaderEffect.
	Effect []string
	// Respells tells that Location names the request's own scope and query, under
	// another scheme, host or spelling of the path.
	Respells bool
	// Rerun is record.Attempt.Rerun.
	Rerun bool
	// Late tells that the answer came after the attempt's deadline.
	Late bool
}

// Policy says what an answer does to its key. It holds the statuses that an operator
// has given an outcome of their own, and may be nil.
type Policy map[int]record.Outcome

// Judge returns the outcome that an answer shows. Unless the status alone decided,
// why says what did, in words that can follow "answered 409".
func (p Policy) Judge(a Answer) (outcome record.Outcome, why string) {
	outcome, why, declared := p.judgeAlone(a)
	// While an earlier attempt may be running, a provider's refusal can be about that
	// one, as in "this key is in use". Only a success, or an answer that someone has
	// declared final, is sure to be the payment's own.
	if a.Rerun && (outcome != record.Executed || !declared && a.Status/100 != 2) {
		return record.Unknown, why + " on a rerun"
	}
	return outcome, why
}

// judgeAlone judges an answer as if its attempt were the key's only one. declared
// tells that the handler or the operator chose the outcome.
func (p Policy) judgeAlone(a Answer) (outcome record.Outcome, why string, declared bool) {
	if len(a.Effect) > 0 {
		stated := strings.Join(slices.Compact(slices.Collect(Items([]string{strings.ToLower(strings.Join(a.Effect, ","))}))), ",")
		if outcome, ok := parseEffect(stated); ok {
			return outcome, " with " + HeaderEffect + ": " + stated, true
		}
		return record.Unknown, " with an " + HeaderEffect + " that is not none, unknown or final", true
	}
	if outcome, declared = p[a.Status]; !declared {
		outcome, why = byDefault(a)
	}
	// The cancellation at the deadline may have caused an error, at some unknown step.
	if a.Late && (a.Status >= http.StatusBadRequest || outcome != record.Executed) {
		return record.Unknown, " after its deadline", false
	}
	return outcome, why, declared
}

func byDefault(a Answer) (outcome record.Outcome, why string) {
	switch status := a.Status; {
	case status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		return record.Unknown, ""
	case slices.Contains(turnedAway, status):
		return record.NoEffect, ""
	case status >= http.StatusBadRequest && AsksForRetry(a.Header):
		return record.NoEffect, " and asked for a retry"
	case a.Respells && (status == http.StatusMovedPermanently || status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect):
		// The redirected request has the same id, so a stored redirect would replay for ever.
		return record.NoEffect, " to correct the URL's spelling"
	}
	return record.Executed, ""
}

// AsksForRetry reports whether a response's header invites the same request again.
func AsksForRetry(header http.Header) bool {
	isTrue := func(name string) bool { return strings.EqualFold(strings.TrimSpace(header.Get(name)), "true") }
	return header.Get("Retry-After") != "" || isTrue(HeaderShouldRetry) || isTrue("Transient-Error")
}
