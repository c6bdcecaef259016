package format

import (
	"context"
	"database/sql"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

var ledgerFiles = map[string]string{sqlite: sqliteLedger, postgres: postgresLedger}

// ledger is a database with sqltx's table.
type ledger struct {
	*sqltx.Effects[sqltx.Tx]
	db             *sql.DB
	engine, target string
	// booked has the keys whose work has run since it was opened.
	booked []string
}

// newLedger loads a saved ledger, or with nil, makes an empty one.
func newLedger(t *testing.T, engine string, saved []byte) *ledger {
	l := &ledger{engine: engine, target: filepath.Join(t.TempDir(), sqliteLedger)}
	if engine == postgres {
		l.target = pgtest.Database(t)
		pgtest.Exec(t, l.target, string(saved))
	} else {
		write(t, l.target, saved)
	}
	var err error
	l.db, err = sqlconn.Open(l.target)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.db.Close() })
	l.Effects = sqltx.New(l.db, sqltx.DialectOf(l.target), sqltx.Config{})
	if saved == nil {
		require.NoError(t, l.CreateTable(t.Context()))
	}
	return l
}

func (l *ledger) save(t *testing.T, dir string) {
	require.NoError(t, l.db.Close())
	path := filepath.Join(dir, ledgerFiles[l.engine])
	if l.engine == postgres {
		write(t, path, dumpPostgres(t, l.target))
		return
	}
	require.NoFileExists(t, l.target+"-wal")
	write(t, path, read(t, l.target))
}

func (l *ledger) book(w http.ResponseWriter, r *http.Request) {
	attempt, _ := store.AttemptFrom(r.Context())
	l.Serve(w, r, func(context.Context, sqltx.Tx) (store.Response, error) {
		l.booked = append(l.booked, attempt.Key)
		return store.Response{Status: http.StatusCreated, Header: http.Header{"Location": {bookings}}, Body: []byte("booked " + attempt.Key)}, nil
	})
}

func TestLedgerRowsStillDecide(t *testing.T) {
	someFixtures(t, func(f fixture) bool { return f.set == extra }, func(t *testing.T, f fixture) {
		l := newLedger(t, f.engine, read(t, f.path(ledgerFiles[f.engine])))
		// The second store knows no key, so only the rows protect them there.
		for i, s := range []*site{f.load(t), newSite(t, sqlite)} {
			runner := s.Start(at(written.Add(time.Duration(i+1)*time.Hour)), storetest.WithConfig(func(c *store.Config) { c.Reconcilers = []store.Reconciler{l.Reconciler()} }))
			front := newFront(t, runner, l.book)
			testenv.Await(t, func() bool {
				status, err := runner.Store().Status(t.Context())
				return err == nil && status.DeadLetters == 0
			}, "the reconciler to settle the dead letters")
			for _, x := range f.exchanges(t) {
				if x.Request.Target == bookings {
					require.Equal(t, answer{Status: http.StatusCreated, Location: bookings, Body: "booked " + x.Name}, front.send(t, x.Request))
				}
			}
			require.Equal(t, []string{"hot: fenced out"}, l.booked)
		}
	})
}
