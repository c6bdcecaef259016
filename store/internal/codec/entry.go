package codec

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Field numbers of a log entry.
const (
	fieldLogKind protowire.Number = iota + 1
	fieldLogAt
	fieldLogBy
	fieldLogReason
	fieldLogAttempt
	fieldLogAuthenticated
)

// EncodeEntry gives a log entry its stored form.
func EncodeEntry(e *state.Entry) []byte {
	b := appendSome(newValue(0), fieldLogKind, e.Kind)
	b = appendTime(b, fieldLogAt, e.At)
	b = appendSome(b, fieldLogBy, e.By)
	b = appendSome(b, fieldLogAuthenticated, e.Authenticated)
	b = appendSome(b, fieldLogReason, e.Reason)
	return closeValue(e.Attempt.ID, appendBytes(b, fieldLogAttempt, EncodeRecord(&e.Attempt)))
}

// DecodeEntry reads a log entry, and leaves its response as stored. An entry is never
// changed, so fields that this program does not know are only passed over.
func DecodeEntry(id record.ID, value []byte) (e state.Entry, err error) {
	var attempt []byte
	b, err := openValue(id, value)
	if err == nil {
		e, attempt, err = readEntry(b)
	}
	if err != nil {
		return e, fmt.Errorf("log of %s: %w", id, err)
	}
	r, err := DecodeRecord(id, attempt)
	if err == nil {
		e.Attempt = *r
	}
	return e, err
}

// readEntry returns as many of an entry's fields as can be read, with its record still encoded.
func readEntry(b []byte) (e state.Entry, attempt []byte, err error) {
	for f := range fields(b, &err) {
		switch f.number {
		case fieldLogKind:
			e.Kind = record.LogKind(f.bytes)
		case fieldLogAt:
			e.At = f.time()
		case fieldLogBy:
			e.By = string(f.bytes)
		case fieldLogAuthenticated:
			e.Authenticated = string(f.bytes)
		case fieldLogReason:
			e.Reason = string(f.bytes)
		case fieldLogAttempt:
			attempt = f.bytes
		}
	}
	return e, attempt, err
}
