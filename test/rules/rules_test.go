package rules

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/test/overlay"
)

const simulator = "store/internal/sim"

// switchSource is added to each patched package. One build then serves every rule.
const switchSource = `package %s

import "os"

var removedRule = os.Getenv("IDEM_REMOVED_RULE")

func either[T any](removed bool, without, with T) T {
	if removed {
		return without
	}
	return with
}
`

func patches() []overlay.Patch {
	all := []overlay.Patch{{File: "store/sqltx/statements.go", Old: "const writeSQL =", New: "var writeSQL ="}}
	for _, r := range rules {
		dir := path.Dir(r.file)
		if added := (overlay.Patch{File: dir + "/removed_rule.go", New: fmt.Sprintf(switchSource, path.Base(dir))}); !slices.Contains(all, added) {
			all = append(all, added)
		}
		all = append(all, overlay.Patch{File: r.file, Old: r.old, New: strings.ReplaceAll(r.new, "REMOVED", fmt.Sprintf("(removedRule == %q)", r.name))})
	}
	return all
}

// binaries is a directory with the patched tests of each package.
type binaries string

func build(t *testing.T, flag string) binaries {
	dir, packages := t.TempDir(), []string{"./" + simulator}
	for _, r := range rules {
		packages = append(packages, "./"+r.pkg)
	}
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"test", "-c", "-o", dir, flag, "-vet=off", "-ldflags=-s -w"}, packages...)...)
	cmd.Dir = overlay.Root
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return binaries(dir)
}

// run runs one test, with a rule removed unless its name is empty.
func (b binaries) run(t *testing.T, removed, pkg, test string, env ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), filepath.Join(string(b), path.Base(pkg)+".test"), "-test.run", "^"+test+"$", "-test.timeout", "5m")
	cmd.Dir = filepath.Join(overlay.Root, pkg)
	cmd.Env = slices.Concat(os.Environ(), []string{"IDEM_REMOVED_RULE=" + removed, "IDEM_SIM_SEED=", "IDEM_SIM_REQUESTS="}, env)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

var simulatorFailure = regexp.MustCompile(`(?s)(seed \d+, after \d+ requests).*?broken: ([^\n]+)`)

func TestEachRuleHasATestThatFailsWithoutIt(t *testing.T) {
	flag := overlay.Flag(t, patches()...)
	if os.Getenv("IDEM_RULES") != "1" {
		t.Skip("the patches still apply; set IDEM_RULES=1 to build and run them")
	}
	b := build(t, flag)
	out, err := b.run(t, "", simulator, "TestSimulation")
	require.NoError(t, err, "the patches break something with every rule in place: %s", out)

	for _, r := range rules {
		t.Run(r.name+"/etcd", func(t *testing.T) {
			t.Parallel()
			parent, _, _ := strings.Cut(r.tests[0], "/")
			out, err := b.run(t, r.name, r.pkg, parent)
			require.Error(t, err, "it passed without the rule")
			for _, test := range r.tests {
				require.Contains(t, out, "--- FAIL: "+test)
			}
		})
		t.Run(r.name+"/simulator", func(t *testing.T) {
			t.Parallel()
			if r.unmodelled != simulated {
				out, err := b.run(t, r.name, simulator, "TestSimulation")
				require.NoError(t, err, "the row says that the simulator misses this, since %s: %s", r.unmodelled, out)
				return
			}
			// Any change to the store changes what each seed does, so the bound is generous.
			out, _ := b.run(t, r.name, simulator, "TestSimulation", "IDEM_SIM_REQUESTS=400000")
			found := simulatorFailure.FindStringSubmatch(out)
			require.NotNil(t, found, "the simulator broke no guarantee without the rule: %s", out)
			t.Logf("%s: %s", found[1], found[2])
		})
	}
}
