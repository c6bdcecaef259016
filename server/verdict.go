package server

import (
	"fmt"
	"maps"
	"net/http"

	"github.com/idem/idem/server/internal/breaker"
	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// judge says what a response's status and header mean for its key.
func (a *attempt) judge(own response) (outcome store.Outcome, why string) {
	// An upstream that is listened to was never cancelled, so its late refusal is the
	// payment's own. On a rerun route, though, it may be about a rerun that overtook it.
	undisturbed := !own.listenUntil.IsZero() && a.request.RerunWindow == 0
	answer := protocol.Answer{Status: own.status, Effect: own.effect, Rerun: own.rerun, Late: own.late && !undisturbed}
	if own.status >= http.StatusMultipleChoices {
		// An outer rate limiter's Retry-After says nothing about the handler's answer.
		answer.Header = protocol.EndToEnd(setByHandler(own.sent, a.outer))
		answer.Respells = own.status < http.StatusBadRequest && a.sentTo.RespelledBy(answer.Header["Location"], own.upstream)
	}
	return a.route.outcomes.Judge(answer)
}

// verdict is what the store is told of a handler's whole response.
func (a *attempt) verdict(own response) store.Verdict {
	switch own.failure {
	case notSent:
		return store.Verdict{Outcome: store.NoEffect, Reason: own.reason}
	case brokeOff:
		return store.Verdict{Outcome: store.Unknown, Reason: own.reason}
	}
	v := store.Verdict{
		Outcome:  own.outcome,
		Response: store.Response{Status: own.status},
		Discard:  a.route.DiscardBodies || own.size > store.MaxResponseBody,
	}
	if !own.streaming {
		v.Labels = a.route.labels.OfResponse(own.sent, own.body)
	}
	if !v.Discard {
		v.Response.Header, v.Response.Body = protocol.Replayable(setByHandler(own.sent, a.outer)), own.body
	}
	if v.Outcome != store.Executed {
		v.Reason = fmt.Sprintf("answered %d%s", own.status, own.why)
	}
	return v
}

// withheld reports whether the caller must not see the answer. A rerun's refusal may
// be about the attempt before it, and a caller that believed it would pay again.
func (own response) withheld() bool { return own.rerun && own.outcome != store.Executed }

// present puts the header that the first caller gets in place of dst.
func (own response) present(dst http.Header) {
	clear(dst)
	maps.Copy(dst, own.sent)
	if own.status >= http.StatusInternalServerError {
		return
	}
	switch own.outcome {
	case store.NoEffect:
		dst.Set(HeaderState, protocol.StateFree)
	case store.Unknown:
		dst.Set(HeaderState, protocol.StateInDoubt)
	}
}

// failed reports whether the upstream broke off, hung, or answered as if it were away.
// err is from Runner.Do.
func (own response) failed(err error) bool {
	// A rerun's refusal comes with an error too, though it was answered.
	return own.failure != answered || outage.Suggests(own.status) || err != nil && own.outcome != store.NoEffect
}

// signal is what an attempt tells its breaker. result and err are from Runner.Do.
func (own response) signal(result store.Result, err error) error {
	switch {
	case result.State.Ran():
		return nil
	case result.State != store.InDoubt || own.rerun:
		return breaker.ErrNoSignal
	case own.failed(err):
		return breaker.ErrDeadLetter
	}
	return nil
}
