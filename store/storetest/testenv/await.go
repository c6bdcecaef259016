package testenv

import (
	"strings"
	"testing"
	"time"
)

// Patience bounds a wait for something that must happen. It is long, since it only
// decides how soon a broken test fails, and a busy machine must not use it up.
const Patience = 3 * time.Minute

// Await calls done until it returns true, and ends the test if that takes longer than
// Patience. what is for the failure's message. done runs on the caller's goroutine, so
// it may end the test too. Prefer a channel where there is one to wait on.
func Await(t testing.TB, done func() bool, what ...string) {
	t.Helper()
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > Patience {
			t.Fatalf("gave up after %v: %s", Patience, strings.Join(append([]string{"still waiting"}, what...), ": "))
		}
		// A short wait ends promptly, and a long one costs little.
		time.Sleep(min(max(waited/20, time.Millisecond), 50*time.Millisecond))
	}
}
