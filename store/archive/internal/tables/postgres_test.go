package tables_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/pgtest"
)

func TestPostgresNamespacesAreApart(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	long := strings.Repeat("n", 47)
	var dbs []*tables.DB
	for n, namespace := range []string{"a-b", "a.b", "a_b", "A_b", `a"; @b`, long + "1", long + "2"} {
		dbs = append(dbs, ready(t, postgresAt(t, database, namespace)))
		add(t, dbs[n], newRows(n, n+1))
	}
	require.NoError(t, dbs[0].Drop(t.Context()))
	for n := 1; n < len(dbs); n++ {
		require.Equal(t, newRows(n, n+1), collect(t, dbs[n].Rows(t.Context(), cold.RowQuery{})))
	}
	_, err := archive.OpenPostgres(database, long+long)
	require.ErrorIs(t, err, record.ErrInvalid)
}

func TestPostgresNeedsOnlyItsOwnSchema(t *testing.T) {
	t.Parallel()
	database := pgtest.Database(t)
	parsed, err := url.Parse(database)
	require.NoError(t, err)
	role := "role_" + parsed.Path[1:]
	pgtest.Exec(t, database, "CREATE ROLE "+role+" LOGIN PASSWORD 'p@ss/word'; CREATE SCHEMA idem_default AUTHORIZATION "+role)
	parsed.User = url.UserPassword(role, "p@ss/word")
	add(t, ready(t, postgresAt(t, parsed.String(), "")), newRows(0, 1))
}

func TestPostgresReplicaAndCrash(t *testing.T) {
	t.Parallel()
	// With these, an asynchronous commit stays in memory until the crash.
	primary := pgtest.Start(t, pgtest.Setting("synchronous_commit", "off"), pgtest.Setting("wal_writer_delay", "10s"))
	db := ready(t, postgresAt(t, primary.URL, ""))
	add(t, db, newRows(0, 1))
	standby := primary.Replica(t, pgtest.Setting("default_transaction_isolation", "serializable"))
	replica := ready(t, postgresAt(t, standby.URL, ""))

	standby.PauseReplay(t)
	add(t, db, newRows(1, 2))
	progress, found := lookup(t, replica, newRows(0, 2)...)
	require.EqualValues(t, 1, progress.CopiedThrough, "a stalled replica says how far it has got")
	require.Equal(t, newRows(0, 1), found)
	require.ErrorContains(t, replica.Append(t.Context(), cold.Batch{From: 1, Through: 2}), "read-only")
	standby.ResumeReplay(t)
	standby.CatchUp(t)
	require.Equal(t, reversed(newRows(0, 2)), collect(t, replica.Rows(t.Context(), cold.RowQuery{})))

	add(t, db, newRows(2, 3))
	primary.Kill(t)
	parsed, err := url.Parse(primary.URL)
	require.NoError(t, err)
	password, _ := parsed.User.Password()
	for call, err := range everyCall(t.Context(), db) {
		require.Error(t, err, call)
		require.NotErrorIs(t, err, record.ErrNoStore, call)
		require.NotContains(t, err.Error(), password, call)
	}
	primary.Start(t)
	_, found = lookup(t, db, newRows(0, 3)...)
	require.Len(t, found, 3)
}
