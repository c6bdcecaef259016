// Package checkout kills and pauses real processes at every point of a five-step flow, and
// checks that each order ends with every effect once, with no retry and no operator.
//
// Two steps are on PostgreSQL, and three at a provider that deduplicates nothing. The
// processes are this package's test binary. Each has many orders under way, one for each point.
package checkout
