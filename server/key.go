package server

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"

	"github.com/dunglas/httpsfv"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/store/protocol"
)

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

// fieldKey returns the key at a path in a JSON body, or "" if there is none. It is
// as lenient as the handler's parser might be, so that no key goes unseen.
func fieldKey(body []byte, path []string) (string, error) {
	body = bytes.TrimSpace(fingerprint.TrimBOM(body))
	if len(body) == 0 {
		return "", nil
	}
	var key foundKey
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	switch err := key.addField(decoder, path).(type) { //nolint:errorlint // neither is wrapped
	case nil:
		return string(key), nil
	case *protocol.Problem:
		return "", err
	default:
		return "", protocol.Problemf(protocol.MalformedPayload,
			"This route takes its key from a JSON body, and this one is not JSON after byte %d. Correct it and send it again, with the same key.", decoder.InputOffset())
	}
}

// addField reads one value, and adds what it has at path.
func (k *foundKey) addField(decoder *jsontext.Decoder, path []string) error {
	kind := decoder.PeekKind()
	if len(path) > 0 && kind != '{' && kind != '[' {
		return decoder.SkipValue()
	}
	token, err := decoder.ReadToken()
	switch {
	case err != nil || kind == 'n':
		return err
	case len(path) == 0 && (kind == '"' || kind == '0'):
		return k.add(token.String())
	case len(path) == 0:
		return protocol.KeyProblem("The key's field must be a string or a number.")
	}
	for index := 0; decoder.PeekKind() != '}' && decoder.PeekKind() != ']'; index++ {
		step := strconv.Itoa(index)
		if kind == '{' {
			name, err := decoder.ReadToken()
			if err != nil {
				return err
			}
			step = name.String()
		}
		if step == path[0] {
			err = k.addField(decoder, path[1:])
		} else {
			err = decoder.SkipValue()
		}
		if err != nil {
			return err
		}
	}
	_, err = decoder.ReadToken()
	return err
}

func (rt *route) missingKey() error {
	switch {
	case rt.KeyField != "":
		return protocol.Problemf(protocol.MissingKey, "Send the JSON field %s: one unique value for each operation, and the same value on every retry.", rt.KeyField)
	case rt.KeyHeader != "":
		return protocol.Problemf(protocol.MissingKey, "Send the header %s: one unique value for each operation, and the same value on every retry.", rt.KeyHeader)
	}
	return protocol.NewProblem(protocol.MissingKey, "")
}
