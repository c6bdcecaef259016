// Package proc builds the idem binary and runs it, for tests across processes.
//
// A package that uses it has
//
//	func TestMain(m *testing.M) { proc.Main(m) }
package proc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// BinaryVar names a binary to test in place of one built from this checkout.
const BinaryVar = "IDEM_TEST_BINARY"

const idemPackage = "github.com/idem/idem/cmd/idem"

// buildDir is set by Main.
var buildDir string

// Main runs a package's tests, and then removes the binary that they shared.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "idem-bin-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	_ = os.RemoveAll(buildDir)
	os.Exit(code)
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv(BinaryVar); path != "" {
		return filepath.Abs(path)
	}
	if buildDir == "" {
		return "", fmt.Errorf("call proc.Main from TestMain, or set %s", BinaryVar)
	}
	return build(buildDir)
})

// Binary returns the path of idem, which the first call builds.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Build returns a binary of the test's own, built with more flags, such as -overlay.
func Build(t testing.TB, flags ...string) string {
	t.Helper()
	path, err := build(t.TempDir(), flags...)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func build(dir string, flags ...string) (string, error) {
	path := filepath.Join(dir, "idem")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	// Leaving out the debugger's tables halves the time to link.
	args := append([]string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", path}, flags...)
	if out, err := exec.Command("go", append(args, idemPackage)...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building idem: %w\n%s", err, out)
	}
	return path, nil
}
