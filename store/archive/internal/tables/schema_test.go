package tables_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

func exec(t *testing.T, db *tables.DB, statements ...string) {
	for _, statement := range statements {
		_, err := db.Pools().Writer.Exec(db.Pools().SQL(statement))
		require.NoError(t, err)
	}
}

func undoSecondMigration(t *testing.T, db *tables.DB) {
	exec(t, db, "ALTER TABLE @receipts DROP COLUMN checksum", "ALTER TABLE @receipts DROP COLUMN endpoint_sum",
		"DROP INDEX @log_by_revision", "ALTER TABLE @log DROP COLUMN revision", "DROP TABLE @spans", "DROP TABLE @labels",
		"ALTER TABLE @log DROP COLUMN checksum", "DROP TABLE @settings", "DELETE FROM @schema_versions WHERE version_id = 2")
}

func TestTheFirstSchemaIsReadAndOnlyMigrateChangesIt(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		old, log := newRow(1), newLog(1, 5, record.LogLate)
		setUp := ready(t, open())
		add(t, setUp, []cold.Row{old}, log)
		undoSecondMigration(t, setUp)

		db, tool := ready(t, open()), open()
		_, found := lookup(t, tool, old)
		require.Equal(t, []cold.Row{old}, found)
		require.Equal(t, []cold.Row{old}, collect(t, db.Rows(t.Context(), cold.RowQuery{})))
		require.Equal(t, []cold.LogRow{log}, collect(t, db.Logs(t.Context(), nil)))
		summed := newRow(2)
		summed.Sum, summed.EndpointSum = -7, codec.EndpointSum("e")
		require.Error(t, db.Append(t.Context(), cold.Batch{From: 1, Through: 2, Rows: []cold.Row{summed}}), "Init left the schema alone")

		require.NoError(t, db.Migrate(t.Context()))
		require.NoError(t, db.Migrate(t.Context()))
		add(t, db, []cold.Row{summed})
		_, found = lookup(t, tool, old, summed)
		require.ElementsMatch(t, []cold.Row{old, summed}, found, "a handle from before the migration sees the checksums")
	})
}

func TestALaterIdemsAdditionsAreRead(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		exec(t, db, "ALTER TABLE @receipts ADD COLUMN later integer", "INSERT INTO @schema_versions (version_id, is_applied) VALUES (99, true)")
		require.NoError(t, ready(t, open()).Migrate(t.Context()))
		add(t, db, newRows(0, 1))
		_, found := lookup(t, db, newRow(0))
		require.Equal(t, newRows(0, 1), found)
	})
}

func TestTwinsAreFoundUnderAnyTenant(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		row := func(tenant, endpoint, key string, fingerprint byte) cold.Row {
			r := newRow(0)
			r.ID, r.Fingerprint, r.EndpointSum = record.NewID(tenant, endpoint, key), record.Fingerprint{fingerprint}, codec.EndpointSum(endpoint)
			return r
		}
		own, twin, undated := row("me", "pay", "k", 2), row("old me", "pay", "k", 1), row("older me", "?", "k", 1)
		undated.EndpointSum = nil
		db := ready(t, open())
		add(t, db, []cold.Row{own, twin, undated, row("a", "refund", "k", 1), row("b", "pay", "k", 3), row("c", "pay", "other", 1)})

		_, found, err := db.Lookup(t.Context(), []record.ID{twin.ID},
			cold.Twins{ID: own.ID, Fingerprint: twin.Fingerprint, EndpointSum: [4]byte(twin.EndpointSum)})
		require.NoError(t, err)
		require.ElementsMatch(t, []cold.Row{own, twin, undated}, found)

		_, found, err = db.Lookup(t.Context(), nil, cold.Twins{ID: own.ID, Fingerprint: record.AnyFingerprint, EndpointSum: [4]byte(twin.EndpointSum)})
		require.NoError(t, err)
		require.ElementsMatch(t, []cold.Row{own, twin, undated, row("b", "pay", "k", 3)}, found)
	})
}

func TestTheLatestSettingsAreKept(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		db := ready(t, open())
		for _, step := range []struct{ given, want []byte }{{nil, nil}, {[]byte("a"), []byte("a")}, {[]byte("b"), []byte("b")}, {nil, []byte("b")}} {
			require.NoError(t, db.Append(t.Context(), cold.Batch{Settings: step.given}))
			kept, err := db.Settings(t.Context())
			require.NoError(t, err)
			require.Equal(t, step.want, kept)
		}
	})
}
