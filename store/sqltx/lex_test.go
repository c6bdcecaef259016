package sqltx

import (
	"database/sql"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// fragments are what FuzzGuard makes its queries of, so that none can do more than end a transaction.
var fragments = []string{
	";", " ", "\n", "\r", "'", `"`, "`", "[", "]", "--", "/*", "*/", "$$", "E", `\`, "(", ")", "\f", "\ufeff", "x",
	"SELECT 1", "SELECT ", "COMMIT", "end", "ROLLBACK", " TRANSACTION", " TO ", "SAVEPOINT x", "RELEASE x", "BEGIN ", "EXPLAIN ",
	"CREATE ", "TEMP ", "TRIGGER ", "x AFTER INSERT ON t ", "CASE WHEN 1 THEN 1 ", "$x", ":x", "TABLE ",
}

// SQLite is the judge: a query that the guard lets through must leave the transaction open.
func FuzzGuard(f *testing.F) {
	seed := func(parts ...string) {
		var picks []byte
		for _, part := range parts {
			picks = append(picks, byte(slices.Index(fragments, part)))
		}
		f.Add(picks)
	}
	seed("SELECT 1", ";", "COMMIT")
	seed("SELECT ", "'", ";", "COMMIT", "'", "--", ";", "end")
	seed("SAVEPOINT x", ";", "ROLLBACK", " TO ", "x")
	seed("CREATE ", "TEMP ", "TRIGGER ", "x AFTER INSERT ON t ", "BEGIN ", "SELECT 1", ";", "end", ";", "SELECT 1")
	f.Fuzz(func(t *testing.T, picks []byte) {
		var query string
		for _, pick := range picks {
			query += fragments[int(pick)%len(fragments)]
		}
		endsTransaction(query, Postgres) // It must not panic.
		if endsTransaction(query, SQLite) {
			return
		}
		db, err := sql.Open("sqlite", ":memory:")
		require.NoError(t, err)
		defer db.Close()
		db.SetMaxOpenConns(1)
		_, err = db.Exec("BEGIN; CREATE TABLE t (a)")
		require.NoError(t, err)
		_, _ = db.Exec(query) // Most are not SQL.
		_, err = db.Exec("ROLLBACK")
		require.NoError(t, err, "%q", query)
		_, err = db.Exec("SELECT * FROM t")
		require.Error(t, err, "%q has committed", query)
	})
}
