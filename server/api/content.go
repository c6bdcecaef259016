package api

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"

	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// httpContent is what counts of an HTTP request. Middleware in another language sends it in
// place of a payload, and so compares requests exactly as the gateway does.
type httpContent struct {
	Query           string `json:"query"`
	ContentType     string `json:"content_type"`
	ContentEncoding string `json:"content_encoding"`
	Body            []byte `json:"body_base64"`
}

// fingerprintOf digests a claim's payload, or its HTTP request.
func (x *exchange) fingerprintOf(claim *claimBody) (store.Fingerprint, error) {
	content := fingerprint.Request{ContentType: "application/json", Body: claim.Payload}
	if h := claim.HTTP; h != nil {
		content = fingerprint.Request{Query: h.Query, ContentType: h.ContentType, Body: h.Body}
		name := coding.Of(h.ContentEncoding)
		content.Encoded = name != "" && len(h.Body) > 0
		if content.Encoded && name == coding.Gzip {
			plain := &metered{cfg: &x.cfg}
			defer plain.release()
			if err := x.decompress(&content, plain); err != nil {
				return store.Fingerprint{}, err
			}
		}
	}
	sum, err := fingerprint.Sum(content)
	if err != nil {
		return sum, protocol.Problemf(protocol.TooLarge, "The payload is %v. Send a smaller one.", err)
	}
	return sum, nil
}

// decompress reads content's body through plain. One that is not gzip after all counts by its bytes.
func (x *exchange) decompress(content *fingerprint.Request, plain *metered) error {
	var body []byte
	reader, err := gzip.NewReader(bytes.NewReader(content.Body))
	if err == nil {
		plain.source = http.MaxBytesReader(nil, reader, x.cfg.MaxBody)
		body, err = io.ReadAll(plain)
	}
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return protocol.Problemf(protocol.TooLarge, "A body may have %d bytes once decompressed. Send a smaller one.", x.cfg.MaxBody)
	case errors.Is(err, store.ErrOverloaded):
		return err
	case err == nil:
		content.Body, content.Encoded = body, false
	}
	return nil
}
