package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/idem/idem/store"
)

// momentKind is a store.LogKind, or one of those below, which a record's own times show.
type momentKind string

const (
	claimed   momentKind = "claimed"
	resumed   momentKind = "resumed"
	inDoubt   momentKind = "doubted"
	finished  momentKind = "finished"
	cancelled momentKind = "cancelled"
	stepBegun momentKind = "step_begun"
	stepEnded momentKind = "step_ended"
)

// moment is one thing that happened to a payment.
type moment struct {
	Kind  momentKind `json:"kind"`
	At    time.Time  `json:"at"`
	Fence int64      `json:"fence,string,omitzero"`
	// Step and State are a step's name, and how it ended.
	Step   string `json:"step,omitzero"`
	State  string `json:"state,omitzero"`
	Status int    `json:"status,omitzero"`
	Reason string `json:"reason,omitzero"`
	// By and Authenticated are as in a store.LogEntry.
	By            string `json:"by,omitzero"`
	Authenticated string `json:"authenticated,omitzero"`
	// HasResponse tells that a conflict's late answer is still stored.
	HasResponse bool `json:"has_response,omitzero"`
}

type timeline []moment

// timelineOf tells one key's story, oldest first. current is nil for a freed key. Earlier
// attempts are known from the log, whose entries have each as it stood.
func timelineOf(current *store.Record, log []store.LogEntry) []moment {
	t := timeline{}
	// The entries go in first, so that a verdict comes before what it did at the same instant.
	for _, e := range log {
		m := moment{Kind: momentKind(e.Kind), At: e.At, Fence: e.Attempt.Fence, Reason: e.Reason, By: e.By, Authenticated: e.Authenticated}
		if e.Kind == store.LogConflict {
			m.Status, m.HasResponse = e.Attempt.Status, e.Attempt.Response != nil
		}
		t = append(t, m)
	}
	if current != nil {
		t.addAttempt(current)
	}
	for _, e := range slices.Backward(log) {
		t.addAttempt(&e.Attempt)
	}
	if current != nil && current.State.Ran() {
		t.addFinish(current)
	}
	slices.SortStableFunc(t, func(a, b moment) int { return a.At.Compare(b.At) })
	// A flow's record has the start of its latest run, so any but a first one is a resumption.
	if current != nil && current.Flow != "" {
		t.markResumptions()
	}
	return t
}

// add leaves out what has not happened, and what another copy of the attempt has shown.
func (t *timeline) add(m moment) {
	i := slices.IndexFunc(*t, func(old moment) bool {
		return old.Kind == m.Kind && old.Step == m.Step && old.At.UnixMicro() == m.At.UnixMicro()
	})
	if i >= 0 {
		(*t)[i].Reason = cmp.Or((*t)[i].Reason, m.Reason)
	} else if !m.At.IsZero() {
		*t = append(*t, m)
	}
}

func (t *timeline) addAttempt(r *store.Record) {
	if r.State == store.Cancelled {
		t.add(moment{Kind: cancelled, At: r.FinishedAt})
		return
	}
	t.add(moment{Kind: claimed, At: r.StartedAt, Fence: r.Fence})
	for _, step := range r.Steps {
		t.add(moment{Kind: stepBegun, At: step.BegunAt, Step: step.Name})
		t.add(moment{Kind: stepEnded, At: step.EndedAt, Step: step.Name, State: step.State.String()})
	}
	t.add(moment{Kind: inDoubt, At: r.DoubtedAt, Reason: r.Cause})
}

// addFinish gives the status to the entry that finished the record, if one did.
func (t *timeline) addFinish(r *store.Record) {
	for i, m := range *t {
		if kind := store.LogKind(m.Kind); (kind == store.LogExecuted || kind == store.LogLate) && m.At.UnixMicro() == r.FinishedAt.UnixMicro() {
			(*t)[i].Status = r.Status
			return
		}
	}
	t.add(moment{Kind: finished, At: r.FinishedAt, Status: r.Status})
}

func (t *timeline) markResumptions() {
	begun := false
	for i, m := range *t {
		if begun = begun || m.Kind == stepBegun; begun && m.Kind == claimed {
			(*t)[i].Kind = resumed
		}
	}
}
