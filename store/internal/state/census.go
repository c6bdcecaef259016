package state

import (
	"time"

	"github.com/idem/idem/store/record"
)

// Census sums up the dead letters for those who must not read them all. It is stored as JSON.
type Census struct {
	At time.Time `json:"at"`
	// Earliest is when the oldest dead letter's attempt started.
	Earliest time.Time      `json:"earliest,omitzero"`
	All      Cohort         `json:"all"`
	ByAge    []record.Group `json:"by_age"`
	ByCause  []Cohort       `json:"by_cause"`
}

// Cohort is a group of dead letters, with the ids of its oldest.
type Cohort struct {
	record.Group
	Oldest []record.ID `json:"oldest"`
}
