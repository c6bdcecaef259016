// Package bodyfield finds a field in a body that is JSON, a form or a JWT, or in a query.
package bodyfield

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/jsonbody"
)

// Why a body can't be searched, besides a *jsonbody.SyntaxError. None quotes the body.
var (
	errEscape    = errors.New("that field's value has a % with no two hex digits after it")
	errMultipart = errors.New("it is not a whole multipart form")
	errJWT       = errors.New("it is not a signed JWT")
)

// Value is one occurrence of a field.
type Value struct {
	// Text is a form's bytes, in whatever charset it has, or JSON's string, or a number's digits.
	Text string
	// JSON is the value as it was sent. It is nil in a form, and lasts only for one call.
	JSON jsontext.Value
}

// Scalar reports whether the value has a Text.
func (v Value) Scalar() bool { return v.JSON == nil || v.JSON.Kind() == '"' || v.JSON.Kind() == '0' }

// Fields calls found for each value but null at a path. In a form, /a/b is the field a[b].
// It returns found's first error, or else why the body can't be read, in words for its sender.
type Fields func(path []string, found func(Value) error) error

// Of returns the fields of a decompressed body. Any body that is not declared as a form or a
// JWT is taken for JSON. So is one that starts like JSON, since curl calls every body a form.
func Of(contentType string, body []byte) Fields {
	body = fingerprint.TrimBOM(body)
	media, trimmed := fingerprint.MediaType(contentType), bytes.TrimSpace(body)
	switch {
	case len(trimmed) == 0:
		return OfQuery("")
	case trimmed[0] == '{' || trimmed[0] == '[':
	case media == "application/x-www-form-urlencoded":
		return form(bytes.TrimRight(body, "\r\n")).each // A body from a file ends in a line break.
	case media == "multipart/form-data":
		_, params, _ := mime.ParseMediaType(contentType) // With no boundary, reading fails.
		return parts{body, params["boundary"]}.each
	case fingerprint.IsJWT(media):
		payload, ok := fingerprint.JWTPayload(body)
		if !ok {
			return func([]string, func(Value) error) error { return errJWT }
		}
		return OfJSON(payload)
	}
	return OfJSON(trimmed)
}

// OfQuery returns the fields of a query, given without its "?".
func OfQuery(query string) Fields { return form(query).each }

// OfJSON returns the fields of a JSON value.
func OfJSON(body []byte) Fields {
	return func(path []string, found func(Value) error) error {
		return jsonbody.Values(body, path, func(raw jsontext.Value) error {
			text, _ := jsonbody.Text(raw)
			return found(Value{text, raw})
		})
	}
}

// form does not use url.ParseQuery, which drops a field that has a bare ";" or a bad escape.
// A key in such a field would go unseen.
type form []byte

func (f form) each(path []string, found func(Value) error) error {
	wanted := fingerprint.FormName(path)
	for pair := range bytes.SplitSeq(f, []byte("&")) {
		rawName, rawValue, _ := bytes.Cut(pair, []byte("="))
		if name, err := url.QueryUnescape(string(rawName)); err != nil || name != wanted || len(pair) == 0 {
			continue
		}
		value, err := url.QueryUnescape(string(rawValue))
		if err != nil {
			return errEscape
		}
		if err := found(Value{Text: value}); err != nil {
			return err
		}
	}
	return nil
}

type parts struct {
	body     []byte
	boundary string
}

func (p parts) each(path []string, found func(Value) error) error {
	wanted, reader := fingerprint.FormName(path), multipart.NewReader(bytes.NewReader(p.body), p.boundary)
	for {
		part, err := reader.NextPart()
		if err == io.EOF { // A wrapped EOF means that the body was cut off.
			return nil
		} else if err != nil {
			return errMultipart
		}
		if part.FormName() != wanted {
			continue
		}
		var value strings.Builder
		if _, err := io.Copy(&value, part); err != nil {
			return errMultipart
		}
		if err := found(Value{Text: value.String()}); err != nil {
			return err
		}
	}
}
