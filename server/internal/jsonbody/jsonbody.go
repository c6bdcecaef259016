// Package jsonbody decodes JSON that others send, with errors that are fit for logs.
package jsonbody

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Decode reads one JSON object, after an optional BOM. A repeated member is an error.
// An error says where the fault is, and quotes no value.
func Decode[T any](data []byte, into *T, opts ...json.Options) error {
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), into, opts...)
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return fmt.Errorf("a member is repeated at byte %d", syntax.ByteOffset)
		}
		return fmt.Errorf("it is not JSON in UTF-8, from byte %d", syntax.ByteOffset)
	}
	if meaning, ok := errors.AsType[*json.SemanticError](err); ok && meaning.JSONPointer != "" {
		if errors.Is(err, json.ErrUnknownName) {
			return fmt.Errorf("the member %.64q is unknown", meaning.JSONPointer)
		}
		return fmt.Errorf("the member %.64q has the wrong type or form", meaning.JSONPointer)
	}
	return errors.New("it is not a JSON object")
}
