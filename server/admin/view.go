package admin

import (
	"slices"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// recordView is what every role may see of a record. It has no response. Its fences are
// strings, since they can be too large for a JavaScript number.
type recordView struct {
	protocol.Record
	Fence       int64    `json:"fence,string"`
	HasResponse bool     `json:"has_response"`
	Erased      bool     `json:"erased,omitzero"`
	Timeline    []moment `json:"timeline"`
}

func viewOf(r store.Record) recordView { return viewsOf([]store.Record{r}, nil)[0] }

// viewsOf returns the records in their order, and then the freed keys that only log has.
func viewsOf(records []store.Record, log []store.LogEntry) []recordView {
	views := []recordView{}
	for i, r := range protocol.Join(records, log, nil) {
		v := recordView{Record: r, Fence: r.Fence}
		v.Erased = slices.ContainsFunc(r.Verdicts, func(e protocol.LogEntry) bool { return e.Kind == store.LogErased && e.Fence >= r.Fence })
		v.Verdicts = nil // The timeline has them.
		var current *store.Record
		if i < len(records) {
			current = &records[i]
			if v.HasResponse = current.Response != nil; current.ResponseErr != nil && !v.Erased && current.State != store.Cancelled {
				v.Missing = current.ResponseErr.Error()
			}
		}
		v.Timeline = timelineOf(current, slices.DeleteFunc(slices.Clone(log), func(e store.LogEntry) bool { return e.Attempt.ID != r.ID }))
		views = append(views, v)
	}
	return views
}
