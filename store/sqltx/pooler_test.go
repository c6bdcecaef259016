package sqltx

import (
	"context"
	"database/sql"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest/pgtest"
)

// asynchronous returns a database whose sessions start with synchronous_commit off.
func asynchronous(t *testing.T) string {
	target := pgtest.Database(t)
	parsed, err := url.Parse(target)
	require.NoError(t, err)
	pgtest.Exec(t, target, "ALTER DATABASE "+strings.TrimPrefix(parsed.Path, "/")+" SET synchronous_commit = off")
	return target
}

// askMany commits every other attempt, and asks about them all.
func askMany[T any](t *testing.T, e *Effects[T], round byte) {
	ctx := t.Context()
	require.NoError(t, e.CreateTable(ctx))
	var group errgroup.Group
	verdicts, found := make([]store.Verdict, 31), make([]bool, 31)
	for n := range verdicts {
		group.Go(func() (err error) {
			a := attempt(5)
			a.ID[0], a.ID[1] = byte(n), round
			if n%2 == 0 {
				if _, err = e.run(ctx, a, func(context.Context, T) (store.Response, error) { return paid, nil }); err != nil {
					return err
				}
			}
			if verdicts[n], err = e.ask(ctx, recordOf(a)); err == nil {
				found[n], err = newEffects(e.db, e.dialect, e.config).finds(ctx, a)
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	for n, verdict := range verdicts {
		if require.Equal(t, n%2 == 0, found[n]); found[n] {
			requirePaid(t, verdict)
		} else {
			require.Equal(t, store.NoEffect, verdict.Outcome)
		}
	}
	_, err := e.Blank(ctx, time.Hour)
	require.NoError(t, err)
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	direct := asynchronous(t)
	target := pgtest.Pooler(t, direct)
	ours, err := sqlconn.Open(target)
	require.NoError(t, err)
	defer ours.Close()
	theirs, err := sql.Open("pgx", target)
	require.NoError(t, err)
	defer theirs.Close()
	pool, err := pgxpool.New(t.Context(), target)
	require.NoError(t, err)
	defer pool.Close()
	askMany(t, New(ours, Postgres, Config{}), 0)
	askMany(t, New(theirs, Postgres, Config{}), 1)
	askMany(t, NewPgx(pool, Config{}), 2)

	// Open transactions hold each of the pooler's server connections.
	for range 3 {
		tx, err := ours.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer tx.Rollback() //nolint:errcheck // it only read
		var left int
		require.NoError(t, tx.QueryRow(`SELECT (SELECT count(*) FROM pg_settings WHERE source = $1 AND name NOT IN
			('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings') AND name NOT LIKE 'transaction%')
			+ (SELECT count(*) FROM pg_prepared_statements)`, "session").Scan(&left))
		require.Zero(t, left, "settings and prepared statements left on a shared connection")
	}

	own, err := sqlconn.Open(direct)
	require.NoError(t, err)
	defer own.Close()
	var level string
	require.NoError(t, own.QueryRow("SHOW synchronous_commit").Scan(&level))
	require.Equal(t, "on", level, "a session of its own still commits durably")
}
