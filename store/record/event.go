package record

import "time"

// EventType tells what an app is told of.
type EventType string

// The types of event. The names are part of the stored format.
const (
	EventDeadLetter EventType = "dead_letter" // an attempt's outcome is unknown
	EventVerdict    EventType = "verdict"     // a reconciler, an operator or a rerun settled it
	EventLateResult EventType = "late_result" // the attempt's own outcome came after the doubt
	EventConflict   EventType = "conflict"    // an attempt succeeded after losing its key
	EventFlowEnd    EventType = "flow_end"    // a flow that had been resumed has finished
)

// MaxEvents is how many events wait for their receiver. Beyond it, or beyond a tenth of etcd's
// quota, the oldest are dropped.
const MaxEvents = 100_000

// Event is one transition. If Freed is set, Record is what the key was freed from.
type Event struct {
	Record Record
	Freed  bool
	// Type and At are set for RunnerConfig.Events, whose records have no response.
	Type EventType
	At   time.Time
}
