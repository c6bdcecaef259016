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
	if r.StartedAt = Plausible(r.StartedAt); !Plausible(r.Deadline()).Equal(r.Deadline()) {
		r.MaxExecution = 0
	}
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

// makeOut reads a record as far as its fields go and checks nothing. It keeps only what a
// stand-in may have.
func makeOut(value []byte) *state.Record {
	var r state.Record
	_ = readRecord(&r, value[min(1, len(value)):]) // The fields before the damage are of use.
	return &state.Record{Token: r.Token, Discard: r.Discard, Base: max(0, r.Base), Record: record.Record{
		ID: record.NewID(r.Tenant, r.Endpoint, r.Key), Fingerprint: r.Fingerprint, Fence: max(0, r.Fence),
		Tenant: r.Tenant, Endpoint: r.Endpoint, Key: r.Key, Scoping: r.Scoping, Flow: r.Flow,
		StartedAt: r.StartedAt, DoubtedAt: r.DoubtedAt, FinishedAt: r.FinishedAt, MaxExecution: r.MaxExecution, Listen: r.Listen,
	}}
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
	value = undoFlip(id, value)
	read, attempt, _ := readEntry(value[min(1, len(value)):]) // The fields before the damage are of use.
	return state.Entry{
		Kind: LogDamaged, Attempt: *Salvage(id, attempt, false),
		Signature: state.Signature{At: Plausible(read.At), Reason: fmt.Sprintf("this entry is damaged, and its kind reads %.16q", read.Kind)},
	}
}
