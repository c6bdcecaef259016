// Package record has the values that all of idem shares: ids, states, records,
// verdicts and errors. It imports only the standard library. Package store has the
// same values under the same names.
package record
