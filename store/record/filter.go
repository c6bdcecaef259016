package record

import "time"

// Filter selects records. A zero field matches every record.
type Filter struct {
	State State
	// Tenant and Endpoint match exactly, and so never match a receipt.
	Tenant, Endpoint string
	// Label, if it has a name, is one that the record has. It is served by an index.
	Label Label
	// Since (inclusive) and Until (exclusive) bound StartedAt.
	Since, Until time.Time
	// OpenOnly leaves out finished records. With InDoubt, it lists the dead letters.
	OpenOnly bool
	Limit    int
}

// Matches reports whether the filter selects r. It leaves OpenOnly and Limit to the listing.
func (f *Filter) Matches(r *Record) bool {
	return (f.State == 0 || r.State == f.State) &&
		(f.Tenant == "" || r.Tenant == f.Tenant) && (f.Endpoint == "" || r.Endpoint == f.Endpoint) &&
		(f.Label.Name == "" || r.Labels[f.Label.Name] == f.Label.Value) &&
		!r.StartedAt.Before(f.Since) && (f.Until.IsZero() || r.StartedAt.Before(f.Until))
}
