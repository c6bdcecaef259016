//go:build unix

package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

// tutorialBlock matches a block of code, with the name under which the reader is told to save it.
var tutorialBlock = regexp.MustCompile("(?ms)(?:`([\\w.]+)`:\n\n)?^```(\\w+)\n(.*?)^```")

// step is a command, and what the page says that it prints. There, "…" stands for any text.
type step struct{ command, output string }

func stepsOf(t *testing.T, page string) (steps []step) {
	for _, block := range tutorialBlock.FindAllStringSubmatch(page, -1) {
		file, language, text := block[1], block[2], block[3]
		if language != "console" {
			require.NotEmpty(t, file, "the page does not say where to save:\n%s", text)
			steps = append(steps, step{command: fmt.Sprintf("cat > %s <<'EOF'\n%sEOF\n", file, text)})
			continue
		}
		for line := range strings.Lines(text) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				steps = append(steps, step{command: command})
			} else {
				steps[len(steps)-1].output += line
			}
		}
	}
	require.NotEmpty(t, steps)
	return steps
}

// tryTutorial gives the page's commands to one shell, on free ports.
func tryTutorial(t *testing.T, bin string) {
	const endOfStep = "--- end of step"
	gateway, admin := testenv.FreeAddress(t), testenv.FreeAddress(t)
	ports := strings.NewReplacer("127.0.0.1:3000", testenv.FreeAddress(t), "127.0.0.1:8080", gateway, "127.0.0.1:8081", admin)
	steps := stepsOf(t, ports.Replace(read(t, root, "docs", "tutorial.md")))
	var script strings.Builder
	for _, s := range steps {
		fmt.Fprintf(&script, "%secho %s\n", s.command, endOfStep)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, testenv.Need(t, "bash", "bash"), "-e", "-c", script.String()+"wait $IDEM")
	testenv.Need(t, "curl", "curl")
	shell.Dir = root
	env := slices.DeleteFunc(shell.Environ(), func(v string) bool { return strings.HasPrefix(v, "IDEM_") })
	shell.Env = append(env, goFlags(t), "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"), "TMPDIR="+t.TempDir(),
		"IDEM_LISTEN="+gateway, "IDEM_ADMIN_LISTEN="+admin,
		"IDEM_MAX_EXECUTION=15s") // The last step waits this long, in place of a minute.
	// The servers are in the shell's process group, and must end with it if it fails.
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.WaitDelay = 5 * time.Second
	out, err := shell.CombinedOutput()
	if err != nil && shell.Process != nil {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
	}
	require.NoError(t, err, "%s", out)

	outputs := strings.Split(string(out), endOfStep+"\n")
	require.Len(t, outputs, len(steps)+1)
	for i, s := range steps {
		require.Regexp(t, "(?s)^"+strings.ReplaceAll(regexp.QuoteMeta(s.output), "…", ".*")+"$", outputs[i], s.command)
	}
}
