package sqltx

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

func (b *bank) requireRuns(a store.Attempt, work Work[exec]) {
	b.t.Helper()
	verdict, err := b.run(b.t.Context(), a, work)
	require.NoError(b.t, err)
	requirePaid(b.t, verdict)
}

func requirePaid(t *testing.T, verdict store.Verdict) {
	t.Helper()
	require.Equal(t, store.Executed, verdict.Outcome)
	require.Equal(t, paid, verdict.Response)
}

func TestCommittedResponseIsFinal(t *testing.T) {
	onAll(t, func(t *testing.T, b *bank) {
		b.requireRuns(attempt(5), pay)
		requirePaid(t, b.reconcile(attempt(5)))

		// The same attempt delivered twice, and a new one after idem forgot the key.
		for _, fence := range []int64{5, 9} {
			b.requireRuns(attempt(fence), func(context.Context, exec) (store.Response, error) { return store.Response{}, errors.New("ran again") })
			requirePaid(t, b.reconcile(attempt(fence)))
		}
		verdict, err := b.run(t.Context(), attempt(4), pay)
		require.ErrorIs(t, err, ErrFenced)
		require.Equal(t, store.Unknown, verdict.Outcome, "an earlier attempt must not claim the commit")

		other := attempt(9)
		other.Fingerprint[0]++
		verdict, err = b.run(t.Context(), other, pay)
		require.ErrorIs(t, err, store.ErrMismatch)
		for _, v := range []store.Verdict{verdict, b.reconcile(other)} {
			require.Equal(t, store.NoEffect, v.Outcome)
			require.Zero(t, v.Response)
		}
		requirePaid(t, b.reconcile(attempt(5)))
		b.requirePayments(1)
	})
}

// lateRead makes the look before the work find nothing, as it does when the other
// writer comes just after it.
type lateRead struct {
	database[exec]
	looked atomic.Bool
}

func (l *lateRead) queryRow(ctx context.Context, query string, args ...any) pgx.Row {
	if !l.looked.Swap(true) {
		args = []any{"another id"}
	}
	return l.database.queryRow(ctx, query, args...)
}

func TestOnlyTheWriteDecides(t *testing.T) {
	onAll(t, func(t *testing.T, b *bank) {
		blind := func(fence int64) (store.Verdict, error) {
			return newEffects[exec](&lateRead{database: b.db}, b.dialect, b.config).run(t.Context(), attempt(fence), pay)
		}
		require.Equal(t, store.NoEffect, b.reconcile(attempt(5)).Outcome)
		require.Equal(t, store.NoEffect, b.reconcile(attempt(3)).Outcome, "a delayed question must not lower the fence")
		for _, fence := range []int64{4, 5} {
			verdict, err := blind(fence)
			require.ErrorIs(t, err, ErrFenced)
			require.Equal(t, store.Unknown, verdict.Outcome)
		}
		b.requirePayments(0)

		for _, fence := range []int64{6, 7} { // the second meets the first one's response
			verdict, err := blind(fence)
			require.NoError(t, err)
			requirePaid(t, verdict)
			b.requirePayments(1)
		}
	})
}

// Only PostgreSQL lets the reconciler write while the work's transaction is open.
func TestStalledWorkIsFencedOutAtEveryIsolation(t *testing.T) {
	on(t, func(t *testing.T, via access) {
		b := newBank(t, via, Config{})
		for n, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			b.config.Isolation = level
			old, stall := attempt(5), newGate()
			old.ID[0] = byte(n)
			stalled := inBackground(func() (store.Verdict, error) {
				return b.run(t.Context(), old, func(ctx context.Context, tx exec) (store.Response, error) {
					defer stall.wait()
					return pay(ctx, tx)
				})
			})
			<-stall.reached
			require.Equal(t, store.NoEffect, b.reconcile(old).Outcome)
			close(stall.opened)
			late := <-stalled
			require.Error(t, late.err, level)
			require.NotEqual(t, store.Executed, late.Outcome, level)
			b.requirePayments(n)
			old.Fence++
			b.requireRuns(old, pay)
		}
	}, viaSQL, viaPgx)
}

// holdAtCommit starts an attempt and returns once its row is written and uncommitted.
func (b *bank) holdAtCommit(commits bool) (gate, <-chan outcome) {
	hold := newGate()
	b.commit = func(commit func() error) error {
		if hold.wait(); commits {
			return commit()
		}
		return errors.New("connection lost")
	}
	done := inBackground(func() (store.Verdict, error) { return b.run(b.t.Context(), attempt(5), pay) })
	<-hold.reached
	return hold, done
}

// patient takes the reconciler's lock timeout away, so that load cannot end its wait.
type patient struct{ database[exec] }

type patientTx struct{ transaction[exec] }

func (p patient) begin(ctx context.Context, level sql.IsolationLevel) (transaction[exec], error) {
	tx, err := p.database.begin(ctx, level)
	return patientTx{tx}, err
}

func (p patientTx) exec(ctx context.Context, query string, args ...any) (int64, error) {
	if query == postgresGuardSQL {
		return 0, nil
	}
	return p.transaction.exec(ctx, query, args...)
}

func TestReconcilerWaitsForAnUncommittedRow(t *testing.T) {
	on(t, func(t *testing.T, via access) {
		b := newBank(t, via, Config{})
		other := openBank(t, via, b.target, Config{})
		other.db = patient{other.db}
		for _, commits := range []bool{false, true} {
			b.sql("DELETE FROM idem_effects")
			hold, done := b.holdAtCommit(commits)
			asked := inBackground(func() (store.Verdict, error) { return other.ask(t.Context(), recordOf(attempt(5))) })
			if via == viaSQLite {
				testenv.Await(t, func() bool { return len(other.turn) == 1 })
			} else {
				pgtest.Await(t, b.target, "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
			}
			close(hold.opened)
			work, answer := <-done, <-asked
			require.NoError(t, answer.err)
			if commits {
				requirePaid(t, work.Verdict)
				requirePaid(t, answer.Verdict)
				b.requirePayments(1)
			} else {
				require.Equal(t, store.Unknown, work.Outcome)
				require.Equal(t, store.NoEffect, answer.Outcome)
				b.requirePayments(0)
			}
		}
	}, viaSQLite, viaSQL, viaPgx)
}

func TestReconcilerGivesUpOnAHeldRow(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQL, Config{})
	hold, done := b.holdAtCommit(true)
	verdict, err := b.ask(t.Context(), recordOf(attempt(5)))
	close(hold.opened)
	require.ErrorContains(t, err, "lock timeout")
	require.Equal(t, store.Unknown, verdict.Outcome)
	requirePaid(t, (<-done).Verdict)
}

func TestFenceSurvivesACrashOfAnAsynchronousServer(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, pgtest.Setting("synchronous_commit", "off"), pgtest.Setting("wal_writer_delay", "10s"))
	b := openBank(t, viaPgx, server.URL, Config{}).create()
	require.Equal(t, store.NoEffect, b.reconcile(attempt(5)).Outcome)
	server.Kill(t)
	_, err := b.ask(t.Context(), recordOf(attempt(5)))
	require.Error(t, err, "a database that is down gives no verdict")
	server.Start(t)
	_, err = openBank(t, viaPgx, server.URL, Config{}).run(t.Context(), attempt(5), pay)
	require.ErrorIs(t, err, ErrFenced)
}

func TestFailedWorkRollsBack(t *testing.T) {
	onAll(t, func(t *testing.T, b *bank) {
		declined := errors.New("card 4242 is declined")
		verdict, err := b.run(t.Context(), attempt(5), func(ctx context.Context, tx exec) (store.Response, error) {
			_, err := pay(ctx, tx)
			return paid, errors.Join(err, declined)
		})
		require.ErrorIs(t, err, declined)
		require.Equal(t, store.NoEffect, verdict.Outcome)
		require.NotContains(t, verdict.Reason, "4242")
		require.Panics(t, func() {
			_, _ = b.run(t.Context(), attempt(6), func(ctx context.Context, tx exec) (store.Response, error) {
				_, err := pay(ctx, tx)
				panic(err)
			})
		})
		b.requirePayments(0)
		b.requireRuns(attempt(7), pay)
	})
}

func TestWorkCannotCommit(t *testing.T) {
	_, commits := new(sqlTx).handle().(interface{ Commit() error })
	require.False(t, commits)
	_, commits = pgxTx{}.handle().(interface{ Commit(context.Context) error })
	require.False(t, commits)
}

func TestBlankKeepsTheKeyUsed(t *testing.T) {
	onAll(t, func(t *testing.T, b *bank) {
		young, fence := attempt(5), attempt(5)
		young.ID[0]++
		fence.ID[1]++
		b.requireRuns(attempt(5), pay)
		b.reconcile(fence)
		b.sql(`WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < $1)
			INSERT INTO idem_effects (id, fence, status, headers, written_at) SELECT 'old' || n, 1, 200, '{}', CURRENT_TIMESTAMP FROM s`, blankStep)
		b.sql("UPDATE idem_effects SET written_at = '2001-01-01 00:00:00'")
		b.requireRuns(young, pay)

		for _, want := range []int{blankStep + 1, 0} {
			blanked, err := b.Blank(t.Context(), time.Hour)
			require.NoError(t, err)
			require.Equal(t, want, blanked)
		}
		requirePaid(t, b.reconcile(young))
		verdict, err := b.run(t.Context(), attempt(6), pay)
		require.ErrorIs(t, err, store.ErrResponseNotKept)
		for _, v := range []store.Verdict{verdict, b.reconcile(attempt(6))} {
			require.Equal(t, store.Executed, v.Outcome)
			require.True(t, v.Discard)
			require.Equal(t, store.Response{Status: paid.Status}, v.Response)
		}
		_, err = b.run(t.Context(), fence, pay)
		require.ErrorIs(t, err, ErrFenced)
		b.requirePayments(2)
		_, err = b.Blank(t.Context(), 0)
		require.ErrorIs(t, err, store.ErrInvalid)
	})
}

func TestRowFromAnotherLanguage(t *testing.T) {
	onAll(t, func(t *testing.T, b *bank) {
		b.sql(writeSQL, attempt(5).ID.String(), nil, 5, paid.Status,
			`{"content-type": "application/octet-stream", "link": ["</a>", "</b>"], "set-cookie": "s=1"}`, paid.Body)
		requirePaid(t, b.reconcile(attempt(5)))

		b.sql("UPDATE idem_effects SET headers = 'Content-Type: text/plain'")
		_, err := b.ask(t.Context(), recordOf(attempt(5)))
		require.ErrorIs(t, err, store.ErrFormat)
		verdict, err := b.run(t.Context(), attempt(6), pay)
		require.ErrorIs(t, err, store.ErrInDoubt)
		require.Equal(t, store.Unknown, verdict.Outcome)
		b.requirePayments(0)
	})
}

func TestCreateTable(t *testing.T) {
	on(t, func(t *testing.T, via access) {
		target := emptyDatabase(t, via)
		b := openBank(t, via, target, Config{})
		require.ErrorContains(t, b.Check(t.Context()), "idem_effects")
		_, err := b.ask(t.Context(), recordOf(attempt(5)))
		require.Error(t, err, "the wrong database must not say no effect")
		var group errgroup.Group
		for range 4 {
			other := openBank(t, via, target, Config{})
			group.Go(func() error { return other.CreateTable(t.Context()) })
		}
		require.NoError(t, group.Wait())
		require.NoError(t, b.Check(t.Context()))
	}, viaSQLite, viaSQL, viaPgx)
}

func TestDocsPublishTheStatements(t *testing.T) {
	page, err := os.ReadFile("../../docs/sqltx.md")
	require.NoError(t, err)
	for _, statement := range []string{Schema(Postgres), Schema(SQLite), writeSQL, readSQL, postgresGuardSQL, blankSQL(Postgres), blankSQL(SQLite)} {
		require.Contains(t, string(page), "```sql\n"+statement+"\n```")
	}
}
