// Package labels finds the values of a route's labels in its requests and responses. A value
// that is missing or can't be read is left out, and is never an error.
package labels

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/server/internal/bodyfield"
	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/store/record"
)

// The places that a value can come from.
const (
	inBody     = "body"
	inHeader   = "header"
	inQuery    = "query"
	inResponse = "response"
)

// Sources says where each of a route's labels comes from.
type Sources []source

type source struct {
	label, place string
	// name is a header's or a parameter's, and path leads to a field of a body.
	name string
	path []string
}

// Parse takes each label's name and its source, such as "body:/order_id".
func Parse(given map[string]string) (sources Sources, err error) {
	if len(given) > record.MaxLabels {
		return nil, fmt.Errorf("a record has at most %d labels", record.MaxLabels)
	}
	for _, label := range record.Labels(given).Sorted() {
		if err := record.CheckLabelName(label.Name); err != nil {
			return nil, err
		}
		place, name, _ := strings.Cut(label.Value, ":")
		s := source{label: label.Name, place: strings.ToLower(strings.TrimSpace(place)), name: strings.TrimSpace(name)}
		switch {
		case s.name != "" && (s.place == inBody || s.place == inResponse):
			s.path, err = fingerprint.Path(s.name)
		case s.name != "" && s.place == inHeader:
			s.name = http.CanonicalHeaderKey(s.name)
			err = identity.CheckStoredHeader(s.name)
		case s.name == "" || s.place != inQuery:
			err = errors.New("write body:/POINTER, header:NAME, query:NAME or response:/POINTER")
		}
		if err != nil {
			return nil, fmt.Errorf("label %s: %w", s.label, err)
		}
		sources = append(sources, s)
	}
	return sources, nil
}

// OfRequest returns the labels that a request has. body is decompressed.
func (s Sources) OfRequest(r *http.Request, body []byte) (found record.Labels) {
	for _, from := range s {
		var value string
		switch from.place {
		case inHeader:
			value = r.Header.Get(from.name)
		case inQuery:
			value = first(bodyfield.OfQuery(r.URL.RawQuery), []string{from.name})
		case inBody:
			body := body
			if message, ok := r.Body.(fingerprint.Message); ok {
				body, _ = message.Scalars() // A label that can't be read is left out.
			}
			value = first(bodyfield.Of(r.Header.Get("Content-Type"), body), from.path)
		}
		found = found.With(record.Labels{from.label: value})
	}
	return found
}

// NeedResponse reports whether any label comes from the response.
func (s Sources) NeedResponse() bool {
	return slices.ContainsFunc(s, func(from source) bool { return from.place == inResponse })
}

// OfResponse returns the labels that a response has. body is as it was sent.
func (s Sources) OfResponse(header http.Header, body []byte) (found record.Labels) {
	for _, from := range s {
		if from.place == inResponse {
			found = found.With(record.Labels{from.label: first(bodyfield.Of(header.Get("Content-Type"), plain(header, body)), from.path)})
		}
	}
	return found
}

// plain undoes gzip, as far as a stored response could reach.
func plain(header http.Header, body []byte) []byte {
	if coding.Of(header["Content-Encoding"]...) == "" {
		return body
	}
	unzip, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil
	}
	body, _ = io.ReadAll(io.LimitReader(unzip, record.MaxResponseBody)) // The start may have the value.
	return body
}

var errFound = errors.New("found")

// first returns the first value at a path.
func first(fields bodyfield.Fields, path []string) (value string) {
	_ = fields(path, func(v bodyfield.Value) error { // What can't be read has no value.
		value = v.Text
		return errFound
	})
	return value
}
