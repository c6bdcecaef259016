package server

import (
	"errors"
	"net/http"
	"strings"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

const (
	// maxHead bounds the headers and query, which a waiting duplicate holds.
	maxHead = 128 << 10
	// scratchFactor estimates the memory that parsing takes, per byte of body.
	scratchFactor = 2
)

// key returns the request's key, or "" if it may pass without one.
func (x *exchange) key() (string, error) {
	key, err := x.match.Key(x.r, x.plainForKey)
	if (key != "" || err != nil) && hidesOutcome(x.r.Header) {
		return "", protocol.NewProblem(protocol.UnsupportedProtocol, "")
	}
	return key, err
}

// plainForKey returns the body for a route that takes its key from it.
func (x *exchange) plainForKey() ([]byte, error) {
	if hidesOutcome(x.r.Header) {
		return nil, errors.ErrUnsupported // Its body is not JSON, and may never end.
	}
	err := x.loadPlain()
	if message, ok := x.r.Body.(fingerprint.Message); ok && err == nil {
		return message.Scalars()
	}
	return x.body.plain, err
}

// content is what the request's fingerprint is made of, once its body is loaded.
func (x *exchange) content() fingerprint.Request {
	message, _ := x.r.Body.(fingerprint.Message)
	return fingerprint.Request{Query: x.r.URL.RawQuery, ContentType: x.r.Header.Get("Content-Type"), Body: x.body.plain, Encoded: x.body.encoded, Message: message}
}

// hidesOutcome reports whether a request is gRPC, gRPC-Web or a Connect stream. Each
// answers 200 and gives its outcome after the body, so an error would be stored as a
// success. Connect's unary calls are plain HTTP.
func hidesOutcome(header http.Header) bool {
	for contentType := range protocol.Items(header["Content-Type"]) {
		media, _, _ := strings.Cut(fingerprint.MediaType(contentType), "+")
		switch strings.TrimSpace(media) {
		case "application/grpc", "application/grpc-web", "application/grpc-web-text", "application/connect":
			return true
		}
	}
	return false
}

// objection is a refusal by a rule that a deploy can tighten, of a request whose id is known.
type objection struct {
	error
	unread bool // the request was too large to get a fingerprint
}

func (o *objection) Unwrap() error { return o.error }

// objectIfTooLarge leaves other errors as they are, since the same request can pass them later.
func objectIfTooLarge(err error) error {
	if p, ok := errors.AsType[*protocol.Problem](err); ok && p.Code == protocol.TooLarge {
		return &objection{error: err, unread: true}
	}
	return err
}

// loadPlain is load for a route that has to look inside the body.
func (x *exchange) loadPlain() error {
	if err := x.load(); err != nil || !x.body.encoded {
		return err
	}
	return protocol.NewProblem(protocol.MalformedPayload, "The body cannot be decompressed. Send it as valid gzip, or with no Content-Encoding.")
}

// admit makes every check that comes before the claim.
func (x *exchange) admit(key string) (request store.Request, err error) {
	switch head := headSize(x.r); {
	case head > maxHead:
		return request, protocol.Problemf(protocol.TooLarge, "The headers and query may have %d bytes. Send fewer.", maxHead)
	case !x.account.take(head):
		return request, protocol.NewProblem(protocol.Overloaded, "")
	}
	id, err := x.identify(key)
	if err != nil {
		return request, err
	}
	request = x.route.request(id)
	if err := x.load(); err != nil {
		return request, objectIfTooLarge(err)
	}

	scratch := scratchFactor * len(x.body.plain)
	if !x.account.take(scratch) {
		return request, protocol.NewProblem(protocol.Overloaded, "")
	}
	defer x.account.adjust(-scratch)
	if request.Fingerprint, err = x.route.fingerprint(x.content()); err != nil {
		return request, objectIfTooLarge(overLimit(err))
	}
	request.Labels = x.route.labels.OfRequest(x.r, x.body.plain)
	if err = x.validate(); err == nil || turnsCallerAway(err) {
		return request, err
	}
	return request, &objection{error: err}
}

func headSize(r *http.Request) int {
	size := len(r.URL.RawQuery)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

func overLimit(err error) error {
	return protocol.Problemf(protocol.TooLarge, "The request is %v. Send a smaller one.", err)
}
