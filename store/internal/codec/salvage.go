package codec

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Salvage returns a stand-in for a record that is damaged: IN_DOUBT, with no response, and
// with nothing that lets a reconciler or a retry free its key. The other fields are a best
// guess, for the person who has to settle it. The scope is kept only if it gives the id.
func Salvage(id record.ID, value []byte, finished bool) *state.Record {
	r := makeOut(undoFlip(id, value))
	if r.ID != id {
		r.Tenant, r.Endpoint, r.Key = "", "", ""
	}
	r.ID, r.State, r.Cause, r.ResponseErr = id, record.InDoubt, record.CauseDamaged, record.ErrDamaged
	r.StartedAt = Plausible(r.StartedAt)
	r.DoubtedAt = Plausible(cmp.Or(r.DoubtedAt, r.Deadline()))
	if r.FinishedAt = Plausible(r.FinishedAt); !finished {
		r.FinishedAt = time.Time{}
	}
	return r
}

// ScopeID returns the id that the scope in a record's value gives, however damaged it is.
func ScopeID(value []byte) record.ID { return makeOut(withoutSum(value)).ID }

// withoutSum cuts the checksum off, whose bytes could pass for one more field.
func withoutSum(value []byte) []byte {
	if len(value) <= sumLen || !Summed(value) {
		return value
	}
	return value[:len(value)-sumLen]
}

// makeOut reads the fields of a stand-in as far as they go, and checks nothing.
func makeOut(value []byte) *state.Record {
	r := &state.Record{}
	for f := range fields(value[min(1, len(value)):], new(error)) {
		switch f.number {
		case fieldFingerprint:
			copy(r.Fingerprint[:], f.bytes)
		case fieldFence:
			r.Fence = max(0, f.int)
		case fieldBase:
			r.Base = state.Position(max(0, f.int))
		case fieldTenant:
			r.Tenant = string(f.bytes)
		case fieldEndpoint:
			r.Endpoint = string(f.bytes)
		case fieldKey:
			r.Key = string(f.bytes)
		case fieldScoping:
			r.Scoping = string(f.bytes)
		case fieldFlow:
			r.Flow = string(f.bytes)
		case fieldToken:
			copy(r.Token[:], f.bytes)
		case fieldStartedAt:
			r.StartedAt = f.time()
		case fieldDoubtedAt:
			r.DoubtedAt = f.time()
		case fieldFinishedAt:
			r.FinishedAt = f.time()
		case fieldMaxExecution:
			r.MaxExecution = time.Duration(f.int) * time.Microsecond
		case fieldListen:
			r.Listen = time.Duration(f.int) * time.Microsecond
		case fieldDiscard:
			r.Discard = f.int != 0
		}
	}
	r.ID = record.NewID(r.Tenant, r.Endpoint, r.Key)
	return r
}

// maxGuessBytes bounds the values that undoFlip tries, since its cost is quadratic.
const maxGuessBytes = 4 << 10

// undoFlip returns a value's format and fields without its checksum. If changing one bit
// makes the checksum match, that bit is changed.
func undoFlip(id record.ID, value []byte) []byte {
	if len(value) <= sumLen || value[0] == formatWithoutChecksums {
		return value
	}
	guess := bytes.Clone(value)
	if len(guess) <= maxGuessBytes {
		FlipUntil(guess, func() bool { return sealed(id, guess) })
	}
	return guess[:len(guess)-sumLen]
}

// FlipUntil changes one bit of b at a time, and keeps the first change that makes sound true.
func FlipUntil(b []byte, sound func() bool) bool {
	for bit := range 8 * len(b) {
		if b[bit/8] ^= 1 << (bit % 8); sound() {
			return true
		}
		b[bit/8] ^= 1 << (bit % 8)
	}
	return false
}

// Plausible replaces a time that only damage can have made, and that JSON could not hold,
// with the first second of 1970.
func Plausible(t time.Time) time.Time {
	if t.Year() < 1970 || t.Year() > 9999 {
		return time.Unix(1, 0).UTC()
	}
	return t
}

// LogDamaged is the kind of the stand-in for a damaged log entry.
const LogDamaged record.LogKind = "damaged"

// SalvageEntry returns a stand-in for a log entry that is damaged. It decides nothing.
func SalvageEntry(id record.ID, value []byte) state.Entry {
	e := state.Entry{Kind: LogDamaged}
	var kind, attempt []byte
	value = undoFlip(id, value)
	for f := range fields(value[min(1, len(value)):], new(error)) {
		switch f.number {
		case fieldLogKind:
			kind = f.bytes
		case fieldLogAt:
			e.At = f.time()
		case fieldLogAttempt:
			attempt = f.bytes
		}
	}
	e.At, e.Reason = Plausible(e.At), fmt.Sprintf("this entry is damaged, and its kind reads %.16q", kind)
	e.Attempt = *Salvage(id, attempt, false)
	return e
}

// Check returns why a value can't be read.
func (v Value) Check() error {
	if v.IsLog {
		_, err := DecodeEntry(v.ID, v.Bytes)
		return err
	}
	_, err := DecodeRecord(v.ID, v.Bytes)
	if err == nil && !Summed(v.Bytes) && ScopeID(v.Bytes) != v.ID {
		return fmt.Errorf("record %s: %w: its scope does not give its id", v.ID, record.ErrDamaged)
	}
	return err
}

// CheckSum checks the format and the checksum of any kind of value.
func CheckSum(id record.ID, value []byte) error {
	_, err := openValue(id, value)
	return err
}

// Summed reports whether a value claims a format that has a checksum.
func Summed(value []byte) bool { return len(value) == 0 || value[0] != formatWithoutChecksums }
