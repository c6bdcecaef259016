// Package faults runs three regions of idem as real processes, breaks them in every
// way that it can while clients pay, and checks that nobody was charged twice.
// docs/testing.md describes the faults and the checks.
//
// The runs on processes take minutes, so they need IDEM_FAULTS=short or IDEM_FAULTS=long.
package faults
