package server

import (
	"errors"
	"maps"
	"time"

	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// maxClaims bounds how often one request is claimed and freed again, if the upstream
// passes its probe and yet can't be reached.
const maxClaims = 4

// run gets the request its answer: the handler's, a replay, or an error.
func (x *exchange) run(request store.Request) {
	if target, isFlow := x.next.(unclaimed); isFlow {
		x.runFlow(target.flowHandler, request)
		return
	}
	until := time.Now().Add(request.Wait)
	for claims := 1; ; claims++ {
		a := x.newAttempt(request, until)
		a.try()
		if missed := a.missedUpstream(); !missed || claims == maxClaims {
			a.respond()
			return
		}
		x.account.adjust(-len(a.own.body))
	}
}

// try asks the store, which runs the handler if the key is free and nothing holds it back.
func (a *attempt) try() {
	watch := a.config.Outage
	if watch.Holds() {
		a.ask(true)
		if !errors.Is(a.err, store.ErrNotStarted) && (a.request.RerunWindow == 0 || !errors.Is(a.err, store.ErrInDoubt)) {
			return
		}
		if a.trial, a.held = watch.Await(a.r.Context(), a.sender, a.until); a.held != nil {
			return
		}
	}
	a.ask(a.breakers.Blocks(a.sender))
	a.own = a.rec.close()
	// Here and not in work, which a hung handler never leaves.
	if a.report != nil {
		a.report(a.own.signal(a.result, a.err))
		watch.Report(a.sender, a.trial, !a.own.failed(a.err))
	}
}

// ask calls the store. The waits for an upstream and for a duplicate share one Wait.
func (a *attempt) ask(noStart bool) {
	request := a.request
	request.NoStart, request.Wait = noStart, max(0, time.Until(a.until))
	a.result, a.err = a.do(request, a.work)
}

// missedUpstream reports whether the key is free again because the upstream is away,
// so that it can wait with the new ones.
func (a *attempt) missedUpstream() bool {
	watch, own := a.config.Outage, a.own
	if watch == nil || a.err != nil || a.result.State != 0 || own.streaming {
		return false
	}
	// If the probe passes, such a status was the app's own answer to this request.
	return own.failure == notSent || outage.Suggests(own.status) && !watch.Confirm(a.r.Context())
}

func (a *attempt) respond() {
	own, result, err := a.own, a.result, a.err
	a.noteResult(result)
	switch {
	case own.streaming && (err != nil || result.Replayed || own.failure != answered || own.dropped):
		a.abort()
	case own.streaming:
		a.note(own.status, "")
		a.limitSend()
		_, _ = a.w.Write(own.body)
		maps.Copy(a.w.Header(), own.trailer)
	case errors.Is(err, store.ErrNotStarted) && errors.Is(a.held, outage.ErrFull):
		a.turnAway(protocol.NewProblem(protocol.Overloaded, ""))
	case errors.Is(err, store.ErrNotStarted):
		a.count("not_started")
		a.refuse(a.unreachable(a.held == nil))
	case err != nil || result.Replayed:
		a.answerFromRecord(result, err)
	case own.failure == brokeOff || own.withheld():
		a.refuse(protocol.ProblemOf(store.ErrInDoubt, result))
	case own.failure == notSent || a.blocked:
		a.refuse(a.unreachable(a.blocked))
	default:
		own.present(a.w.Header())
		a.send(own.status, own.body)
		maps.Copy(a.w.Header(), own.trailer)
	}
}
