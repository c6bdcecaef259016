package server

import (
	"errors"
	"maps"
	"math"

	"github.com/idem/idem/store/protocol"
)

// refuse answers with an error, which is a *protocol.Problem or a *Refusal.
func (x *exchange) refuse(err error) {
	if p, ok := errors.AsType[*protocol.Problem](err); ok {
		x.note(p.Status(), p.Code)
		p.Write(x.w)
		return
	}
	refusal, _ := errors.AsType[*Refusal](err)
	header := protocol.EndToEnd(refusal.Header)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return protocol.SpeaksForKey(name) })
	mergeHeader(x.w.Header(), header)
	x.w.Header().Del("Content-Length")
	x.send(refusal.status(), refusal.Body)
}

// turnAway refuses a request that the store has not counted.
func (x *exchange) turnAway(err error) {
	x.count(outcomeOf(err))
	x.refuse(err)
}

func (x *exchange) unreachable(byBreaker bool) *protocol.Problem {
	p := protocol.NewProblem(protocol.UpstreamUnreachable, "")
	if byBreaker {
		p.RetryAfter = int(math.Ceil(x.config.Breaker.Cooldown.Seconds()))
	}
	return p
}

// count adds to idem_requests_total a request that the store has not counted.
func (x *exchange) count(outcome string) { x.runner.CountOnRoute(x.route.Pattern, outcome) }

// outcomeOf labels a refusal in idem_requests_total.
func outcomeOf(err error) string {
	if p, ok := errors.AsType[*protocol.Problem](err); ok {
		return p.Code.Outcome()
	}
	return "refused"
}
