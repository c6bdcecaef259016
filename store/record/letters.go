package record

import (
	"time"
)

// DeadLetters sums up a store's dead letters.
type DeadLetters struct {
	// CountedAt is set if there are too many to read. The figures are then those of the
	// store's running count, which is a few seconds behind.
	CountedAt time.Time `json:"counted_at,omitzero"`
	Total     int       `json:"total"`
	ByAge     []Group   `json:"by_age"`
	// ByCause has the largest group first.
	ByCause []Group `json:"by_cause"`
	// Matching counts those that have the cause asked for, and Oldest has up to 200 of them.
	Matching int      `json:"matching"`
	Oldest   []Record `json:"-"`
}

// Group counts the dead letters of one age or cause.
type Group struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
}

// Waiting says what would settle a dead letter.
type Waiting struct {
	// For completes the sentence "It is waiting for".
	For string
	// Until is when that changes, and zero if time changes nothing.
	Until time.Time
}

// Excess names a tenant that is past its share of the store, and whose new keys are
// therefore refused.
type Excess struct {
	Tenant string `json:"tenant"`
	Reason string `json:"reason"`
}

// SingleTenant is every request's tenant under the tenant rule "single". Like the empty
// tenant it has no others to make room for, and so no share.
const SingleTenant = "@single"
