package identity

import (
	"bytes"
	"errors"
	"net/http"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/jsonbody"
	"github.com/idem/idem/store/protocol"
)

var defaultKeyHeaders = []string{protocol.HeaderKey, "X-Idempotency-Key"}

// Key returns a request's key, or "" if it may pass without one. body returns the
// decompressed body, and is called only if the key is a field of it. The error is a
// *protocol.Problem, or body's own.
func (m Match) Key(header http.Header, body func() ([]byte, error)) (key string, err error) {
	var plain []byte
	if m.tooLong {
		err = protocol.Problemf(protocol.TooLarge, "The path may have %d bytes. Send a shorter one.", MaxPath)
	} else if m.Rule.keyPath == nil {
		key, err = headerKey(header, m.Rule.keyHeaders)
	} else if plain, err = body(); err == nil {
		key, err = fieldKey(plain, m.Rule.keyPath)
	}
	if key == "" && err == nil && m.needsKey() {
		err = m.Rule.MissingKey()
	}
	return key, err
}

// HeaderKey returns the key in a request's standard key headers. Its error is a *protocol.Problem.
func HeaderKey(header http.Header) (string, error) {
	key, err := headerKey(header, defaultKeyHeaders)
	if key == "" && err == nil {
		err = protocol.NewProblem(protocol.MissingKey, "Send the key that you are asking about in the Idempotency-Key header.")
	}
	return key, err
}

func (m Match) needsKey() bool {
	// A PUT or DELETE needs one only if its route names both its method and its level.
	named := m.Rule.OwnLevel && m.Rule.pattern.method != ""
	return m.ambiguous || m.Level != Optional && (named || m.method == http.MethodPost || m.method == http.MethodPatch)
}

// foundKey is the one key of a request, which may give it more than once.
type foundKey string

func (k *foundKey) add(key string) error {
	if err := protocol.CheckKey(key); err != nil {
		return err
	}
	if *k != "" && string(*k) != key {
		return protocol.KeyProblem("The request has two different keys.")
	}
	*k = foundKey(key)
	return nil
}

// headerKey returns the key in the named headers, or "" if there is none.
func headerKey(header http.Header, names []string) (string, error) {
	var key foundKey
	for _, name := range names {
		for _, value := range header[name] {
			if err := key.addHeader(strings.Trim(value, " \t")); err != nil {
				return "", err
			}
		}
	}
	return string(key), nil
}

func (k *foundKey) addHeader(value string) error {
	if !strings.HasPrefix(value, `"`) {
		return k.add(value)
	}
	// A list, since a proxy may have joined repeated headers with commas.
	const notString = "A key that starts with a quote must be a structured-field string."
	list, err := httpsfv.UnmarshalList([]string{value})
	if err != nil {
		return protocol.KeyProblem(notString)
	}
	for _, member := range list {
		item, _ := member.(httpsfv.Item)
		text, ok := item.Value.(string)
		if !ok {
			return protocol.KeyProblem(notString)
		}
		if err := k.add(text); err != nil {
			return err
		}
	}
	return nil
}

// fieldKey returns the key at a path in a JSON body, or "" if there is none.
func fieldKey(body []byte, path []string) (string, error) {
	body = bytes.TrimSpace(fingerprint.TrimBOM(body))
	if len(body) == 0 {
		return "", nil
	}
	var key foundKey
	err := jsonbody.Field(body, path, func(value string, scalar bool) error {
		if !scalar {
			return protocol.KeyProblem("The key's field must be a string or a number.")
		}
		return key.add(value)
	})
	if broken, ok := errors.AsType[*jsonbody.SyntaxError](err); ok {
		return "", protocol.Problemf(protocol.MalformedPayload,
			"This route takes its key from a JSON body, and this one is not JSON after byte %d. Correct it and send it again, with the same key.", broken.Offset)
	} else if err != nil {
		return "", err
	}
	return string(key), nil
}

// MissingKey tells a caller where the rule looks for the key.
func (r *Rule) MissingKey() *protocol.Problem {
	switch {
	case r.KeyField != "":
		return protocol.Problemf(protocol.MissingKey, "Send the JSON field %s: one unique value for each operation, and the same value on every retry.", r.KeyField)
	case r.KeyHeader != "":
		return protocol.Problemf(protocol.MissingKey, "Send the header %s: one unique value for each operation, and the same value on every retry.", r.KeyHeader)
	}
	return protocol.NewProblem(protocol.MissingKey, "")
}
