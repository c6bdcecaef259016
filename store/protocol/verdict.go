package protocol

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/idem/idem/store/record"
)

// MaxVerdict bounds a verdict's JSON, in bytes. The largest response that is kept
// fits even with every byte escaped.
const MaxVerdict = 8 << 20

// Verdict is the JSON form of a record.Verdict, as reconcilers, the key API, the console
// and verdict files give it. It has no methods for JSON, so it can be embedded in a
// struct that has more members.
type Verdict struct {
	// Outcome is "executed", "no_effect" or "pending", in any letter case.
	Outcome string `json:"outcome"`
	Response
	// Fenced is record.Verdict.Fenced.
	Fenced bool `json:"fenced,omitzero"`
	// Reason is shown to operators.
	Reason string `json:"reason,omitzero"`
	Labels Labels `json:"labels,omitzero"`
}

// VerdictOf returns the JSON form of v.
func VerdictOf(v record.Verdict) Verdict {
	out := Verdict{Outcome: spellings[v.Outcome].verdict, Fenced: v.Fenced, Reason: v.Reason, Labels: Labels(v.Labels)}
	if v.Response.Status != 0 {
		out.Response = ResponseOf(v.Response)
	}
	return out
}

// Response is the JSON form of a record.Response.
type Response struct {
	Status int `json:"status,omitzero"`
	Content
}

// Content is a response without its status. It has at most one of the bodies.
type Content struct {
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
func ResponseOf(r record.Response) Response {
	out := Response{Status: r.Status, Content: Content{Headers: make(map[string]Values, len(r.Header))}}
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
// has. Its errors wrap record.ErrInvalid, and quote no body and no header's value.
func (v Verdict) Parse() (record.Verdict, error) {
	outcome, err := ParseOutcome(v.Outcome)
	verdict := record.Verdict{Outcome: outcome, Fenced: v.Fenced, Reason: v.Reason, Labels: record.Labels(v.Labels)}
	switch {
	case err != nil:
		return record.Verdict{}, err
	case outcome == record.NoEffect && v.Status/100 == 2:
		return record.Verdict{}, invalid("the outcome no_effect contradicts the status %d", v.Status)
	case outcome == record.NoEffect, outcome == record.Unknown && v.Status == 0:
		return verdict, nil
	}
	if verdict.Response, err = v.parse(); err != nil {
		return record.Verdict{}, err
	}
	return verdict, nil
}

func (r Response) parse() (response record.Response, err error) {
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
		if !validName(name) {
			return response, invalid("a header's name has a character that HTTP does not allow")
		}
		for _, value := range r.Headers[name] {
			if !validValue(value) {
				return response, invalid("the header %.64s has a line break or a control character", name)
			}
			header.Add(name, value)
		}
	}
	header.Del("Content-Length") // the body decides
	response.Header = Replayable(header)
	return response, nil
}

// validName and validValue are RFC 9110's rules for a header. Package httpguts has them
// too, but would link Unicode tables into every program that uses the client.
func validName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

func validValue(value string) bool {
	return !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", record.ErrInvalid, fmt.Sprintf(format, args...))
}

// ParseOutcome reads the member "outcome" of a verdict.
func ParseOutcome(text string) (record.Outcome, error) {
	outcome, ok := parseVerdictOutcome(text)
	if !ok {
		return outcome, invalid("outcome must be executed, no_effect or pending")
	}
	return outcome, nil
}
