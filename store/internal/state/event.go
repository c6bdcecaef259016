package state

import (
	"cmp"

	"github.com/idem/idem/store/record"
)

var eventTypes = map[record.LogKind]record.EventType{
	record.LogDoubt: record.EventDeadLetter, record.LogLate: record.EventLateResult, record.LogConflict: record.EventConflict,
	record.LogExecuted: record.EventVerdict, record.LogNoEffect: record.EventVerdict, record.LogClosed: record.EventVerdict,
}

// EventOf returns what the app is told of a change, if anything. It is told of all that
// happens to a key when its caller may not be there to hear it.
func EventOf(c Change) (record.Event, bool) {
	var e record.Event
	switch log, next := c.Log, c.Next; {
	case log != nil && log.Kind == record.LogNoEffect && next == nil && log.Attempt.State == record.Processing && !log.Attempt.Suspended():
		// Its own caller has freed it.
	case log != nil && next == nil:
		e = record.Event{Type: eventTypes[log.Kind], At: log.At, Record: log.Attempt.Record, Freed: true}
	case log != nil:
		e = record.Event{Type: eventTypes[log.Kind], At: log.At, Record: next.Record}
	case next != nil && next.Finished() && next.Rerun:
		e = record.Event{Type: record.EventVerdict, At: next.FinishedAt, Record: next.Record}
	case next != nil && next.Finished() && c.Flow != nil && c.Flow.Resumed:
		e = record.Event{Type: record.EventFlowEnd, At: next.FinishedAt, Record: next.Record}
	}
	return e, e.Type != ""
}

// EventOfNote is EventOf for a log entry that is written by itself. That is a late answer
// which the key's record could not take, so the event has that answer's state.
func EventOfNote(note *Entry) record.Event {
	r := note.Attempt.Record
	if r.Flow == "" {
		r.State = finishedState(r.Status)
	}
	return record.Event{Type: cmp.Or(eventTypes[note.Kind], record.EventLateResult), At: note.At, Record: r}
}
