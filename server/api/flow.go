package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/server/internal/bearer"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

type beginBody struct {
	holder
	MaxExecution *float64 `json:"max_execution_seconds"`
	RerunWindow  *float64 `json:"rerun_window_seconds"`
	NoLookup     bool     `json:"no_lookup"`
}

type stepFinishBody struct {
	holder
	Outcome  string         `json:"outcome"`
	Result   jsontext.Value `json:"result"`
	Declined bool           `json:"declined"`
	Reason   string         `json:"reason"`
	Ticket   string         `json:"ticket"`
	Fenced   bool           `json:"fenced"`
}

type resumeBody struct {
	holder
	TTL *float64 `json:"ttl_seconds"`
}

type stepAnswer struct {
	StepID store.ID `json:"step_id"`
	Rerun  bool     `json:"rerun,omitzero"`
	// MaxExecution is the time that the work has, from the sending of the call.
	MaxExecution float64         `json:"max_execution_seconds,omitzero"`
	Result       json.RawMessage `json:"result,omitzero"`
	Declined     bool            `json:"declined,omitzero"`
}

type resumed struct {
	granted
	Payload  json.RawMessage `json:"payload"`
	Tenant   string          `json:"tenant"`
	Endpoint string          `json:"endpoint"`
	Key      string          `json:"key"`
}

// maxRerunWindow bounds rerun_window_seconds.
const maxRerunWindow = 366 * 24 * time.Hour

func (x *exchange) beginStep() error {
	var body beginBody
	if err := decode(x, &body); err != nil {
		return err
	}
	step := record.StepRequest{Name: x.r.PathValue("name"), NoLookup: body.NoLookup}
	if err := cmp.Or(
		setSeconds(&step.MaxExecution, "max_execution_seconds", body.MaxExecution, time.Second, maxDuration),
		setSeconds(&step.RerunWindow, "rerun_window_seconds", body.RerunWindow, 0, maxRerunWindow),
	); err != nil {
		return err
	}
	id, err := x.ownID(body.holder)
	if err != nil {
		return err
	}
	answer, err := x.runner.Flows().BeginStep(x.r.Context(), id, body.Token, step)
	switch {
	case err != nil:
		return flowProblem(err)
	case answer.Run:
		return reply(x.w, http.StatusCreated, stepAnswer{StepID: answer.ID, Rerun: answer.Rerun, MaxExecution: answer.MaxExecution.Seconds()})
	case answer.InDoubt:
		p := protocol.NewProblem(protocol.OutcomeUnknown, "This step was begun, and may have taken effect. Do not run it. "+
			"Look it up by its step_id, and send what you find as its finish, or finish the flow as pending.")
		p.ID, p.StepID, p.Fence, p.Ticket, p.RetryAfter = id.String(), answer.ID.String(), answer.Fence, answer.Ticket, 1
		return p
	}
	return reply(x.w, http.StatusOK, stepAnswer{StepID: answer.ID, Result: asJSON(answer.Result), Declined: answer.Declined})
}

// asJSON returns stored bytes as a JSON value. An operator's verdict may have given plain text.
func asJSON(stored []byte) json.RawMessage {
	if len(stored) == 0 {
		return json.RawMessage("null")
	}
	if !json.Valid(stored) {
		stored, _ = json.Marshal(string(stored)) // A string can't fail.
	}
	return stored
}

func (x *exchange) finishStep() error {
	var body stepFinishBody
	if err := decode(x, &body); err != nil {
		return err
	}
	outcome, err := protocol.ParseOutcome(body.Outcome)
	if err != nil {
		return verdictProblem(err)
	}
	id, err := x.ownID(body.holder)
	if err != nil {
		return err
	}
	name := x.r.PathValue("name")
	v := record.StepVerdict{Outcome: outcome, Result: body.Result, Declined: body.Declined, Reason: body.Reason, Ticket: body.Ticket, Fenced: body.Fenced}
	err = x.runner.Flows().EndStep(x.r.Context(), id, body.Token, name, v)
	if errors.Is(err, store.ErrFlowStopped) {
		return protocol.Problemf(protocol.TooLarge, "The step is recorded as done, but not its result, which may have %d bytes. "+
			"Do not run it again. Finish the flow as pending, and an operator gives it a result.", record.MaxStepResult)
	} else if err != nil {
		return flowProblem(err)
	}
	return reply(x.w, http.StatusOK, stepAnswer{StepID: record.StepID(id, name)})
}

// flowProblem says where a flow has stopped. The causes name only the caller's own steps.
func flowProblem(err error) error {
	switch {
	case errors.Is(err, store.ErrUnavailable):
	case errors.Is(err, store.ErrFlowStopped), errors.Is(err, store.ErrInDoubt):
		return protocol.Problemf(protocol.OutcomeUnknown, "This run can go no further: %v. Start no more work. A later run goes on from there.", err)
	case errors.Is(err, store.ErrInvalid):
		return protocol.Problemf(protocol.InvalidPayload, "The call has an %v.", err)
	}
	return err
}

func (x *exchange) resume() error {
	var body resumeBody
	if err := decode(x, &body); err != nil {
		return err
	}
	g, err := body.check(x.grant)
	if err != nil {
		return err
	}
	name := x.r.PathValue("name")
	// Here it is the flow's name that every worker would have in common.
	c := claim{token: body.Token, ttl: defaultTTL, Request: store.Request{Tenant: string(g), Endpoint: name}}
	if err := cmp.Or(setSeconds(&c.ttl, "ttl_seconds", body.TTL, time.Second, maxDuration), checkUnshared(c, bearer.Token(x.r))); err != nil {
		return err
	}
	flow, err := x.runner.Flows().Resume(x.r.Context(), name, g.covers, c.token, c.ttl)
	if errors.Is(err, store.ErrNotFound) {
		x.w.WriteHeader(http.StatusNoContent)
		return nil
	} else if err != nil {
		return err
	}
	return reply(x.w, http.StatusCreated, resumed{
		granted: granted{ID: flow.ID, Fence: flow.Fence, Steps: protocol.StepsOf(&flow.Record)},
		Payload: asJSON(flow.Input), Tenant: flow.Tenant, Endpoint: flow.Endpoint, Key: flow.Key,
	})
}
