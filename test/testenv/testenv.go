// Package testenv has what tests in any package need: the rule for a missing outside
// tool, and a buffer for output.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// RequireVar, when set to 1, turns every skip for a missing tool into a failure.
const RequireVar = "IDEM_TEST_REQUIRE"

// Need returns the path of a program, given by name or by path. If it is missing,
// the test ends as in Missing, naming the Debian package that has it.
func Need(t testing.TB, program, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program+" is not installed (Debian package "+debianPackage+")")
	}
	return path
}

// Missing skips the test with a reason, or fails it if RequireVar is set.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv(RequireVar) == "1" {
		t.Fatalf("%s, and %s=1 requires it", reason, RequireVar)
	}
	t.Skip(reason)
}
