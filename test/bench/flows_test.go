package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/pgtest"
)

// BenchmarkFlows runs flows of five steps.
func BenchmarkFlows(b *testing.B) {
	dbos := filepath.Join(b.TempDir(), "dbos")
	build := exec.Command("go", "-C", "dbos", "build", "-o", dbos, ".")
	build.Env = append(os.Environ(), "GOWORK=off")
	out, err := build.CombinedOutput()
	require.NoError(b, err, "%s", out)
	alternate(b,
		&system{name: "idem", measure: shipped("--steps", "5")},
		&system{name: "dbos", measure: func(b *testing.B) result {
			return runBench(b, dbos, "--steps", "5", "--database", pgtest.Start(b, pgtest.Fsync()).NewDatabase(b)+"&pool_max_conns=64")
		}},
	)
}
