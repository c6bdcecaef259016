package sqltx

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
)

const insertPayment = "INSERT INTO payments VALUES (1)"

func TestNothingCommitsAfterSQLiteRollsBack(t *testing.T) {
	t.Parallel()
	const endless = "INSERT INTO once WITH RECURSIVE s(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM s) SELECT n FROM s WHERE n < 0"
	for name, statement := range map[string]string{
		"timeout":     endless,
		"on conflict": "INSERT OR ROLLBACK INTO once VALUES (1)",
		"raise":       "DELETE FROM once",
		"full disk":   "INSERT INTO payments VALUES (zeroblob(1000000))",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBank(t, viaSQLite, Config{})
			b.sql(`CREATE TABLE once (n integer UNIQUE); INSERT INTO once VALUES (1);
				CREATE TRIGGER keep BEFORE DELETE ON once BEGIN SELECT RAISE(ROLLBACK, 'no'); END`)
			work := func(ctx context.Context, tx Tx) (store.Response, error) {
				prepare := func(query string) *sql.Stmt {
					stmt, err := tx.PrepareContext(ctx, query)
					require.NoError(t, err)
					return stmt
				}
				insert, returning, breaking := prepare(insertPayment), prepare(insertPayment+" RETURNING n"), prepare(statement)
				_, err := tx.ExecContext(ctx, "PRAGMA max_page_count = 50;"+insertPayment)
				require.NoError(t, err)
				// A timeout that comes before the statement starts ends nothing.
				for timeout := 20 * time.Millisecond; tx.QueryRowContext(ctx, "SELECT 1").Scan(new(int)) == nil; timeout *= 2 {
					require.Less(t, timeout, time.Minute)
					short, cancel := context.WithTimeout(ctx, timeout)
					_, err = breaking.ExecContext(short)
					cancel()
					require.Error(t, err)
				}

				_, err = insert.ExecContext(ctx)
				require.ErrorIs(t, err, ErrTxEnded)
				require.ErrorIs(t, returning.QueryRowContext(ctx).Scan(new(int)), ErrTxEnded)
				_, err = tx.ExecContext(ctx, insertPayment)
				require.ErrorIs(t, err, ErrTxEnded)
				require.ErrorIs(t, tx.QueryRowContext(ctx, insertPayment+" RETURNING n").Scan(new(int)), ErrTxEnded)
				return paid, nil
			}
			effects := New(b.raw, SQLite, Config{})
			verdict, err := effects.run(t.Context(), attempt(5), work)
			require.ErrorIs(t, err, ErrTxEnded)
			require.Equal(t, store.NoEffect, verdict.Outcome)
			_, err = effects.runUnprotected(t.Context(), work)
			require.ErrorIs(t, err, ErrTxEnded)
			b.requirePayments(0)
			require.Equal(t, store.NoEffect, b.reconcile(attempt(5)).Outcome)
			b.requireRuns(attempt(6), pay)
			b.requirePayments(1)
		})
	}
}

func TestPreparedStatementsOnSQLite(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQLite, Config{})
	b.sql("CREATE TABLE once (n integer UNIQUE ON CONFLICT ROLLBACK, note text, data blob)")
	effects := New(b.raw, SQLite, Config{})
	work := func(ctx context.Context, tx Tx) (store.Response, error) {
		insert, err := tx.PrepareContext(ctx, "INSERT INTO once VALUES (:n, :note, :data) RETURNING *")
		require.NoError(t, err)
		defer insert.Close()
		var failures error
		for want := range 2 {
			var n int
			var note sql.NullString
			var data []byte
			err := insert.QueryRow(sql.Named("data", paid.Body), sql.Named("n", want), sql.Named("note", sql.NullString{})).Scan(&n, &note, &data)
			if failures = errors.Join(failures, err); err == nil {
				require.Equal(t, []any{want, false, paid.Body}, []any{n, note.Valid, data})
			}
		}
		return paid, failures
	}
	_, err := effects.runUnprotected(t.Context(), work)
	require.NoError(t, err)

	// Now the first run of the statement conflicts, and nothing else comes before the second.
	b.sql("DELETE FROM once WHERE n = 1")
	_, err = effects.runUnprotected(t.Context(), work)
	require.ErrorIs(t, err, ErrTxEnded)
	var rows int
	require.NoError(t, b.raw.QueryRow("SELECT count(*) FROM once").Scan(&rows))
	require.Equal(t, 1, rows)
}

func TestWorkCannotEndItsTransaction(t *testing.T) {
	onAll(t, func(t *testing.T, b *bank) {
		for _, statement := range []string{"COMMIT", "end", "ROLLBACK", "ROLLBACK; " + insertPayment, insertPayment + "; /**/ commit; BEGIN"} {
			verdict, err := b.run(t.Context(), attempt(5), func(ctx context.Context, tx exec) (store.Response, error) {
				require.NoError(t, tx(ctx, insertPayment))
				require.Error(t, tx(ctx, statement))
				require.Error(t, tx(ctx, insertPayment))
				return paid, nil
			})
			require.ErrorIs(t, err, ErrTxEnded, statement)
			require.Equal(t, store.NoEffect, verdict.Outcome)
			b.requirePayments(0)
		}
		b.requireRuns(attempt(5), func(ctx context.Context, tx exec) (store.Response, error) {
			return paid, tx(ctx, insertPayment+"; SAVEPOINT s; "+insertPayment+"; ROLLBACK TO s; RELEASE s")
		})
		b.requirePayments(1)
	})
}

func TestPgxWorkCannotEndItsTransaction(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQL, Config{})
	pool, err := pgxpool.New(t.Context(), b.target)
	require.NoError(t, err)
	defer pool.Close()
	for _, commit := range []func(context.Context, PgxTx) error{
		func(ctx context.Context, tx PgxTx) error { return tx.QueryRow(ctx, "COMMIT").Scan() },
		func(ctx context.Context, tx PgxTx) error { _, err := tx.Query(ctx, "COMMIT"); return err },
		func(ctx context.Context, tx PgxTx) error {
			var batch pgx.Batch
			batch.Queue(insertPayment)
			batch.Queue("COMMIT")
			return tx.SendBatch(ctx, &batch).Close()
		},
	} {
		_, err := NewPgx(pool, Config{}).run(t.Context(), attempt(5), func(ctx context.Context, tx PgxTx) (store.Response, error) {
			_, err := tx.Exec(ctx, insertPayment)
			require.NoError(t, err)
			require.ErrorIs(t, commit(ctx, tx), pgx.ErrTxClosed)
			return paid, nil
		})
		require.ErrorIs(t, err, ErrTxEnded)
		b.requirePayments(0)
	}
}

func TestEndsTransaction(t *testing.T) {
	both, postgres, sqlite := []Dialect{Postgres, SQLite}, []Dialect{Postgres}, []Dialect{SQLite}
	const trigger = "CREATE TEMP TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE WHEN 1 THEN 2 END; SELECT 1; END"
	const function = "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END"
	for _, c := range []struct {
		query    string
		dialects []Dialect
		ends     bool
	}{
		{"", both, false},
		{" ;;\n-- why\nCommit AND CHAIN", both, true},
		{"abort", both, true},
		{"ROLLBACK TRANSACTION", both, true},
		{"ROLLBACK TRANSACTION TO SAVEPOINT s", both, false},
		{"PREPARE TRANSACTION 'x'", postgres, true},
		{"PREPARE transaction AS SELECT 1", postgres, false},
		{"INSERT OR ROLLBACK INTO commits VALUES ($1, CASE WHEN $2 THEN 1 END)", both, false},
		{`SELECT 'it''s; COMMIT', "a;end" -- ; COMMIT`, both, false},
		{`SELECT 'c:\'; COMMIT`, both, true},
		{`SELECT E'\'; COMMIT'`, postgres, false},
		{`SELECT e'\\'; COMMIT`, postgres, true},
		{"SELECT 1 /* /* */ ; COMMIT */", postgres, false},
		{"SELECT 1 /* /* */ ; COMMIT", sqlite, true},
		{"DO $x$ BEGIN PERFORM $$;$$; END $x$", postgres, false},
		{"SELECT $$;$$, $1, a$b$; COMMIT", postgres, true},
		{"SELECT [a;end], `b;end`", sqlite, false},
		{"SELECT '\xff', é\xff; END", both, true},
		{trigger, sqlite, false},
		{trigger + "; END", sqlite, true},
		{"CREATE TRIGGER t AFTER INSERT ON a EXECUTE FUNCTION f(); END", postgres, true},
		{function, postgres, false},
		{function + "; COMMIT", postgres, true},
	} {
		for _, dialect := range c.dialects {
			require.Equal(t, c.ends, endsTransaction(c.query, dialect), "%s: %s", dialect, c.query)
		}
	}
}
