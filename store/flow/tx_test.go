package flow_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest/pgtest"
)

type ledger struct {
	*sqltx.Effects[sqltx.Tx]
	db *sql.DB
}

func newLedger(t *testing.T) ledger {
	db, err := sqlconn.Open(pgtest.Database(t))
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	l := ledger{sqltx.New(db, sqltx.Postgres, sqltx.Config{}), db}
	require.NoError(t, l.CreateTable(t.Context()))
	_, err = db.Exec("CREATE TABLE entries (name text)")
	require.NoError(t, err)
	return l
}

func (l ledger) count(t *testing.T) (n int) {
	require.NoError(t, l.db.QueryRow("SELECT count(*) FROM entries").Scan(&n))
	return n
}

// booking has a step in each of two databases.
func (s *shop) booking(ledgers ...ledger) function {
	return func(r *flow.Run, _ string) (results []string, err error) {
		for i, l := range ledgers {
			result, err := flow.TxStep(r, abc[i], l.Effects, func(ctx context.Context, tx sqltx.Tx) (string, error) {
				if _, err := tx.ExecContext(ctx, "INSERT INTO entries VALUES ('x')"); err != nil {
					return "", err
				}
				return abc[i] + " booked", s.hook(s.after, abc[i])
			})
			if err != nil {
				return nil, err
			}
			results = append(results, result)
		}
		return results, nil
	}
}

func TestAPausedTransactionIsFencedOut(t *testing.T) {
	s := newShop(t)
	stock, books := newLedger(t), newLedger(t)
	i, answered := s.start(s.booking(stock, books)), make(chan struct{})
	release := s.hold(s.after, "b", func() { i.try(); close(answered) })
	s.ExpireLease(i.runner)
	i.awaitState(store.Completed)
	release(nil)
	<-answered
	assert.Equal(t, []int{1, 1}, []int{stock.count(t), books.count(t)})
}

func TestACommitThatWasNotRecordedIsFound(t *testing.T) {
	s := newShop(t)
	stock := newLedger(t)
	first, answered := s.start(s.booking(stock)), make(chan struct{})
	release := s.hold(s.after, "a", func() { first.try(); close(answered) })
	s.Crash(first.runner)
	release(nil)
	<-answered
	require.Equal(t, 1, stock.count(t))
	got, err := s.start(s.booking(stock)).run()
	require.NoError(t, err)
	assert.Equal(t, []string{"a booked"}, got)
	assert.Equal(t, 1, stock.count(t))
}

func TestAnErrorRollsBack(t *testing.T) {
	s := newShop(t)
	stock, books := newLedger(t), newLedger(t)
	s.after["a"] = func() error { return errTimeout }
	s.after["b"] = func() error { return flow.Decline("over the limit") }
	i := s.start(s.booking(stock, books))
	i.try()
	i.awaitState(store.Failed)
	assert.Equal(t, []int{1, 0}, []int{stock.count(t), books.count(t)})
}
