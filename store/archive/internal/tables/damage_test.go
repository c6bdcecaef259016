package tables_test

import (
	"bytes"
	"database/sql"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

// disk is an archive whose files a test can change.
type disk struct {
	db *tables.DB
	// offline calls edit with the files of the receipts and their index, while nothing has them open.
	offline func(edit func(table, index string))
}

func onBothDisks(t *testing.T, rows []cold.Row, test func(*testing.T, *disk)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "archive.db")
		d := &disk{db: ready(t, sqliteAt(t, path))}
		d.offline = func(edit func(table, index string)) {
			require.NoError(t, d.db.Close())
			edit(path, path)
			d.db = sqliteAt(t, path)
		}
		add(t, d.db, rows)
		// A page that was split keeps stale copies of its entries, which would confuse flip.
		_, err := d.db.Pools().Writer.Exec("VACUUM")
		require.NoError(t, err)
		test(t, d)
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		server := pgtest.Start(t, pgtest.Setting("ignore_checksum_failure", "on"))
		d := &disk{db: ready(t, postgresAt(t, server.URL, ""))}
		add(t, d.db, rows)
		pgtest.Exec(t, server.URL, "CREATE EXTENSION amcheck")
		pgtest.Exec(t, server.URL, "REINDEX SCHEMA idem_default")
		d.offline = func(edit func(table, index string)) {
			require.NoError(t, d.db.Close())
			pgtest.Exec(t, server.URL, "VACUUM ANALYZE idem_default.receipts")
			pgtest.Exec(t, server.URL, "CHECKPOINT")
			admin, err := sqlconn.Open(server.URL)
			require.NoError(t, err)
			table, index := relationFile(t, admin, "receipts"), relationFile(t, admin, "receipts_id_key")
			require.NoError(t, admin.Close())
			server.Kill(t)
			edit(table, index)
			server.Start(t)
			d.db = postgresAt(t, server.URL, "")
		}
		test(t, d)
	})
}

func relationFile(t *testing.T, db *sql.DB, name string) (path string) {
	const query = "SELECT current_setting('data_directory') || '/' || pg_relation_filepath($1::text::regclass)"
	require.NoError(t, db.QueryRow(query, "idem_default."+name).Scan(&path))
	return path
}

// flip changes one bit of an id on disk: in its receipt, or in its entry of the index. A negative
// bit lies before the id.
func flip(t *testing.T, table, index string, row cold.Row, inIndex bool, bit int) {
	path := table
	if inIndex {
		path = index
	}
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	flipped := false
	for at := 0; ; at++ {
		next := bytes.Index(data[at:], row.ID[:12])
		if next < 0 {
			break
		}
		at += next
		// SQLite has both in one file, and only the receipt has the whole id.
		if table != index || bytes.HasPrefix(data[at:], row.ID[:]) != inIndex {
			data[at+bit>>3] ^= 0x80 >> (bit & 7)
			flipped = true
		}
	}
	require.True(t, flipped)
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

// refused looks every row up, alone and in batches, requires that none is missed, and
// returns those that were refused.
func refused(t *testing.T, db *tables.DB, rows []cold.Row) (ids []record.ID) {
	for _, size := range []int{1, 100} {
		for chunk := range slices.Chunk(rows, size) {
			_, found := lookup(t, db, chunk...)
			for _, row := range chunk {
				i := slices.IndexFunc(found, func(f cold.Row) bool { return f.ID == row.ID })
				require.GreaterOrEqual(t, i, 0, "%s reads as not found", row.ID)
				if found[i].Damage == nil {
					require.Equal(t, row, found[i])
				} else if size == 1 {
					require.ErrorIs(t, found[i].Damage, record.ErrDamaged)
					ids = append(ids, row.ID)
				}
			}
		}
	}
	return ids
}

func TestAFlippedBitInTheIndexHidesNoKey(t *testing.T) {
	testenv.Bulky(t)
	rows := newRows(0, 2400)
	onBothDisks(t, rows, func(t *testing.T, d *disk) {
		sorted := slices.SortedFunc(slices.Values(rows), func(a, b cold.Row) int { return bytes.Compare(a.ID[:], b.ID[:]) })
		// A high bit puts the entry out of order, which also misleads searches for others. No
		// page of PostgreSQL's gets two, and the first is also in its inner page.
		var victims []cold.Row
		d.offline(func(table, index string) {
			for n, bit := range []int{0, 1, 0, 3, 9, 0, 30, 63, 64, 95} {
				victims = append(victims, sorted[140+n*230])
				flip(t, table, index, victims[n], true, bit)
			}
		})
		ids := refused(t, d.db, rows)
		for _, victim := range victims {
			require.Contains(t, ids, victim.ID)
		}
		_, found, err := d.db.Lookup(t.Context(), nil, cold.Twins{ID: record.NewID("other", "e", keyOf(rows, victims[6]))})
		require.NoError(t, err)
		require.ErrorIs(t, found[0].Damage, record.ErrDamaged, "the key's record under another tenant may be the hidden one")
		faults, err := d.db.Verify(t.Context())
		require.NoError(t, err)
		require.NotEmpty(t, faults)

		require.NoError(t, d.db.Reindex(t.Context()))
		require.Empty(t, refused(t, d.db, rows))
		faults, err = d.db.Verify(t.Context())
		require.NoError(t, err)
		require.Empty(t, faults)
	})
}

func keyOf(rows []cold.Row, row cold.Row) string {
	return strconv.Itoa(slices.IndexFunc(rows, func(r cold.Row) bool { return r.ID == row.ID }))
}

func TestAFlippedBitInAReceiptsIDHidesNoKey(t *testing.T) {
	testenv.Bulky(t)
	rows := newRows(0, 300)
	onBothDisks(t, rows, func(t *testing.T, d *disk) {
		var victims []record.ID
		var mended []cold.Numbered
		d.offline(func(table, index string) {
			for n, bit := range []int{0, 40, 70, 100, 255} {
				flip(t, table, index, rows[n], false, bit)
				victims, mended = append(victims, rows[n].ID), append(mended, cold.Numbered{Row: rows[n], Seq: int64(n + 1)})
			}
		})
		require.Subset(t, refused(t, d.db, rows), victims)

		require.NoError(t, d.db.Rewrite(t.Context(), mended, nil))
		require.Empty(t, refused(t, d.db, rows))
		require.Equal(t, reversed(rows), collect(t, d.db.Rows(t.Context(), cold.RowQuery{})))
		faults, err := d.db.Verify(t.Context())
		require.NoError(t, err)
		require.Empty(t, faults)
		_, err = d.db.Pools().Writer.Exec(d.db.Pools().SQL("UPDATE @receipts SET status = 1"))
		require.ErrorContains(t, err, "append-only")
	})
}

func TestASoundNeighbourRefusesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db, row := ready(t, open()), newRow(1)
		add(t, db, []cold.Row{row})
		// These share all that SQLite's index has of the id, or all but a byte of it.
		for _, changed := range [][]int{{20, 21}, {3, 20}, {10, 20}} {
			other := row
			for _, at := range changed {
				other.ID[at]++
			}
			_, found := lookup(t, db, other)
			require.Empty(t, found)
		}
	})
}

func TestADamagedPageFailsOnlyItsRows(t *testing.T) {
	t.Parallel()
	const pageSize = 4096
	path, rows := filepath.Join(t.TempDir(), "archive.db"), newRows(0, 600)
	db := ready(t, sqliteAt(t, path))
	add(t, db, rows)
	require.NoError(t, db.Close())
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	page := bytes.Index(data, rows[300].ID[:]) / pageSize
	clear(data[page*pageSize:][:pageSize])
	require.NoError(t, os.WriteFile(path, data, 0o600))

	db = sqliteAt(t, path)
	lost := refused(t, db, rows)
	require.Contains(t, lost, rows[300].ID)
	require.Less(t, len(lost), 60)
	listed := collect(t, db.Scan(t.Context(), 1, 600))
	require.Len(t, listed, 600)
	for n, row := range listed {
		require.Equal(t, slices.Contains(lost, rows[n].ID), row.Damage != nil, n)
	}
}

// renumbered returns an archive of the rows, in which damage has changed the number 1000 by mask.
func renumbered(t *testing.T, rows []cold.Row, mask [2]byte) *tables.DB {
	path := filepath.Join(t.TempDir(), "archive.db")
	db := ready(t, sqliteAt(t, path))
	add(t, db, rows)
	require.NoError(t, db.Close())
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	// A cell starts with its size and its number, in seven bits to a byte.
	id := bytes.Index(data, rows[999].ID[:])
	number := bytes.LastIndex(data[:id], []byte{0x87, 0x68})
	require.Less(t, id-number, 20)
	data[number] ^= mask[0]
	data[number+1] ^= mask[1]
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return sqliteAt(t, path)
}

func TestANumberThatWasRaisedPastTheLastDropsNoRow(t *testing.T) {
	t.Parallel()
	db := renumbered(t, newRows(0, 1001), [2]byte{0, 0x04}) // It becomes 1004.
	require.ErrorIs(t, db.Append(t.Context(), cold.Batch{From: 1, Through: 2, Rows: newRows(1001, 1010)}), record.ErrDamaged)
}

func TestALoweredLastNumberDropsNoRow(t *testing.T) {
	t.Parallel()
	rows := newRows(0, 1000)
	db := renumbered(t, rows, [2]byte{0x04, 0}) // It becomes 488.
	require.ErrorIs(t, db.Append(t.Context(), cold.Batch{From: 1, Through: 2, Rows: newRows(1000, 1001)}), record.ErrDamaged)
	_, err := db.End(t.Context())
	require.ErrorIs(t, err, record.ErrDamaged)
	for _, err = range db.Rows(t.Context(), cold.RowQuery{}) {
		break
	}
	require.ErrorIs(t, err, record.ErrDamaged)
	refused(t, db, rows)
}

func TestARepairPutsNothingBackThatWasErased(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db, rows := ready(t, open()), newRows(0, 3)
		var mended []cold.Numbered
		var logs []cold.LogRow
		for n, row := range rows {
			mended, logs = append(mended, cold.Numbered{Row: row, Seq: int64(n + 1)}), append(logs, newLog(n, row.Fence, record.LogExecuted))
		}
		require.NoError(t, (&cold.Batch{Logs: logs}).MakeCurrent())
		// The first is erased by a tool, and has no log row of that yet. The second has one, but
		// its damaged fence hid it from the erasure. The third is not erased.
		stored := slices.Clone(rows)
		stored[1].Fence += 1 << 20
		add(t, db, stored, logs...)
		require.NoError(t, db.Erase(t.Context(), []state.Attempt{{ID: rows[0].ID, Fence: state.Fence(rows[0].Fence)}}))
		add(t, db, nil, newLog(1, rows[1].Fence, record.LogErased))

		require.NoError(t, db.Rewrite(t.Context(), mended, logs))
		rows[0].Value, rows[1].Value = nil, nil
		require.Equal(t, reversed(rows), collect(t, db.Rows(t.Context(), cold.RowQuery{})))
		for _, log := range logs[:2] {
			erased := collect(t, db.Logs(t.Context(), log.ID[:]))
			verdict := erased[len(erased)-1]
			require.Equal(t, record.LogExecuted, verdict.Kind)
			require.Empty(t, verdict.Reason+string(verdict.Value))
			require.NotZero(t, verdict.Sum)
			require.NoError(t, verdict.Check())
		}
		require.Equal(t, logs[2:], collect(t, db.Logs(t.Context(), logs[2].ID[:])))
	})
}

func TestALogRowThatIsGivenUpSaysSo(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db, damaged := ready(t, open()), newLog(0, 1, record.LogExecuted)
		damaged.Reason, damaged.Sum = "", 1
		add(t, db, nil, damaged)
		require.NoError(t, db.Rewrite(t.Context(), nil, []cold.LogRow{damaged.GivenUp()}))
		stored := collect(t, db.Logs(t.Context(), nil))[0]
		require.NoError(t, stored.Check())
		require.Equal(t, cold.GivenUpMark, stored.Reason)
	})
}
