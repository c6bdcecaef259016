package sqlite

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALookUpBeforeTheFileWasMadeFindsNoArchive(t *testing.T) {
	t.Parallel()
	e, err := newEngine(filepath.Join(t.TempDir(), "archive.db"))
	require.NoError(t, err)
	defer e.Close()
	_, failure := e.Lookup(t.Context(), 1, nil, nil) //nolint:rowserrcheck // it fails, and so gives no rows
	require.NoError(t, e.Migrate(t.Context()))
	require.True(t, e.Absent(failure), "%v", failure)
}
