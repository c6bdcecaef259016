package state

import (
	"fmt"
	"maps"
	"slices"
	"time"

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

// Concerns reports whether a reconciler is asked about a dead letter. One that fences sees
// only the work that went through it, so it is never asked about another's.
func Concerns(reconciler record.Reconciler, letter *Record) bool {
	return letter.IsDeadLetter() && letter.Flow == "" && (letter.Reconciler == reconciler.Name || letter.Reconciler == "" && !reconciler.Fences)
}

// Noted returns the change that keeps, for operators, an answer that settled nothing. There
// is none if the dead letter says the same already.
func Noted(letter *Record, reconciler string, ruling Ruling, reason string) (Change, bool) {
	next := *letter
	switch ruling {
	case Pending:
		if next.PendingReason = clip(reason); next.NoEffectFrom == reconciler {
			next.NoEffectFrom = ""
		}
	case Unnamed:
		next.NoEffectFrom = reconciler
	}
	return Change{Next: &next}, next.PendingReason != letter.PendingReason || next.NoEffectFrom != letter.NoEffectFrom
}

// Awaits says what a dead letter is waiting for. asked tells that some process asks the
// reconciler that it names.
func Awaits(letter *Record, settings *Settings, asked bool, now time.Time) record.Waiting {
	believedFrom, rerunsUntil := letter.DoubtedAt.Add(letter.NoEffectWait()), letter.RerunUntil.Add(-letter.MaxExecution)
	switch name := letter.Reconciler; {
	case letter.Resumable():
		return record.Waiting{For: "a retry, which resumes the flow, or an operator"}
	case letter.Flow != "":
		return record.Waiting{For: "an operator's verdict on the flow or its step"}
	case letter.Listen > 0 && now.Before(letter.Deadline().Add(letter.Listen)):
		return record.Waiting{For: "the attempt's own answer, for which its owner still listens", Until: letter.Deadline().Add(letter.Listen)}
	case now.Before(rerunsUntil):
		return record.Waiting{For: "a retry, which runs it again, and after that an operator", Until: rerunsUntil}
	case letter.NoEffectFrom != "":
		return record.Waiting{For: fmt.Sprintf(`an operator: reconciler %s answers "no effect", but the record does not name it, so it may never see this work`, letter.NoEffectFrom)}
	case name == "":
		return record.Waiting{For: "an operator: it names no reconciler"}
	case !asked:
		return record.Waiting{For: fmt.Sprintf("an operator, or a process that has reconciler %s: none asks it now", name)}
	case letter.Fenced && settings.distrusts(letter):
		return record.Waiting{For: fmt.Sprintf(`an operator: the "no effect" of reconciler %s is distrusted on this route`, name)}
	case !letter.Fenced && now.Before(believedFrom):
		return record.Waiting{For: fmt.Sprintf(`reconciler %s, whose "no effect" counts only if it is fenced, since the work may still be running`, name), Until: believedFrom}
	default:
		return record.Waiting{For: "a verdict of reconciler " + name}
	}
}
