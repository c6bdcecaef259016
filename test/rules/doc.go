// Package rules shows that the protocol's tests can fail. It builds idem with one
// safety rule removed at a time, and expects the test of that rule to notice:
//
//	IDEM_RULES=1 go test ./test/rules -v -timeout 30m
package rules
