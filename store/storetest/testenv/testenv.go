// Package testenv has what idem's own tests share: waiting, free addresses, a buffer
// for output, and the rule for a missing outside tool. It is exported only because
// tests under cmd, server and test need it, and may change in any release.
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

// Bulky skips, under -short, a test that moves many megabytes or thousands of keys. The race
// detector slows such a test so much that it starves the ones beside it.
func Bulky(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it is bulky, and -short is set")
	}
}
