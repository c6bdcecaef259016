package show

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// JSONWriter passes JSON on, with \u escapes for the invisible characters that JSON
// allows as they are. Each Write must end on a whole character.
type JSONWriter struct{ io.Writer }

func (w JSONWriter) Write(data []byte) (int, error) {
	safe := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r <= '~' || strconv.IsPrint(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	if _, err := w.Writer.Write(safe); err != nil {
		return 0, err
	}
	return len(data), nil
}

func encode[T any](w io.Writer, value T, indent string) error {
	encoder := json.NewEncoder(JSONWriter{w})
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	return encoder.Encode(value)
}

// JSON prints an indented value.
func JSON[T any](w io.Writer, value T) error { return encode(w, value, "  ") }

// JSONLine prints a value on one line.
func JSONLine[T any](w io.Writer, value T) error { return encode(w, value, "") }

// Array prints a JSON array as its elements come, one a line. Until Close it is not
// valid JSON, so a listing that broke off can't pass for a whole one.
type Array[T any] struct {
	Out     io.Writer
	started bool
}

// Add prints one element.
func (a *Array[T]) Add(element T) error {
	line := bytes.NewBufferString("[\n")
	if a.started {
		line = bytes.NewBufferString(",\n")
	}
	a.started = true
	if err := JSONLine(line, element); err != nil {
		return err
	}
	_, err := a.Out.Write(bytes.TrimSuffix(line.Bytes(), []byte("\n")))
	return err
}

// Close ends the array.
func (a *Array[T]) Close() error {
	end := "[]\n"
	if a.started {
		end = "\n]\n"
	}
	_, err := io.WriteString(a.Out, end)
	return err
}
