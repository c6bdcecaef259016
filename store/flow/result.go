package flow

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Declined is a refusal that is final, such as a declined card. From a step it is the step's
// result, and the flow may go on, say to undo earlier steps. From the flow it is the flow's.
type Declined struct {
	// Code is for programs to branch on. Both are stored, and may be shown to the caller.
	Code    string `json:"code,omitempty"`
	Message string `json:"message"`
	// Status is the flow's HTTP status, from 400 to 499. The default is 402.
	Status int `json:"status,omitempty"`
}

// Decline returns a [*Declined] with a message.
func Decline(message string) error { return &Declined{Message: message} }

func (d *Declined) Error() string { return "declined: " + d.Message }

// declineBody is a decline as it is stored. Payment SDKs look for the member "error".
type declineBody struct {
	Error *Declined `json:"error"`
}

// NotNow marks a step's error as one that came before any effect, such as a refused connection
// or a 429. The run ends, and a later one begins the step again. Any unmarked error but a
// decline leaves the step in doubt.
func NotNow(cause error) error { return &notNow{cause} }

type notNow struct{ cause error }

func (n *notNow) Error() string { return fmt.Sprint("not now: ", n.cause) }
func (n *notNow) Unwrap() error { return n.cause }

// encodeInput sorts the members for the fingerprint, so that reordering a struct's fields
// turns no retry into a mismatch.
func encodeInput[In any](input In) ([]byte, store.Fingerprint, error) {
	stored, err := json.Marshal(input)
	sorted := jsontext.Value(stored).Clone()
	if err == nil {
		err = sorted.Format(jsontext.ReorderRawObjects(true))
	}
	if err != nil {
		return nil, store.Fingerprint{}, fmt.Errorf("%w: the input can't be stored as JSON: %w", store.ErrInvalid, err)
	}
	return stored, sha256.Sum256(sorted), nil
}

// encodeResult returns the JSON of a value, or of the decline that err is. Any other err is returned.
func encodeResult[T any](value T, err error) ([]byte, *Declined, error) {
	declined, isDecline := errors.AsType[*Declined](err)
	var body []byte
	switch {
	case isDecline:
		body, err = json.Marshal(declineBody{declined})
	case err == nil:
		body, err = json.Marshal(value)
	}
	return body, declined, err
}

// decodeResult reads what encodeResult wrote, or what an operator gave in its place.
func decodeResult[T any](body []byte, declined bool) (value T, err error) {
	if declined {
		var stored declineBody
		if json.Unmarshal(body, &stored) != nil || stored.Error == nil {
			return value, Decline(string(body))
		}
		return value, stored.Error
	}
	if len(body) == 0 {
		return value, nil
	}
	if err := json.Unmarshal(body, &value); err != nil {
		return value, fmt.Errorf("%w: it ran, and its result does not fit %T: %w", store.ErrResponseNotKept, value, err)
	}
	return value, nil
}

// statusOf is the status that is stored with a flow's result. A result chooses its own, from
// 200 to 299, with a method HTTPStatus.
func statusOf[Out any](out Out, declined *Declined) int {
	if declined != nil && declined.Status/100 == 4 {
		return declined.Status
	} else if declined != nil {
		return http.StatusPaymentRequired
	}
	if own, ok := any(out).(interface{ HTTPStatus() int }); ok && own.HTTPStatus()/100 == 2 {
		return own.HTTPStatus()
	}
	return http.StatusOK
}

// headerOf is the header that is stored with a flow's result. A result adds its own, such as
// Location, with a method HTTPHeader.
func headerOf[Out any](out Out, declined *Declined) http.Header {
	header := http.Header{}
	if own, ok := any(out).(interface{ HTTPHeader() http.Header }); ok && declined == nil {
		header = protocol.Replayable(own.HTTPHeader())
	}
	// The body is always the result's plain JSON.
	header.Del("Content-Length")
	header.Del("Content-Encoding")
	if header.Get("Content-Type") == "" {
		header.Set("Content-Type", "application/json")
	}
	return header
}
