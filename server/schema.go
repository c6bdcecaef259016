package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/idem/idem/server/internal/fingerprint"
)

// The validator builds a tree, and does exact arithmetic whose cost grows faster
// than a number's length, so its limits are tighter than the fingerprint's.
const (
	maxSchemaTokens         = 200_000
	maxSchemaNumber         = 1000
	maxSchemaExponentDigits = 3
	maxSchemaFaults         = 5
)

// SchemaValidator returns a ValidateFunc that checks a body against the JSON Schema
// in a file. Formats such as "email" are enforced. The schema may refer to other
// files, but not to the network.
func SchemaValidator(path string) (ValidateFunc, error) {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	compiler.UseLoader(schemaFiles{})
	schema, err := compiler.Compile(path)
	if err != nil {
		return nil, fmt.Errorf("JSON Schema %s: %s", path, strings.Join(strings.Fields(err.Error()), " "))
	}
	return func(_ *http.Request, body []byte) error {
		body = fingerprint.TrimBOM(body)
		if err := checkJSON(body); err != nil {
			return err
		}
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
		if err != nil {
			return fmt.Errorf("%w: it must be one JSON value", ErrMalformed)
		}
		err = schema.Validate(value)
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
			return errors.New(strings.Join(appendFaults(nil, invalid), "; "))
		}
		return err
	}, nil
}

// schemaFiles is jsonschema.FileLoader for files that may start with a BOM.
type schemaFiles struct{}

func (schemaFiles) Load(url string) (any, error) {
	path, err := jsonschema.FileLoader{}.ToFile(url)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(bytes.NewReader(fingerprint.TrimBOM(text)))
}

// checkJSON enforces the limits. It also refuses a repeated member, of which the
// validator might check one value and the handler use the other.
func checkJSON(body []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	for range maxSchemaTokens + 1 {
		token, err := decoder.ReadToken()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("%w: %s", ErrMalformed, strings.TrimPrefix(err.Error(), "jsontext: "))
		case decoder.StackDepth() > fingerprint.MaxDepth:
			return fmt.Errorf("%w: JSON may be nested %d deep", fingerprint.ErrLimit, fingerprint.MaxDepth)
		case token.Kind() == '0':
			number := strings.ToLower(token.String())
			_, exponent, _ := strings.Cut(number, "e")
			if len(number) > maxSchemaNumber || len(strings.TrimLeft(exponent, "+-0")) > maxSchemaExponentDigits {
				return fmt.Errorf("%w: on this route a JSON number may have %d characters, and its exponent %d digits",
					fingerprint.ErrLimit, maxSchemaNumber, maxSchemaExponentDigits)
			}
		}
	}
	return fmt.Errorf("%w: on this route JSON may have %d names, values and brackets", fingerprint.ErrLimit, maxSchemaTokens)
}

// appendFaults lists the innermost causes. The outer ones name the schema's file.
func appendFaults(faults []string, err *jsonschema.ValidationError) []string {
	if len(err.Causes) == 0 && len(faults) < maxSchemaFaults {
		return append(faults, strings.TrimPrefix(err.Error(), "at '': "))
	}
	for _, cause := range err.Causes {
		faults = appendFaults(faults, cause)
	}
	return faults
}
