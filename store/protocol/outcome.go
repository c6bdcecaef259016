package protocol

import (
	"strings"

	"github.com/idem/idem/store/record"
)

// spellings maps record.Outcome, which is the only vocabulary in code, to the words that
// released interfaces use for it. Logs and metrics use Outcome.String. Beside each row is
// the setting that gives statuses that outcome.
var spellings = map[record.Outcome]struct {
	verdict string // the member "outcome" of a verdict's JSON
	effect  string // the value of HeaderEffect
}{
	record.Executed: {"executed", "final"},  // final-statuses
	record.NoEffect: {"no_effect", "none"},  // free-statuses
	record.Unknown:  {"pending", "unknown"}, // doubt-statuses
}

// Effect returns the value of HeaderEffect that states an outcome.
func Effect(outcome record.Outcome) string { return spellings[outcome].effect }

func parseEffect(text string) (record.Outcome, bool) {
	for outcome, spelt := range spellings {
		if spelt.effect == text {
			return outcome, true
		}
	}
	return record.Unknown, false
}

// parseVerdictOutcome takes any letter case, and "-" for "_".
func parseVerdictOutcome(text string) (record.Outcome, bool) {
	text = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_")
	for outcome, spelt := range spellings {
		if spelt.verdict == text {
			return outcome, true
		}
	}
	return record.Unknown, false
}
