package identity

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/idem/idem/server/internal/bodyfield"
	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/jsonbody"
	"github.com/idem/idem/store/protocol"
)

const (
	// maxKeyFields bounds how often a body is read for its key.
	maxKeyFields = 16
	// maxElements bounds an array that a "*" step goes through.
	maxElements = 10_000
	// A value or a list of over maxJoined bytes keeps only its start, and a digest of the whole.
	// That fits in a key even if each byte of a list's start needs a backslash.
	maxJoined   = 255
	joinedStart = 80
)

// keyField is a field that holds a key, or a part of one.
type keyField struct {
	name string
	path []string
}

func (f keyField) hasWildcard() bool { return slices.Contains(f.path, fingerprint.AnyStep) }

// key returns the field's value as a whole key, or "" if there is none.
func (f keyField) key(fields bodyfield.Fields) (string, error) {
	var key foundKey
	err := fields(f.path, func(v bodyfield.Value) error {
		if !v.Scalar() {
			return protocol.KeyProblem(fmt.Sprintf("The field %s must be a string or a number.", f.name))
		}
		return key.add(v.Text)
	})
	if err != nil {
		return "", f.problem(err)
	}
	return string(key), nil
}

// problem turns the reason why the field could not be read into the caller's answer.
func (f keyField) problem(err error) error {
	if _, ok := errors.AsType[*protocol.Problem](err); ok {
		return err
	}
	return protocol.Problemf(protocol.MalformedPayload,
		"This route takes its key from %s, which this request can't be searched for: %v. Correct it and send it again, with the same key.", f.name, err)
}

// joinedKey makes one key of several values, as in ["61E6","Completed"]. If a field has no
// value there is no key, and lacking names that field. Keys are hashed into ids, so their
// spelling is part of the stored format.
//
// Different values never give one key. Strings are quoted, with every other byte than
// printable ASCII escaped, so none can pass for a separator, a number or another charset's text.
func joinedKey(fields bodyfield.Fields, all []keyField) (key, lacking string, err error) {
	parts := make([]string, len(all))
	for i, f := range all {
		if parts[i], err = f.part(fields, f.path); err != nil {
			return "", "", f.problem(err)
		} else if parts[i] == "" {
			return "", f.name, nil
		}
	}
	return list(parts), "", nil
}

// part spells the value at path, which is the rest of the field's. It is "" if there is none.
func (f keyField) part(fields bodyfield.Fields, path []string) (part string, err error) {
	spell := f.scalar
	if at := slices.Index(path, fingerprint.AnyStep); at >= 0 {
		rest := path[at+1:]
		path, spell = path[:at], func(array bodyfield.Value) (string, error) { return f.elements(array, rest) }
	}
	seen := false
	err = fields(path, func(v bodyfield.Value) error {
		spelled, err := spell(v)
		if err == nil && seen && spelled != part {
			return twoKeys()
		}
		part, seen = spelled, true
		return err
	})
	return part, err
}

// elements spells the value at path in each element. It is "" unless all of them have one,
// or two fields' values could not be paired up.
func (f keyField) elements(array bodyfield.Value, path []string) (string, error) {
	var parts []string
	for element := range jsonbody.Elements(array.JSON) {
		if len(parts) == maxElements {
			return "", protocol.Problemf(protocol.TooLarge, "The key's field %s may have %d values. Send fewer.", f.name, maxElements)
		}
		part, err := f.part(bodyfield.OfJSON(element), path)
		if part == "" || err != nil {
			return "", err
		}
		parts = append(parts, part)
	}
	if parts == nil {
		return "", nil
	}
	return list(parts), nil
}

func (f keyField) scalar(v bodyfield.Value) (string, error) {
	switch kind := v.JSON.Kind(); {
	case kind == '{' || kind == '[':
		return "", protocol.KeyProblem(fmt.Sprintf("The field %s must be a string, a number, true or false.", f.name))
	case v.JSON != nil && kind != '"':
		return string(v.JSON), nil
	case v.JSON != nil && strings.ContainsRune(v.Text, utf8.RuneError):
		// Decoding may have put that character in place of any bytes, so those count.
		return "~" + quote(string(v.JSON)), nil
	case v.Text == "":
		return "", nil // It tells no two events apart.
	}
	return quote(v.Text), nil
}

// quote shortens first, since escapes would take several times a long value's memory.
func quote(text string) string {
	if len(text) > maxJoined {
		return fmt.Sprintf("%+q#%x", text[:joinedStart], sha256.Sum256([]byte(text)))
	}
	return strconv.QuoteToASCII(text)
}

// list quotes the start of a long one, so that the result can be a part of another list.
func list(parts []string) string {
	joined := "[" + strings.Join(parts, ",") + "]"
	if len(joined) > maxJoined {
		return fmt.Sprintf("%q*%x", joined[:joinedStart], sha256.Sum256([]byte(joined)))
	}
	return joined
}
