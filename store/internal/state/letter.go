package state

import (
	"maps"
	"slices"

	"github.com/idem/idem/store/record"
)

// excerpt cuts the answer that raised a doubt to record.MaxDoubtedResponse. Headers get up
// to half of that, the shortest first, since one long one would crowd out all that help.
func excerpt(r record.Response) record.Response {
	header, body := r.Size()
	if header+body <= record.MaxDoubtedResponse {
		return r
	}
	size := func(name string) int {
		n, _ := (&record.Response{Header: map[string][]string{name: r.Header[name]}}).Size()
		return n
	}
	names := slices.Sorted(maps.Keys(r.Header))
	slices.SortStableFunc(names, func(a, b string) int { return size(a) - size(b) })
	kept, room := map[string][]string{}, record.MaxDoubtedResponse
	for _, name := range names {
		if room-size(name) >= record.MaxDoubtedResponse/2 {
			kept[name], room = r.Header[name], room-size(name)
		}
	}
	return record.Response{Status: r.Status, Header: kept, Body: r.Body[:min(body, room)]}
}

// Filed returns the change that writes a dead letter together with a copy of it in the
// log. The log reaches the archive, so the doubt outlives etcd: see Unsettled.
func Filed(letter *Record) Change {
	entry := &Entry{Kind: record.LogDoubt, Signature: Signature{At: letter.DoubtedAt, Reason: letter.Cause}, Attempt: *letter}
	if len(letter.Stored) > 2*record.MaxDoubtedResponse {
		entry.Attempt.Stored = []byte{ResponseDiscarded} // Format 1 kept the whole answer.
	}
	return Change{Next: letter, Log: entry}
}

// Unsettled takes the log of a key that has no finished record, and returns the dead letter
// that it leaves open, or nil if it shows none. The archive's expiry keeps the copy of a
// dead letter by the same rule.
func Unsettled(log []*Entry) *Record {
	var letter *Record
	for _, e := range log {
		if e.Kind == record.LogDoubt && (letter == nil || e.Attempt.Fence > letter.Fence) {
			letter = &e.Attempt
		}
	}
	has := func(kind record.LogKind) bool {
		return slices.ContainsFunc(log, func(e *Entry) bool { return e.Kind == kind && e.Attempt.Fence == letter.Fence })
	}
	// A late word that left no finished record freed the key, unless a rerun had taken it.
	if letter == nil || has(record.LogNoEffect) || has(record.LogLate) && !has(record.LogRerun) {
		return nil
	}
	return letter
}
