package protocol

import (
	"cmp"
	"errors"

	"github.com/idem/idem/store/record"
)

// The paths at which a caller asks about its own key, on a gateway or behind the middleware.
// The key is in HeaderKey, and the parameter "endpoint" has its method and path.
const (
	StatusPath = "/_idem/status"
	CancelPath = "/_idem/cancel"
)

// Standing is the answer to a call for a key's status, or to cancel it.
type Standing struct {
	// State is StateFree, or the name of a record.State.
	State string    `json:"state"`
	ID    record.ID `json:"id"`
	// Status is that of the key's answer, once it has run.
	Status int `json:"status,omitzero"`
}

// StandingOf takes the result of store.Runner.Look or Cancel.
func StandingOf(res record.Result) Standing {
	return Standing{State: cmp.Or(res.State.String(), StateFree), ID: res.ID, Status: res.Response.Status}
}

// StandingProblem is ProblemOf for the error of Look or Cancel, which may be a *Problem. The
// usual advice says that nothing was started, which a caller could take for a successful cancel.
func StandingProblem(err error) *Problem {
	p, ok := errors.AsType[*Problem](err)
	if !ok {
		p = ProblemOf(err, record.Result{})
	}
	if p.Code.Retryable() {
		reworded := *p
		reworded.Detail = "Where this key stands can't be told right now, and it may not have been cancelled. Repeat this call."
		return &reworded
	}
	return p
}
