// Package crash kills and pauses real processes at each step of a charge, and
// checks that the ledger has it exactly once without an operator.
//
// The process is this package's test binary, running the middleware and the demo
// ledger. It finds the steps from outside: in its tenant function, around the
// handler, and in its SQL driver.
package crash
