// Package overlay compiles variants of idem from small textual patches, so that
// production code needs no switches for tests.
package overlay

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Root is the checkout, as seen from a package directly under test/.
const Root = "../.."

// Patch replaces the one place in File that has Old. With no Old, it adds the file.
type Patch struct {
	File, Old, New string
}

// Flag returns the flag that makes go build or go test apply the patches, in order.
// The test fails if one no longer applies.
func Flag(t testing.TB, patches ...Patch) string {
	t.Helper()
	dir, replace := t.TempDir(), map[string]string{}
	for _, p := range patches {
		original, err := filepath.Abs(filepath.Join(Root, p.File))
		require.NoError(t, err)
		text := p.New
		if p.Old == "" {
			require.NoFileExists(t, original)
		} else {
			source, err := os.ReadFile(cmp.Or(replace[original], original))
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), p.Old), "%s must have %q exactly once: update the patch", p.File, p.Old)
			text = strings.Replace(string(source), p.Old, p.New, 1)
		}
		replace[original] = filepath.Join(dir, strings.ReplaceAll(p.File, "/", "_"))
		require.NoError(t, os.WriteFile(replace[original], []byte(text), 0o600))
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{replace})
	require.NoError(t, err)
	file := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(file, text, 0o600))
	return "-overlay=" + file
}
