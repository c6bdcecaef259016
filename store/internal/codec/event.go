package codec

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Field numbers of an event.
const (
	fieldEventType protowire.Number = iota + 1
	fieldEventAt
	fieldEventFreed
	fieldEventRecord
)

// EncodeEvent gives an event its stored form, which has no response.
func EncodeEvent(e *record.Event) []byte {
	b := appendSome(newValue(0), fieldEventType, e.Type)
	b = appendTime(b, fieldEventAt, e.At)
	b = appendBool(b, fieldEventFreed, e.Freed)
	r := state.Record{Record: e.Record, Stored: []byte{state.ResponseDiscarded}}
	if r.State.Ran() && !r.Finished() {
		r.FinishedAt = e.At
	}
	return closeValue(r.ID, appendBytes(b, fieldEventRecord, EncodeRecord(&r)))
}

// DecodeEvent reads an event about the record with an id.
func DecodeEvent(id record.ID, value []byte) (e record.Event, err error) {
	var stored []byte
	b, err := openValue(id, value)
	if err == nil {
		for f := range fields(b, &err) {
			switch f.number {
			case fieldEventType:
				e.Type = record.EventType(f.bytes)
			case fieldEventAt:
				e.At = f.time()
			case fieldEventFreed:
				e.Freed = f.int != 0
			case fieldEventRecord:
				stored = f.bytes
			}
		}
	}
	if err != nil {
		return e, fmt.Errorf("an event of %s: %w", id, err)
	}
	r, err := DecodeRecord(id, stored)
	if err == nil {
		e.Record = r.Record
	}
	return e, err
}
