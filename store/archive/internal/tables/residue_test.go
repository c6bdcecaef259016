package tables_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/testenv"
)

// SQLite moves rows between pages as its trees grow and shrink, which can leave copies behind.
func TestSQLiteKeepsNoCopyOfWhatWasErased(t *testing.T) {
	testenv.Bulky(t)
	const keys = 3000
	path := filepath.Join(t.TempDir(), "archive.db")
	db := ready(t, sqliteAt(t, path))
	random := rand.New(rand.NewPCG(1, 2))
	text := func(what string, n, most int) []byte {
		return bytes.Repeat(fmt.Appendf(nil, "<%s %d>", what, n), 1+random.IntN(most))
	}
	var attempts []state.Attempt
	for chunk := range slices.Chunk(newRows(0, keys), 50) {
		var logs []cold.LogRow
		for i := range chunk {
			row, n := &chunk[i], len(attempts)
			row.Value = text("response", n, 80)
			logs = append(logs, cold.LogRow{ID: row.ID, Fence: row.Fence, Kind: record.LogExecuted, At: row.FinishedAt, Reason: string(text("reason", n, 10)), Value: text("value", n, 80)})
			attempts = append(attempts, state.Attempt{ID: row.ID, Fence: state.Fence(row.Fence)})
		}
		add(t, db, chunk, logs...)
	}
	erased := map[string]bool{}
	var chosen []state.Attempt
	for _, n := range random.Perm(keys)[:keys*2/3] {
		chosen, erased[fmt.Sprint(n)] = append(chosen, attempts[n]), true
	}
	require.NoError(t, db.Erase(t.Context(), chosen))
	rows, logs := collect(t, db.Rows(t.Context(), cold.RowQuery{})), collect(t, db.Logs(t.Context(), nil))
	require.NoError(t, db.Purge(t.Context()))
	require.Equal(t, rows, collect(t, db.Rows(t.Context(), cold.RowQuery{})))
	require.Equal(t, logs, collect(t, db.Logs(t.Context(), nil)))
	faults, err := db.Verify(t.Context())
	require.NoError(t, err)
	require.Empty(t, faults)

	wal, err := os.Stat(path + "-wal")
	require.NoError(t, err)
	require.Zero(t, wal.Size())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	left, kept := map[string]bool{}, 0
	for _, m := range regexp.MustCompile(`<\w+ (\d+)>`).FindAllSubmatch(file, -1) {
		if kept++; erased[string(m[1])] {
			left[string(m[0])] = true
		}
	}
	require.Positive(t, kept)
	require.Empty(t, left)
}
