package tables_test

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/testenv"
)

func listKeys(t *testing.T, db *tables.DB, last int) (all []cold.KeyHash, _ error) {
	for keys, err := range db.Keys(t.Context(), int64(last)) {
		if err != nil {
			return nil, err
		}
		all = append(all, keys...)
	}
	return all, nil
}

func sortedKeys(rows []cold.Row) (keys []cold.KeyHash) {
	for _, row := range rows {
		keys = append(keys, cold.KeyHash(row.ID.KeyPrefix()))
	}
	slices.SortFunc(keys, func(a, b cold.KeyHash) int { return bytes.Compare(a[:], b[:]) })
	return keys
}

func TestKeysListsEveryRow(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	db, rows := ready(t, sqliteAt(t, filepath.Join(t.TempDir(), "archive.db"))), newRows(0, 2*tables.KeysPerPage+10)
	// These are the ends of all ids, the two sides of a bound between pages, and one key in two scopes.
	rows[0].ID, rows[1].ID = record.ID{31: 1}, record.ID(bytes.Repeat([]byte{0xff}, len(record.ID{})))
	rows[2].ID, rows[3].ID = record.ID{0x55, 0x55, 0x55, 0x55}, record.ID{0x55, 0x55, 0x55, 0x54, 0xff}
	rows[4].ID = record.NewID("other", "e", "5")
	add(t, db, rows[:10])
	add(t, db, rows) // The rows that exist already must leave no gap in the numbers.
	end, err := db.End(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, len(rows), end)
	for _, last := range []int{0, 10, len(rows)} {
		keys, err := listKeys(t, db, last)
		require.NoError(t, err)
		require.Equal(t, sortedKeys(rows), keys)
	}
	_, err = listKeys(t, db, len(rows)+1)
	require.ErrorIs(t, err, record.ErrDamaged)
}

func TestOnlyANewIndexIsANewEdition(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "archive.db")
	server, tool := ready(t, sqliteAt(t, path)), sqliteAt(t, path)
	edition := func() cold.Edition {
		edition, err := server.Edition(t.Context())
		require.NoError(t, err)
		return edition
	}
	first := edition()
	add(t, server, newRows(0, 600))
	ready(t, tool)
	require.Equal(t, first, edition())
	require.NoError(t, tool.Reindex(t.Context()))
	require.NotEqual(t, first, edition())
}

func TestKeysFailsOrIsOneByteOffAfterAFlippedBit(t *testing.T) {
	t.Parallel()
	rows := newRows(0, 600)
	for bit, refused := range map[int]bool{0: true, 3: true, 31: false, 63: false, 95: false} {
		path := filepath.Join(t.TempDir(), "archive.db")
		db := ready(t, sqliteAt(t, path))
		add(t, db, rows)
		require.NoError(t, db.Close())
		flip(t, path, path, rows[7], true, bit)
		keys, err := listKeys(t, sqliteAt(t, path), len(rows))
		if refused {
			require.ErrorIs(t, err, record.ErrDamaged, bit)
			continue
		}
		require.NoError(t, err, bit)
		for i, key := range sortedKeys(rows) {
			require.LessOrEqual(t, cold.Differences(key[:], keys[i][:]), 1, bit)
		}
	}
}

func TestKeysOmitsNoEntryOfADamagedType(t *testing.T) {
	t.Parallel()
	rows := newRows(0, 600)
	rows[7].ID[0], rows[8].ID[0] = 0, 0x81 // As text, the first would be empty.
	// The type of an entry's id is the last byte but one before it. These make it text, and null.
	for _, bits := range [][]int{{-9}, {-14, -11}} {
		for _, row := range rows[7:9] {
			path := filepath.Join(t.TempDir(), "archive.db")
			db := ready(t, sqliteAt(t, path))
			add(t, db, rows)
			_, err := db.Pools().Writer.Exec("VACUUM")
			require.NoError(t, err)
			require.NoError(t, db.Close())
			for _, bit := range bits {
				flip(t, path, path, row, true, bit)
			}
			if keys, err := listKeys(t, sqliteAt(t, path), len(rows)); err == nil {
				require.Equal(t, sortedKeys(rows), keys, bits)
			} else {
				require.ErrorIs(t, err, record.ErrDamaged, bits)
			}
		}
	}
}
