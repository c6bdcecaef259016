package record

import "time"

// LogKind tells what a LogEntry records.
type LogKind string

// The kinds of log entry. The names are part of the stored format.
const (
	LogExecuted LogKind = "executed"  // a verdict finished the record
	LogNoEffect LogKind = "no_effect" // a verdict freed the key
	LogRerun    LogKind = "rerun"     // a retry reran the dead letter
	LogLate     LogKind = "late"      // the attempt's own outcome came after the doubt
	LogConflict LogKind = "conflict"  // the attempt succeeded after losing its key: it may have run twice
	LogClosed   LogKind = "closed"    // an operator left the dead letter IN_DOUBT for good
	LogErased   LogKind = "erased"    // an operator erased all but the receipt
	// LogDoubt is a copy of a dead letter, from which Reopen rebuilds it. Store.Log leaves it out.
	LogDoubt LogKind = "doubt"
)

// The kinds of log entry about one step of a flow, which leave its key as it is.
const (
	LogStepExecuted LogKind = "step_executed"  // an operator gave the step its result
	LogStepNoEffect LogKind = "step_no_effect" // an operator let it be begun again
	LogStepLate     LogKind = "step_late"      // it answered after a rerun had begun it again
)

// LogEntry is one decision about one attempt: who, when and why.
type LogEntry struct {
	Kind LogKind
	At   time.Time
	By   string
	// Authenticated is Resolution.Authenticated.
	Authenticated string
	Reason        string
	// Attempt is the record as it stood. For a conflict it has the late response.
	Attempt Record
}
