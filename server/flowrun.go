package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/idem/idem/server/internal/breaker"
	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// runFlow is run for a flow's handler. The flow makes its own response, so there is nothing
// to record or to judge.
func (x *exchange) runFlow(h *flowHandler, request store.Request) {
	prepared, err := x.prepareFlow(h)
	if err != nil {
		if turnsCallerAway(err) || !x.answerIfKnown(request, false) {
			x.turnAway(err)
		}
		return
	}
	request.Flow, request.Input = prepared.Name, prepared.Input
	request.MaxExecution = cmp.Or(prepared.MaxExecution, request.MaxExecution)
	request.Reconciler, request.RerunWindow = "", 0

	sender := outage.Sender{Tenant: request.Tenant, Route: request.Route}
	request.NoStart = x.breakers.Blocks(sender)
	// The work can outlive the request, so it reads only the middleware's own settings.
	var report atomic.Pointer[func(error)]
	var blocked atomic.Bool
	result, err := x.do(request, func(ctx context.Context) store.Verdict {
		allowed := x.breakers.Allow(sender)
		if allowed != nil && report.CompareAndSwap(nil, &allowed) {
			v := prepared.Work(ctx)
			v.Labels = v.Labels.With(x.route.labels.OfResponse(v.Response.Header, v.Response.Body))
			return v
		}
		if allowed != nil {
			allowed(breaker.ErrNoSignal)
		}
		blocked.Store(true)
		return store.Verdict{Reason: "its route's breaker is open, or its time was over before it could start"}
	})
	if tell := report.Swap(new(func(error))); tell != nil {
		(*tell)(flowSignal(result))
	}

	x.noteResult(result)
	switch {
	case errors.Is(err, store.ErrNotStarted):
		x.count("not_started")
		x.refuse(x.unreachable(true))
	case err != nil || result.Replayed:
		x.answerFromRecord(result, err)
	case result.Outcome == store.Executed:
		mergeHeader(x.w.Header(), protocol.Replayable(result.Response.Header))
		x.send(result.Response.Status, result.Response.Body)
	case blocked.Load():
		x.refuse(x.unreachable(true))
	default:
		x.log.WarnContext(x.r.Context(), "a flow ended before its first step", "flow", prepared.Name, "id", result.ID, "reason", result.Reason)
		x.refuse(protocol.NewProblem(protocol.RolledBack, ""))
	}
}

// prepareFlow makes the flow's input. Its error is the caller's answer.
func (x *exchange) prepareFlow(h *flowHandler) (flow.Prepared, error) {
	if err := x.loadPlain(); err != nil {
		return flow.Prepared{}, err
	}
	r := *x.r
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(x.body.plain)), int64(len(x.body.plain))
	prepared, err := h.prepare(&r)
	if len(prepared.Input) > record.MaxFlowInput {
		err = protocol.Problemf(protocol.TooLarge, "This operation's input may have %d bytes as JSON. Send a smaller one.", record.MaxFlowInput)
	}
	return prepared, invalid(err)
}

// flowSignal is what a run tells its breaker. A suspended flow goes on by itself, and a resumed
// one may have been a dead letter before, so neither counts.
func flowSignal(result store.Result) error {
	switch {
	case result.State.Ran():
		return nil
	case result.State == store.InDoubt && !result.Resumed:
		return breaker.ErrDeadLetter
	}
	return breaker.ErrNoSignal
}
