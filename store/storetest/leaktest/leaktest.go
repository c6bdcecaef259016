// Package leaktest fails a package's tests if they leave goroutines running. It is
// exported only because tests under cmd, lease and server need it, and may change in
// any release.
package leaktest

import (
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// windDown is how long goroutines get to end. goleak itself waits under a second, which
// a busy machine can use up.
const windDown = 30 * time.Second

// Main runs the tests and then looks for leaks. Call it from TestMain.
func Main(m *testing.M) {
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	deadline := time.Now().Add(windDown)
	for err := goleak.Find(); err != nil; err = goleak.Find() {
		if time.Now().After(deadline) {
			fmt.Fprintln(os.Stderr, "the tests passed, but left goroutines running:", err)
			os.Exit(1)
		}
	}
}
