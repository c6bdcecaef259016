package server

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

var effects = map[string]store.Outcome{"none": store.NoEffect, "unknown": store.Unknown, "final": store.Executed}

// verdict says what a handler's response means for its key.
func (a *attempt) verdict(own response) store.Verdict {
	switch own.failure {
	case notSent:
		return store.Verdict{Outcome: store.NoEffect, Reason: own.reason}
	case brokeOff:
		return store.Verdict{Outcome: store.Unknown, Reason: own.reason}
	}
	v := store.Verdict{
		Response: store.Response{Status: own.status},
		Discard:  a.route.DiscardBodies || own.size > store.MaxResponseBody,
	}
	if !v.Discard {
		v.Response.Header, v.Response.Body = protocol.Replayable(setByHandler(own.sent, a.outer)), own.body
	}
	var why string
	if v.Outcome, why = a.outcome(own); v.Outcome != store.Executed {
		v.Reason = fmt.Sprintf("answered %d%s", own.status, why)
	}
	return v
}

func (a *attempt) outcome(own response) (outcome store.Outcome, why string) {
	if len(own.effect) > 0 {
		stated := slices.Compact(slices.Collect(protocol.Items(own.effect)))
		effect := strings.ToLower(strings.Join(stated, ","))
		if outcome, known := effects[effect]; known {
			return outcome, " with " + HeaderEffect + ": " + effect
		}
		return store.Unknown, " with an " + HeaderEffect + " that is not none, unknown or final"
	}
	if own.late && own.status >= http.StatusBadRequest {
		// The cancellation probably caused the error, at some unknown step.
		return store.Unknown, " after its deadline"
	}
	if outcome, listed := a.route.outcomes[own.status]; listed {
		return outcome, ""
	}
	switch status := own.status; {
	case status == http.StatusUnauthorized || status == http.StatusTooEarly || status == http.StatusTooManyRequests:
		return store.NoEffect, ""
	case status == http.StatusRequestTimeout || status >= http.StatusInternalServerError:
		return store.Unknown, ""
	case a.respells(own):
		return store.NoEffect, " to correct the path's spelling"
	}
	return store.Executed, ""
}

// target is where a request was sent.
type target struct {
	host string
	url  url.URL
}

// respells reports whether the response asks for the same request under another
// spelling of its path, as routers do over a final slash. That request has the same
// scope, so if this answer were stored, it would be redirected for ever.
func (a *attempt) respells(own response) bool {
	if own.status != http.StatusTemporaryRedirect && own.status != http.StatusPermanentRedirect {
		return false
	}
	location, err := url.Parse(own.sent.Get("Location"))
	if err != nil || location.Path == "" {
		return false
	}
	if !strings.HasPrefix(location.Path, "/") {
		location = a.sentTo.url.ResolveReference(location)
	}
	if location.EscapedPath() == a.sentTo.url.EscapedPath() {
		return false
	}
	return slices.Equal(a.routes.match(a.method, a.sentTo.host, location.EscapedPath()).segments, a.segments)
}

// health is what an attempt tells the breaker. err is from Runner.Do.
func (own response) health(err error) error {
	switch {
	case own.failure == notSent:
		return errNoSignal
	case err != nil || own.failure == brokeOff,
		own.status >= http.StatusBadGateway && own.status <= http.StatusGatewayTimeout:
		return errOutage
	}
	return nil
}
