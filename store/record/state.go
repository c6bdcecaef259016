package record

import (
	"fmt"
	"strings"
)

// State is where a record stands. The numbers are part of the stored format.
type State uint8

// The states of a record. A key with no record is free.
const (
	Processing State = 1 // an attempt is running
	InDoubt    State = 2 // the attempt's outcome is unknown: a dead letter
	Completed  State = 3 // it ran, with a status below 400
	Failed     State = 4 // it ran, with a status of 400 or above
	Cancelled  State = 5 // its caller gave the key up before it arrived, and it never runs
)

var stateNames = map[State]string{
	Processing: "PROCESSING", InDoubt: "IN_DOUBT", Completed: "COMPLETED", Failed: "FAILED", Cancelled: "CANCELLED",
}

// ParseState reads a state's name in any letter case, with "-" or "_".
func ParseState(s string) (State, error) {
	want := strings.ToUpper(strings.ReplaceAll(strings.TrimSpace(s), "-", "_"))
	for state, name := range stateNames {
		if name == want {
			return state, nil
		}
	}
	return 0, fmt.Errorf("%w: unknown state %q: use processing, in-doubt, completed, failed or cancelled", ErrInvalid, s)
}

func (s State) String() string { return stateNames[s] }

// MarshalText writes the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name.
func (s *State) UnmarshalText(text []byte) (err error) {
	*s, err = ParseState(string(text))
	return err
}

// Valid reports whether s is one of the states.
func (s State) Valid() bool { return stateNames[s] != "" }

// Ran reports whether the work is known to have run, so that the record has its answer.
func (s State) Ran() bool { return s == Completed || s == Failed }
