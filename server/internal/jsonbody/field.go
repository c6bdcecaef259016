package jsonbody

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// SyntaxError means that a body is not JSON. It quotes nothing of the body.
type SyntaxError struct{ Offset int64 }

func (e *SyntaxError) Error() string { return fmt.Sprintf("it is not JSON after byte %d", e.Offset) }

// Field calls found for each value but null at a path in body, and returns its first error,
// or a *SyntaxError. A string or a number is scalar, and comes with its text. Field is as
// lenient as a handler's parser might be, so that no value goes unseen.
func Field(body []byte, path []string, found func(value string, scalar bool) error) error {
	w := walker{Decoder: jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), found: found}
	if err := w.walk(path); err != nil && w.refusal == nil {
		return &SyntaxError{w.InputOffset()}
	}
	return w.refusal
}

type walker struct {
	*jsontext.Decoder
	found   func(value string, scalar bool) error
	refusal error
}

// walk reads one value, and reports what it has at path.
func (w *walker) walk(path []string) error {
	kind := w.PeekKind()
	switch {
	case len(path) == 0 && (kind == '"' || kind == '0'):
		token, err := w.ReadToken()
		if err != nil {
			return err
		}
		w.refusal = w.found(token.String(), true)
		return w.refusal
	case len(path) == 0 && kind != 'n':
		if err := w.SkipValue(); err != nil {
			return err
		}
		w.refusal = w.found("", false)
		return w.refusal
	case kind != '{' && kind != '[':
		return w.SkipValue()
	}
	_, err := w.ReadToken()
	for index := 0; err == nil && w.PeekKind() != '}' && w.PeekKind() != ']'; index++ {
		step := strconv.Itoa(index)
		if kind == '{' {
			name, err := w.ReadToken()
			if err != nil {
				return err
			}
			step = name.String()
		}
		if step == path[0] {
			err = w.walk(path[1:])
		} else {
			err = w.SkipValue()
		}
	}
	if err == nil {
		_, err = w.ReadToken()
	}
	return err
}
