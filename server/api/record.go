package api

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Anyone can compute the id of another tenant's key. So each call in this file
// answers such an id exactly as it answers one that was never used.

type finishBody struct {
	holder
	protocol.Verdict
	// Discard keeps only the status, as for a response that is too large to send.
	Discard bool `json:"discard"`
}

// recordBody is a record with its answer, if it has one.
type recordBody struct {
	protocol.Summary
	protocol.Content
}

func (x *exchange) heartbeat() error {
	var body holder
	if err := decode(x, &body); err != nil {
		return err
	}
	id, err := x.ownID(body)
	if err != nil {
		return err
	}
	if err := x.runner.Heartbeat(x.r.Context(), id, body.Token); err != nil {
		return err
	}
	return reply(x.w, http.StatusOK, struct {
		ID store.ID `json:"id"`
	}{id})
}

func (x *exchange) finish() error {
	var body finishBody
	if err := decode(x, &body); err != nil {
		return err
	}
	verdict, err := body.Parse()
	if err != nil {
		return verdictProblem(err)
	}
	verdict.Discard = body.Discard
	id, err := x.ownID(body.holder)
	if err != nil {
		return err
	}
	res, err := x.runner.Finish(x.r.Context(), id, body.Token, verdict)
	if err != nil {
		return flowProblem(err)
	}
	out := answer{ID: id, State: cmp.Or(res.State.String(), protocol.StateFree)}
	if res.State == store.Completed || res.State == store.Failed {
		out.Status = res.Response.Status
	}
	return reply(x.w, http.StatusOK, out)
}

func verdictProblem(err error) error {
	return protocol.Problemf(protocol.InvalidPayload, "The verdict has an %v. Correct it and send it again.", err)
}

func (x *exchange) get() error {
	id, err := x.id()
	if err != nil {
		return err
	}
	rec, err := x.runner.Store().Get(x.r.Context(), id)
	if err != nil {
		return err
	}
	if !x.grant.covers(rec.Tenant) {
		return store.ErrNotFound
	}
	out := recordBody{Summary: protocol.SummaryOf(&rec)}
	// The OpenAPI document requires the scope, even of a receipt.
	out.Key, out.Tenant, out.Endpoint = &rec.Key, &rec.Tenant, &rec.Endpoint
	switch {
	case !rec.State.Ran(): // A dead letter's response is for operators: it is not the key's answer.
		out.Status = 0
	case rec.Response != nil:
		replay := replayOf(*rec.Response)
		out.Status, out.Content = replay.Status, replay.Content
	}
	return reply(x.w, http.StatusOK, out)
}

func (x *exchange) id() (store.ID, error) {
	id, err := store.ParseID(x.r.PathValue("id"))
	if err != nil {
		return id, protocol.NewProblem(protocol.NotFound, "Use the id that the claim returned, which has 64 hex digits.")
	}
	return id, nil
}

// ownID returns the path's id if it is known to be the caller's tenant's. An id
// never changes its tenant, so the check cannot go stale.
func (x *exchange) ownID(h holder) (store.ID, error) {
	g, err := h.check(x.grant)
	if err != nil {
		return store.ID{}, err
	}
	id, err := x.id()
	if err != nil {
		return id, err
	}
	rec, err := x.runner.Store().Get(x.r.Context(), id)
	if errors.Is(err, store.ErrNotFound) {
		// A freed key still takes its attempt's late result.
		var log []store.LogEntry
		if log, err = x.runner.Store().Log(x.r.Context(), id); len(log) > 0 {
			rec = log[len(log)-1].Attempt
		}
	}
	if err == nil && !g.covers(rec.Tenant) {
		err = store.ErrClaimLost
	}
	return id, err
}
