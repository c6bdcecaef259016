package codec

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Field numbers of a response. A header's values follow its name.
const (
	fieldHeaderName protowire.Number = iota + 1
	fieldHeaderValue
	fieldBody
)

// Responses stores responses, encrypted if it has keys. The zero value never has any.
type Responses struct{ keys *atomic.Pointer[Keyring] }

// NewResponses takes keys that may be nil.
func NewResponses(keys *Keyring) Responses {
	c := Responses{new(atomic.Pointer[Keyring])}
	c.Rekey(keys)
	return c
}

// Rekey replaces the keys of c, which is from NewResponses, and of all its copies.
func (c Responses) Rekey(keys *Keyring) { c.keys.Store(keys) }

// Keys returns nil if there are none.
func (c Responses) Keys() *Keyring {
	if c.keys == nil {
		return nil
	}
	return c.keys.Load()
}

// Seal implements state.Sealer.
func (c Responses) Seal(id record.ID, r *record.Response, discard bool) []byte {
	header, body := r.Size()
	if discard || header > record.MaxResponseHeader || body > record.MaxResponseBody {
		return []byte{state.ResponseDiscarded}
	}
	b := append(make([]byte, 0, header+body+8), state.ResponsePlain)
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		b = appendBytes(b, fieldHeaderName, name)
		for _, value := range r.Header[name] {
			b = appendBytes(b, fieldHeaderValue, value)
		}
	}
	b = appendSome(b, fieldBody, r.Body)
	if keys := c.Keys(); keys != nil {
		return keys.seal([]byte{state.ResponseSealed}, id, b[1:])
	}
	return b
}

// Open sets a record's Response or ResponseErr from the stored form.
func (c Responses) Open(r *state.Record) {
	if len(r.Stored) == 0 {
		return
	}
	b, err := r.Stored[1:], error(nil)
	switch r.Stored[0] {
	case state.ResponsePlain:
	case state.ResponseSealed:
		b, err = c.Keys().open(r.ID, b)
	case state.ResponseDiscarded:
		err = record.ErrResponseNotKept
	case state.ResponseExpired:
		err = record.ErrResponseExpired
	default:
		err = fmt.Errorf("%w: the response has an unknown form", record.ErrFormat)
	}
	response, name := &record.Response{Status: r.Status}, ""
	if err == nil {
		for f := range fields(b, &err) {
			switch {
			case f.number == fieldBody:
				response.Body = slices.Clip(f.bytes)
			case f.number == fieldHeaderName:
				if response.Header == nil {
					response.Header = map[string][]string{}
				}
				name = string(f.bytes)
				response.Header[name] = nil
			case f.number == fieldHeaderValue && response.Header != nil:
				response.Header[name] = append(response.Header[name], string(f.bytes))
			}
		}
	}
	// Clipped, so that one caller's append can't write into another's replay.
	for name, values := range response.Header {
		response.Header[name] = slices.Clip(values)
	}
	if r.ResponseErr = err; err == nil {
		r.Response = response
	}
}
