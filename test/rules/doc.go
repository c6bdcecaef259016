// Package rules shows that the protocol's tests can fail. It runs idem with one safety
// rule removed at a time, and expects the test of that rule to notice, and the simulator
// too if it models the rule:
//
//	IDEM_RULES=1 go test ./test/rules -v -parallel 8
//
// Some of those tests fail only when a wait runs out, so it pays to run many at once.
package rules
