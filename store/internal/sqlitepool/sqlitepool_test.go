package sqlitepool

import (
	"database/sql"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSQLiteTakesNoPartOfAPathForAHost(t *testing.T) {
	for path, want := range map[string]string{
		"C:/idem data/a.db":   "file:///C:/idem%20data/a.db?mode=memory",
		"//server/share/a.db": "file:////server/share/a.db?mode=memory",
		"/var/a?b#c%.db":      "file:///var/a%3Fb%23c%25.db?mode=memory",
	} {
		// In memory, SQLite parses the URI and touches no file, so this runs on any system.
		uri := fileURI(path, url.Values{"mode": {"memory"}})
		require.Equal(t, want, uri)
		db, err := sql.Open("sqlite", uri)
		require.NoError(t, err)
		require.NoError(t, db.Ping(), path)
		require.NoError(t, db.Close())
	}
}

func TestOddNamesOpenThatFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a b#c%41é.db")
	require.NoError(t, Create(t.Context(), path))
	files, err := filepath.Glob(filepath.Join(filepath.Dir(path), "*"))
	require.NoError(t, err)
	require.Equal(t, []string{path}, files)
}
