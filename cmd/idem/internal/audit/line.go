// Package audit exports a store's records and verdicts, as lines of one shape.
package audit

import (
	"time"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Type tells what a line is about.
type Type string

// The types of line.
const (
	Record  Type = "record"
	Verdict Type = "verdict"
)

// Line is a record, or a verdict with the attempt that it was about. State and Status are always
// the key's at the time of the export.
type Line struct {
	Type Type `json:"type"`
	protocol.Summary
	Cause string `json:"cause,omitzero"`
	// Damaged is set if the record can't be read, so that only its id can be trusted.
	Damaged bool `json:"damaged,omitzero"`

	// The rest is only in a verdict, and is as in a protocol.LogEntry.
	Kind          store.LogKind `json:"kind,omitzero"`
	At            time.Time     `json:"at,omitzero"`
	By            string        `json:"by,omitzero"`
	Authenticated string        `json:"authenticated,omitzero"`
	Reason        string        `json:"reason,omitzero"`
}

// Columns is the heading of Line.Cells.
var Columns = []string{
	"started_at", "type", "id", "fence", "state", "status", "key", "tenant", "endpoint", "flow", "cause", "finished_at",
	"kind", "at", "by", "authenticated", "reason",
}

// Cells returns the line for a spreadsheet, without its labels and steps.
func (l *Line) Cells() []string {
	var key, tenant, endpoint string
	if l.Key != nil {
		key, tenant, endpoint = *l.Key, *l.Tenant, *l.Endpoint
	}
	state := l.State
	if l.Damaged {
		state = "DAMAGED"
	}
	return []string{
		show.Time(l.StartedAt), string(l.Type), l.ID.String(), show.Number(l.Fence), state, show.Number(l.Status), key, tenant, endpoint,
		l.Flow, l.Cause, show.Time(l.FinishedAt), string(l.Kind), show.Time(l.At), l.By, l.Authenticated, l.Reason,
	}
}
