package webhook

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/http/httpguts"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// MaxVerdict bounds a verdict's JSON, in bytes. The largest response that is kept
// fits even with every byte escaped.
const MaxVerdict = 8 << 20

// The values of Verdict.Outcome.
const (
	Executed = "executed"
	NoEffect = "no_effect"
	Pending  = "pending"
)

// Verdict is the JSON form of a store.Verdict. It has no methods for JSON, so it can
// be embedded in a struct that has more members.
type Verdict struct {
	// Outcome is Executed, NoEffect or Pending, in any letter case.
	Outcome string `json:"outcome"`
	Response
	// Reason is shown to operators.
	Reason string `json:"reason,omitzero"`
}

// Response is the JSON form of a store.Response. It has at most one of the bodies.
type Response struct {
	Status     int               `json:"status,omitzero"`
	Headers    map[string]Values `json:"headers,omitzero"`
	Body       *string           `json:"body,omitzero"`
	BodyBase64 *string           `json:"body_base64,omitzero"`
}

// Values are the lines of one header. In JSON, a single line needs no array.
type Values []string

// UnmarshalJSON reads a string or an array of strings.
func (v *Values) UnmarshalJSON(data []byte) error {
	if strings.HasPrefix(string(data), `"`) {
		*v = Values{""}
		return json.Unmarshal(data, &(*v)[0])
	}
	return json.Unmarshal(data, (*[]string)(v))
}

// ResponseOf returns the JSON form of r, with its body as text if that is UTF-8.
func ResponseOf(r store.Response) Response {
	out := Response{Status: r.Status, Headers: make(map[string]Values, len(r.Header))}
	for name, values := range r.Header {
		out.Headers[name] = values
	}
	if utf8.Valid(r.Body) {
		out.Body = new(string(r.Body))
	} else {
		out.BodyBase64 = new(base64.StdEncoding.EncodeToString(r.Body))
	}
	return out
}

// Parse checks the verdict, and returns it without the headers that a replay never
// has. Its errors wrap store.ErrInvalid, and quote no body and no header's value.
func (v Verdict) Parse() (store.Verdict, error) {
	verdict := store.Verdict{Reason: v.Reason}
	switch strings.ReplaceAll(strings.ToLower(strings.TrimSpace(v.Outcome)), "-", "_") {
	case Executed:
		verdict.Outcome = store.Executed
	case NoEffect:
		if v.Status/100 == 2 {
			return store.Verdict{}, invalid("the outcome no_effect contradicts the status %d", v.Status)
		}
		verdict.Outcome = store.NoEffect
		return verdict, nil
	case Pending:
		if v.Status == 0 {
			return verdict, nil
		}
	default:
		return store.Verdict{}, invalid("outcome must be executed, no_effect or pending")
	}
	var err error
	if verdict.Response, err = v.parse(); err != nil {
		return store.Verdict{}, err
	}
	return verdict, nil
}

func (r Response) parse() (response store.Response, err error) {
	response.Status = r.Status
	switch {
	case r.Status < 200 || r.Status > 599:
		return response, invalid("status must be from 200 to 599")
	case r.Body != nil && r.BodyBase64 != nil:
		return response, invalid("give body or body_base64, not both")
	case r.Body != nil:
		response.Body = []byte(*r.Body)
	case r.BodyBase64 != nil:
		if response.Body, err = base64.StdEncoding.DecodeString(*r.BodyBase64); err != nil {
			return response, invalid("body_base64 must be standard, padded base64: %v", err)
		}
	}
	if len(response.Body) > 0 && (r.Status == http.StatusNoContent || r.Status == http.StatusNotModified) {
		return response, invalid("status %d cannot have a body", r.Status)
	}

	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		if !httpguts.ValidHeaderFieldName(name) {
			return response, invalid("a header's name has a character that HTTP does not allow")
		}
		for _, value := range r.Headers[name] {
			if !httpguts.ValidHeaderFieldValue(value) {
				return response, invalid("the header %.64s has a line break or a control character", name)
			}
			header.Add(name, value)
		}
	}
	header.Del("Content-Length") // the body decides
	response.Header = protocol.Replayable(header)
	return response, nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", store.ErrInvalid, fmt.Sprintf(format, args...))
}
