package jsonbody

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// SyntaxError means that a body is not JSON. It quotes nothing of the body.
type SyntaxError struct{ Offset int64 }

func (e *SyntaxError) Error() string { return fmt.Sprintf("it is not JSON after byte %d", e.Offset) }

// Text returns a string's text or a number's digits, and false for any other value. Bytes that
// are not UTF-8 become U+FFFD.
func Text(raw jsontext.Value) (text string, scalar bool) {
	switch raw.Kind() {
	case '"':
		unquoted, _ := jsontext.AppendUnquote(nil, raw) // Its error is about those bytes.
		return string(unquoted), true
	case '0':
		return string(raw), true
	}
	return "", false
}

// Values calls found for each value but null at a path in body, and returns its first error,
// or a *SyntaxError. It is as lenient as a handler's parser might be, so that no value goes unseen.
func Values(body []byte, path []string, found func(jsontext.Value) error) error {
	w := walker{Decoder: newDecoder(body), found: found}
	if err := w.walk(path); err != nil && w.refusal == nil {
		return &SyntaxError{w.InputOffset()}
	}
	return w.refusal
}

// Elements yields those of an array that Values has found, and none for any other value.
func Elements(array jsontext.Value) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		decoder := newDecoder(array)
		if start, _ := decoder.ReadToken(); start.Kind() != '[' { // Values has checked the syntax.
			return
		}
		for decoder.PeekKind() != ']' {
			if element, err := decoder.ReadValue(); err != nil || !yield(element) {
				return
			}
		}
	}
}

func newDecoder(data []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

type walker struct {
	*jsontext.Decoder
	found   func(jsontext.Value) error
	refusal error
}

// walk reads one value, and reports what it has at path.
func (w *walker) walk(path []string) error {
	kind := w.PeekKind()
	switch {
	case len(path) == 0 && kind != 'n':
		value, err := w.ReadValue()
		if err != nil {
			return err
		}
		w.refusal = w.found(value)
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
