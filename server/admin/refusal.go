package admin

import (
	"errors"
	"net/http"
	"strings"

	"github.com/idem/idem/store"
)

// refusal is an error that the console shows as it is.
type refusal struct {
	status  int
	Message string `json:"message"`
	// TooEarly tells that the verdict would be accepted with force.
	TooEarly bool `json:"too_early,omitempty"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, message string) *refusal { return &refusal{status: status, Message: message} }

// asRefusal shows the store's own words, which only holders of a token can reach.
func asRefusal(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	r := refuse(http.StatusServiceUnavailable, err.Error())
	if remedy, ok := errors.AsType[store.Remedy](err); ok {
		r.Message = strings.TrimSuffix(r.Message, ": "+remedy.Error()) // It is advice for Go programs.
	}
	switch {
	case errors.Is(err, store.ErrUnavailable):
	case errors.Is(err, store.ErrInvalid):
		r.status, r.Message = http.StatusBadRequest, strings.TrimPrefix(r.Message, store.ErrInvalid.Error()+": ")
	case errors.Is(err, store.ErrNotFound):
		r.status = http.StatusNotFound
	case errors.Is(err, store.ErrTooEarly):
		r.status, r.TooEarly = http.StatusConflict, true
	case errors.Is(err, store.ErrNotInDoubt), errors.Is(err, store.ErrNeedsReconciler):
		r.status = http.StatusConflict
	}
	return r
}
