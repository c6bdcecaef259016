package story

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

func sqliteFile(t testing.TB) string { return filepath.Join(t.TempDir(), "ledger.db") }

func open(t *testing.T, target string) *demo.Ledger {
	ledger, err := demo.OpenLedger(t.Context(), target, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, ledger.Close()) })
	return ledger
}

func onBoth(t *testing.T, test func(t *testing.T, target string)) {
	t.Parallel()
	for name, target := range map[string]func(testing.TB) string{"sqlite": sqliteFile, "postgres": pgtest.Database} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target(t))
		})
	}
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	require.NoError(t, err)
	return listener
}

func TestRunTwice(t *testing.T) {
	onBoth(t, func(t *testing.T, target string) {
		env := storetest.NewEnv(t)
		for run := 1; run <= 2; run++ {
			ledger := open(t, target)
			runner := env.Start(storetest.WithReconcilers(ledger.Reconciler()))
			var out strings.Builder
			require.NoError(t, Run(t.Context(), runner, ledger, Config{Listener: listen(t), Out: &out}))
			t.Log(&out)
			require.Regexp(t, `(?s)replayed.*422 PAYLOAD_MISMATCH.*503 OUTCOME_UNKNOWN.*executed:.*no effect:.*`+
				`8 requests for 3 orders made 3 charges. Debits are 2999 cents and credits 2999.*`+
				`crashes before.*nobody retrying.*charge card +done: a look-up found its result.*effects made +3\n`, out.String())
			summary, err := ledger.Summary(t.Context(), "")
			require.NoError(t, err)
			require.Equal(t, 3*run, summary.Charges)
			require.NoError(t, runner.Shutdown(t.Context()))
		}
	})
}

func TestRunFailsIfAReconcilerIsWrong(t *testing.T) {
	t.Parallel()
	ledger := open(t, sqliteFile(t))
	wrong := ledger.Reconciler()
	wrong.Ask = func(context.Context, store.Record) (store.Verdict, error) {
		return store.Verdict{Outcome: store.NoEffect}, nil
	}
	err := Run(t.Context(), storetest.New(t, storetest.WithReconcilers(wrong)), ledger, Config{Listener: listen(t), Out: io.Discard})
	require.ErrorContains(t, err, "the demo went wrong")
}

func TestPrintedCurlLinesWork(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "curl", "curl")
	ledger := open(t, sqliteFile(t))
	runner := storetest.New(t, storetest.WithReconcilers(ledger.Reconciler()))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	narration, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		defer out.Close()
		ended <- Run(ctx, runner, ledger, Config{Listener: listen(t), Out: out, Serve: true})
	}()
	var commands []string
	for lines := bufio.NewScanner(narration); len(commands) < 2 && lines.Scan(); {
		if line := strings.TrimSpace(lines.Text()); strings.HasPrefix(line, "curl ") {
			commands = append(commands, line)
		}
	}
	require.Len(t, commands, 2)
	shell := exec.Command("sh", "-ec", strings.Join([]string{"export no_proxy='*'", commands[0], commands[0], commands[1]}, "\n"))
	answers, err := shell.Output()
	require.NoError(t, err)
	require.Regexp(t, `(?s)201 Created.*201 Created.*Idempotent-Replayed: true.*"charges":4,`, string(answers))
	stop()
	require.NoError(t, <-ended)
}
