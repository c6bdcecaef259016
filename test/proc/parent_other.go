//go:build !linux

package proc

import "os/exec"

// dieWithParent needs Linux. Elsewhere only the test's clean-up ends a process.
func dieWithParent(*exec.Cmd) {}
