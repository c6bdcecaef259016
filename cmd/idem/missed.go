package main

import "github.com/idem/idem/store"

// A search with no hit is easily read as "it was never paid", so these say what it can't see.
const (
	missedByKey = "This finds a whole key or id, in its exact spelling. For an order's number, use `idem keys list --label NAME=VALUE`.\n" +
		"A key leaves no trace if its request was refused or had no effect, and with --archive none, once it is past the retention."
	missedScope = "A record that was erased, or is past the retention and the audit retention, has no tenant, endpoint or labels: " +
		"`idem keys get KEY` still finds its receipt."
	missedLabel = "A label is matched whole, in its exact letter case. A record lacks it if it is from before its route had that label, " +
		"or if its value was missing, too long or not plain text."
	missedFreed = "A key that a verdict freed has no record: `idem keys export` with the same filters has that verdict."
)

// missedBy says what a search by a filter could not have found.
func missedBy(f *store.Filter) (notes []string) {
	if f.Label.Name != "" {
		notes = append(notes, missedLabel)
	}
	if (f.Label.Name != "" || f.Tenant != "" || f.Endpoint != "") && !f.OpenOnly {
		notes = append(notes, missedScope)
	}
	return notes
}
