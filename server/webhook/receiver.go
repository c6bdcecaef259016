package webhook

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/idem/idem/server/internal/jsonbody"
)

// maxEvent is far above the size of any event.
const maxEvent = 1 << 20

// NewReceiver returns the app's side of NewSender: a handler that calls handle for each event
// that was signed with the secret in the last five minutes. If handle fails, the event is sent
// again. It may also come again after a success, with the same Event.EventID.
func NewReceiver(secret string, handle func(context.Context, Event) error) (http.Handler, error) {
	signer, err := newSigner(secret, "a receiver")
	if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event Event
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxEvent))
		_, large := errors.AsType[*http.MaxBytesError](err)
		switch {
		case large:
			http.Error(w, "an event has at most 1 MiB", http.StatusRequestEntityTooLarge)
		case err != nil || signer.Verify(body, r.Header) != nil:
			http.Error(w, "the signature is missing, wrong or too old", http.StatusUnauthorized)
		case jsonbody.Decode(body, &event) != nil || event.Type == "":
			// A reconciler's question has the same secret, and no type.
			http.Error(w, "the body is not an event", http.StatusBadRequest)
		case handle(r.Context(), event) != nil:
			http.Error(w, "the event was not handled", http.StatusInternalServerError)
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	}), nil
}
