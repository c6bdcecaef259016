package state

import "github.com/idem/idem/store/record"

// WithoutResponse returns r as it is kept once its response has expired.
func (r *Record) WithoutResponse() *Record {
	next := *r
	if next.Response, next.ResponseErr = nil, nil; len(r.Stored) > 0 {
		next.Stored = []byte{ResponseExpired}
	}
	return &next
}

// Erased returns what is left of r after an erasure: its receipt, which keeps its key from
// running again and names nobody.
func (r *Record) Erased() *Record {
	return &Record{Stored: []byte{ResponseExpired}, Version: r.Version, Record: record.Record{
		ID: r.ID, State: r.State, Fingerprint: r.Fingerprint, Fence: r.Fence, Status: r.Status, StartedAt: r.StartedAt, FinishedAt: r.FinishedAt,
	}}
}

// Erased returns what is left of a log entry after an erasure: who decided what, and when.
func (e *Entry) Erased() *Entry {
	next := Entry{Kind: e.Kind, Signature: e.Signature, Attempt: *e.Attempt.Erased()}
	if e.Kind != record.LogErased {
		next.Reason = ""
	}
	return &next
}

// ErasureOf returns the log entry that erases a key's attempts. found is its finished record
// or nil, and log has its entries. There is none if the key has neither.
func ErasureOf(found *Record, log []*Entry, by Signature) *Entry {
	last := found
	for _, e := range log {
		if last == nil || e.Attempt.Fence > last.Fence {
			last = &e.Attempt
		}
	}
	if last == nil {
		return nil
	}
	by.By, by.Authenticated = clipName(by.By), clipName(by.Authenticated)
	entry := &Entry{Kind: record.LogErased, Signature: by, Attempt: *last.Erased()}
	if !entry.Attempt.State.Valid() {
		entry.Attempt.State = record.InDoubt // An entry that has expired no longer has its state.
	}
	return entry
}
