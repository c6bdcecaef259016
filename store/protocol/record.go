package protocol

import (
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/record"
)

// Summary is the part of a record's JSON that the record's own tenant may see.
type Summary struct {
	ID          record.ID          `json:"id"`
	Fence       int64              `json:"fence"`
	State       string             `json:"state"`
	Fingerprint record.Fingerprint `json:"fingerprint"`
	// The scope is nil once only the receipt is left.
	Key      *string       `json:"key,omitzero"`
	Tenant   *string       `json:"tenant,omitzero"`
	Endpoint *string       `json:"endpoint,omitzero"`
	Labels   record.Labels `json:"labels,omitzero"`

	Status     int       `json:"status,omitzero"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	DoubtedAt  time.Time `json:"doubted_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`

	Flow     string    `json:"flow,omitzero"`
	ResumeAt time.Time `json:"resume_at,omitzero"`
	Steps    []Step    `json:"steps,omitzero"`
}

// Step is the JSON form of a record.Step.
type Step struct {
	Name    string    `json:"name"`
	ID      record.ID `json:"step_id"`
	State   string    `json:"state"`
	BegunAt time.Time `json:"begun_at"`
	EndedAt time.Time `json:"ended_at,omitzero"`
	Reason  string    `json:"reason,omitzero"`
}

// StepsOf returns the JSON form of a flow's steps.
func StepsOf(r *record.Record) (steps []Step) {
	for _, s := range r.Steps {
		steps = append(steps, Step{s.Name, record.StepID(r.ID, s.Name), s.State.String(), s.BegunAt.UTC(), s.EndedAt.UTC(), s.Reason})
	}
	return steps
}

// Record is the JSON form of a record.Record, as operators see it.
type Record struct {
	Summary
	Deadline      time.Time `json:"deadline,omitzero"`
	Cause         string    `json:"cause,omitzero"`
	Reconciler    string    `json:"reconciler,omitzero"`
	Route         string    `json:"route,omitzero"`
	Scoping       string    `json:"scoping,omitzero"`
	PendingReason string    `json:"pending_reason,omitzero"`
	StuckAt       string    `json:"stuck_at,omitzero"`
	StepsLost     bool      `json:"steps_lost,omitzero"`
	// WaitingFor and WaitingUntil are a record.Waiting, and are for the caller to fill in.
	WaitingFor   string    `json:"waiting_for,omitzero"`
	WaitingUntil time.Time `json:"waiting_until,omitzero"`
	// Distrusted says why the reconciler's "no effect" is not believed. That is not in
	// the record, so it is for the caller to fill in.
	Distrusted string    `json:"distrusted,omitzero"`
	RerunUntil time.Time `json:"rerun_until,omitzero"`
	Owner      string    `json:"owner,omitzero"`
	Tier       string    `json:"tier,omitzero"`

	Stored
	Verdicts []LogEntry `json:"verdicts,omitzero"`
}

// Stored is a record's response. It may hold personal data, so no function of this
// package fills it in unasked.
type Stored struct {
	Response *Response `json:"response,omitzero"`
	// Missing says why a response that there once was can't be shown.
	Missing string `json:"response_missing,omitzero"`
}

// LogEntry is the JSON form of a record.LogEntry.
type LogEntry struct {
	Kind record.LogKind `json:"kind"`
	At   time.Time      `json:"at"`
	By   string         `json:"by"`
	// Authenticated is who the operator was shown to be. By may have been typed.
	Authenticated string `json:"authenticated,omitzero"`
	Reason        string `json:"reason"`
	Fence         int64  `json:"fence"`
	// Only a conflict has a response: the one that came too late.
	Stored
}

// SummaryOf returns what r's tenant may see of it.
func SummaryOf(r *record.Record) Summary {
	s := Summary{
		ID: r.ID, Fence: r.Fence, State: r.State.String(), Fingerprint: r.Fingerprint, Status: r.Status,
		StartedAt: r.StartedAt.UTC(), DoubtedAt: r.DoubtedAt.UTC(), FinishedAt: r.FinishedAt.UTC(),
		Labels: r.Labels, Flow: r.Flow, Steps: StepsOf(r),
	}
	if r.Suspended() {
		s.ResumeAt = r.ResumeAt.UTC()
	}
	if r.Key != "" {
		s.Key, s.Tenant, s.Endpoint = new(r.Key), new(r.Tenant), new(r.Endpoint)
	}
	return s
}

// RecordOf returns the JSON form of r, without its response.
func RecordOf(r *record.Record) Record {
	v := Record{Summary: SummaryOf(r), Cause: r.Cause, PendingReason: r.PendingReason, Reconciler: r.Reconciler, Route: r.Route, Scoping: r.Scoping, RerunUntil: r.RerunUntil.UTC(), Tier: "etcd"}
	v.StuckAt, v.StepsLost = r.StuckAt, r.StepsLost
	if !r.Finished() {
		v.Deadline = r.Deadline().UTC()
	}
	if r.Owner != 0 && r.State == record.Processing {
		v.Owner = fmt.Sprintf("%016x", r.Owner)
	}
	if r.Archived {
		v.Tier = "archive"
	}
	return v
}

// EntryOf returns the JSON form of e, without a response.
func EntryOf(e *record.LogEntry) LogEntry {
	return LogEntry{Kind: e.Kind, At: e.At.UTC(), By: e.By, Authenticated: e.Authenticated, Reason: e.Reason, Fence: e.Attempt.Fence}
}

// FreedFrom returns the JSON form of a free key, whose last attempt was last.
func FreedFrom(last *record.Record) Record {
	s := SummaryOf(last)
	s.State, s.Status, s.DoubtedAt, s.FinishedAt = StateFree, 0, time.Time{}, time.Time{}
	return Record{Summary: s}
}

// Join returns the records in their order, each with its entries of log, and then a free
// key for each id that is only in log, which has the oldest entry first. If stored is
// not nil, it gives the responses of the records and of conflicts.
func Join(records []record.Record, log []record.LogEntry, stored func(*record.Record) Stored) []Record {
	views, index := []Record{}, map[record.ID]int{}
	for i := range records {
		v := RecordOf(&records[i])
		if v.Verdicts = []LogEntry{}; stored != nil {
			v.Stored = stored(&records[i])
		}
		views, index[v.ID] = append(views, v), i
	}
	for _, e := range slices.Backward(log) {
		if _, ok := index[e.Attempt.ID]; !ok {
			index[e.Attempt.ID] = len(views)
			views = append(views, FreedFrom(&e.Attempt))
		}
	}
	for _, e := range log {
		entry := EntryOf(&e)
		if stored != nil && e.Kind == record.LogConflict {
			entry.Stored = stored(&e.Attempt)
		}
		v := &views[index[e.Attempt.ID]]
		v.Verdicts = append(v.Verdicts, entry)
	}
	return views
}
