package identity

import (
	"net/http"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/idem/idem/server/internal/bodyfield"
	"github.com/idem/idem/store/protocol"
)

var defaultKeyHeaders = []string{protocol.HeaderKey, "X-Idempotency-Key"}

// Key returns a request's key, or "" if it may pass without one. body returns the
// decompressed body, and is called only if the key is a field of it. The error is a
// *protocol.Problem, or body's own.
func (m Match) Key(r *http.Request, body func() ([]byte, error)) (string, error) {
	if m.tooLong {
		return "", protocol.Problemf(protocol.TooLarge, "The path may have %d bytes. Send a shorter one.", MaxPath)
	}
	key, lacking, err := m.Rule.find(r, body)
	if key == "" && err == nil && m.needsKey() {
		err = m.Rule.missingKey(lacking)
	}
	return key, err
}

// AskedKey returns the key that a caller asks about. r is the request that it describes, with no
// body. A key where the rule looks for it comes first: an SDK may add an Idempotency-Key of its
// own to a payment, and that one is free whatever became of the payment. The error is a
// *protocol.Problem.
func (m Match) AskedKey(r *http.Request) (string, error) {
	key, _, err := m.Rule.find(r, func() ([]byte, error) { return nil, nil })
	if key == "" && err == nil {
		return HeaderKey(r.Header)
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

// find returns the key, or "" if there is none. lacking then names the first of several
// fields that has no value.
func (r *Rule) find(request *http.Request, body func() ([]byte, error)) (key, lacking string, err error) {
	switch {
	case r.KeyQuery != "":
		key, err = keyField{r.KeyQuery, []string{r.KeyQuery}}.key(bodyfield.OfQuery(request.URL.RawQuery))
		return key, "", err
	case r.keyFields == nil:
		key, err = headerKey(request.Header, r.keyHeaders)
		return key, "", err
	}
	plain, err := body()
	if err != nil {
		return "", "", err
	}
	fields := bodyfield.Of(request.Header.Get("Content-Type"), plain)
	if r.JoinsKey() {
		return joinedKey(fields, r.keyFields)
	}
	key, err = r.keyFields[0].key(fields)
	return key, "", err
}

func (m Match) needsKey() bool {
	// A PUT or DELETE needs one only if its route names both its method and its level.
	named := m.Rule.OwnLevel && m.Rule.pattern.method != ""
	return m.ambiguous || m.Level != Optional && (named || m.method == http.MethodPost || m.method == http.MethodPatch)
}

// WouldNeedKey reports whether the request needs a key, or would if it were not for Optional.
func (m Match) WouldNeedKey() bool {
	m.Level = Required
	return m.needsKey()
}

// foundKey is the one key of a request, which may give it more than once.
type foundKey string

func (k *foundKey) add(key string) error {
	if err := protocol.CheckKey(key); err != nil {
		return err
	}
	if *k != "" && string(*k) != key {
		return twoKeys()
	}
	*k = foundKey(key)
	return nil
}

func twoKeys() error { return protocol.KeyProblem("The request has two different keys.") }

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

// MissingKey tells a caller where the rule looks for the key.
func (r *Rule) MissingKey() *protocol.Problem { return r.missingKey("") }

func (r *Rule) missingKey(lacking string) *protocol.Problem {
	const unique = ": one unique value for each operation, and the same value on every retry."
	switch {
	case lacking != "":
		return protocol.Problemf(protocol.MissingKey, "The field %s is missing or empty. The key is made of the body's fields %s, so send all of them.",
			lacking, strings.Join(r.KeyFields, ", "))
	case r.keyFields != nil:
		return protocol.Problemf(protocol.MissingKey, "Send the field %s in the body"+unique, strings.Join(r.KeyFields, " and "))
	case r.KeyQuery != "":
		return protocol.Problemf(protocol.MissingKey, "Send the query parameter %s"+unique, r.KeyQuery)
	case r.KeyHeader != "":
		return protocol.Problemf(protocol.MissingKey, "Send the header %s"+unique, r.KeyHeader)
	}
	return protocol.NewProblem(protocol.MissingKey, "")
}
