//go:build unix

package faults

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

// patch changes one place in one file, for one build. Production code has no
// switches for tests, so variants are compiled from an overlay.
type patch struct {
	file, old, new string
}

// skewVar names a file with the duration to add to the store's clock.
const skewVar = "FAULTS_SKEW_FILE"

var (
	skewedClock = []patch{
		{"store/config.go", "c.Now = time.Now", "c.Now = skewedNow"},
		{file: "store/skew.go", new: `package store

import ("os"; "sync/atomic"; "time")

var skew atomic.Int64

func skewedNow() time.Time { return time.Now().Round(0).Add(time.Duration(skew.Load())) }

func init() {
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			text, _ := os.ReadFile(os.Getenv("` + skewVar + `"))
			d, _ := time.ParseDuration(string(text))
			skew.Store(int64(d))
		}
	}()
}`},
	}
	claimWithoutCompare = []patch{
		{"store/commit.go", "ifs = append(ifs, unchanged(done, 0))", "ifs = nil"},
	}
	recordOnTheLease = []patch{
		{"store/commit.go", `op := clientv3.OpPut(key, "")`, `op := clientv3.OpPut(key, "")
		if key == open && c.next.State == Processing {
			op = clientv3.OpPut(key, "", clientv3.WithLease(clientv3.LeaseID(c.next.Owner)))
		}`},
	}
)

// apply returns the file's patched text.
func (p patch) apply(t testing.TB) string {
	if p.old == "" {
		require.NoFileExists(t, filepath.Join(root, p.file))
		return p.new
	}
	text, err := os.ReadFile(filepath.Join(root, p.file))
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(text), p.old), "%s must have %q exactly once: update the patch", p.file, p.old)
	return strings.Replace(string(text), p.old, p.new, 1)
}

// build returns the path of an idem binary with the patches applied.
func build(t testing.TB, patches []patch) string {
	dir := t.TempDir()
	overlay := map[string]string{}
	for _, p := range patches {
		original, err := filepath.Abs(filepath.Join(root, p.file))
		require.NoError(t, err)
		require.NotContains(t, overlay, original, "one patch a file")
		overlay[original] = filepath.Join(dir, filepath.Base(p.file))
		require.NoError(t, os.WriteFile(overlay[original], []byte(p.apply(t)), 0o600))
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{overlay})
	require.NoError(t, err)
	overlayFile, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "idem")
	require.NoError(t, os.WriteFile(overlayFile, text, 0o600))

	cmd := exec.Command("go", "build", "-overlay", overlayFile, "-ldflags=-w", "-o", binary, "./cmd/idem")
	cmd.Dir = root
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}

func TestPatchesStillApply(t *testing.T) {
	for _, patches := range [][]patch{skewedClock, claimWithoutCompare, recordOnTheLease} {
		for _, p := range patches {
			require.Contains(t, p.apply(t), p.new)
		}
	}
}
