// Package state makes every decision of the protocol: how a record moves on, what a
// claim does next, when a verdict is believed, and whether the two tiers agree.
//
// It has no context, reads no clock and does no I/O. Its callers supply what they have
// read and the time, and carry out the moves that it returns. A move is only as current
// as the read behind it, so every write names the Version that it was decided on, and
// lands only if the record is still at that version.
package state

import (
	"crypto/subtle"

	"github.com/idem/idem/store/record"
)

// Version is what a write compares. It changes with every write of a value in etcd,
// and is never used again for that value.
type Version int64

// The versions that no stored value has.
const (
	// Absent is the version of a value that does not exist.
	Absent Version = 0
	// Gone is the version of a copy of a record that is no longer open. No comparison
	// with it holds.
	Gone Version = -1
)

// Position is a place in the order in which records finish, and so a measure of how
// much the archive holds. Positions go on rising even after etcd has been restored.
type Position int64

// Fence numbers the attempts at one key. A later attempt has a higher one.
type Fence int64

// Attempt names one run of a key's work.
type Attempt struct {
	ID    record.ID
	Fence Fence
}

// Token is a random value that tells one attempt from every other. The attempt knows it
// before it has a fence, so it can recognise a claim whose reply it never got.
type Token [16]byte

// Equal takes constant time, since a remote claim's token is its credential.
func (t Token) Equal(other Token) bool { return subtle.ConstantTimeCompare(t[:], other[:]) == 1 }

// Record is a record with the parts that only the store uses. Records are shared
// between goroutines, so a transition returns a changed copy.
type Record struct {
	record.Record
	Token Token
	// Fenced tells that its reconciler can stop the attempt from taking effect.
	Fenced bool
	// Rerun tells that an earlier attempt at this key is still of unknown outcome.
	Rerun bool
	// Discard tells that only the status of any response is kept.
	Discard bool
	// Stored is the response as it is stored, perhaps encrypted.
	Stored []byte
	// Base is the store's base for fences at the claim. A claim is written before its fence
	// is known, so package hot works the fence out from this when it reads the claim.
	Base Position
	// Unknown has the stored fields that only a later idem knows. Every rewrite keeps them.
	Unknown []byte
	// Course is a flow's. Input is set on a flow's draft, and is stored beside its first claim.
	Course Course
	Input  []byte
	// Overtaken has those of a flow's steps, wherever Steps is stored.
	Overtaken []Beginner
	// Search is not stored. It is set on a request's own draft and attempt, if it has Scoped.
	Search *Search
	// Version is the version at which this copy was read or written.
	Version Version
}

// Attempt names the attempt that the record is about.
func (r *Record) Attempt() Attempt { return Attempt{r.ID, Fence(r.Fence)} }

// Entry is one entry of a key's log, like record.LogEntry.
type Entry struct {
	Kind record.LogKind
	Signature
	Attempt Record
}

// Public returns the entry as users see it.
func (e *Entry) Public() record.LogEntry {
	return record.LogEntry{Kind: e.Kind, At: e.At, By: e.By, Authenticated: e.Authenticated, Reason: e.Reason, Attempt: e.Attempt.Record}
}
