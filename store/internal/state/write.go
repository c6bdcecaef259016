package state

import "github.com/idem/idem/store/record"

// Transaction is one conditional change of one key.
type Transaction struct {
	ID record.ID
	// Expect is the version that the key's open record must have. This one comparison
	// keeps a delayed write off the next attempt. Absent asks for no record at all.
	Expect Version
	Change Change
	// Clear, if set, stands for Expect Absent: none of these spans has a record that was
	// written after Since, which is when a read showed none in the way.
	Clear []Span
	Since Version
	// Guard is set for claims only.
	Guard Guard
}

// Over returns the transaction that makes a change to the open record that it was decided on.
func Over(open *Record, c Change) Transaction {
	return Transaction{ID: open.ID, Expect: open.Version, Change: c}
}

// Owner is a process's hold on etcd: its lease, and the version of the key on that lease.
type Owner struct {
	Lease   int64
	Version Version
}

// Guard is what must hold, besides the key being free, for a claim to land.
type Guard struct {
	// Owner's key must be unchanged. Rewriting it therefore cuts off every claim that the
	// process has sent so far.
	Owner Owner
	// Settings must be unchanged, so the store is the one that this process has checked.
	Settings *Settings
	// Through is how far the archive reached when it had no record of the key. It must lie
	// between the marks: below Horizon the record may have been evicted unseen, and above
	// Copying etcd has forgotten what it once gave to the archive.
	Through Position
}

// Reply is etcd's answer to a Transaction.
type Reply struct {
	Landed bool
	// Record is Change.Next as it landed, with its version and its fence.
	Record *Record
	// At is the version of what landed.
	At Version
	// Refusal is set if the guard failed. If neither it nor Landed is set, the key's
	// record was not the one expected.
	Refusal *Refusal
}

// Refusal has what a failed guard was compared with.
type Refusal struct {
	Marks Marks
	Owner Version
}

// Need says which archive may answer a look-up.
type Need struct {
	// Through is how far a replica must reach for its "not found" to count.
	Through Position
	// Primary rules the replica out.
	Primary bool
	// Guarded tells that only a write with a Guard acts on a miss, and so finds out if the miss
	// was out of date.
	Guarded bool
	// Spans, if set, are where to look.
	Spans []Span
}

// Sighting is what one look in the archive showed.
type Sighting struct {
	// Record is nil if the key has not finished at or before Through.
	Record *Record
	// Others are the records with other ids that Need.Spans found.
	Others  []*Record
	Through Position
	// Primary tells that the primary answered, and not a replica.
	Primary bool
}
