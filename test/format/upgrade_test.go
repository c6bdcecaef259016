package format

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

func ofFormat1(t *testing.T, test func(*testing.T, fixture)) {
	someFixtures(t, func(f fixture) bool { return f.version == 1 && f.set == basic }, test)
}

func (s *site) format(t *testing.T) int {
	status, err := s.Open().Status(t.Context())
	require.NoError(t, err)
	return status.Format
}

// column runs a query of one column, in which $ stands for the archive's schema.
func (s *site) column(t *testing.T, query string) (values []string) {
	db, err := sqlconn.Open(s.database)
	require.NoError(t, err)
	defer db.Close()
	schema := ""
	if sqlconn.IsPostgres(s.database) {
		schema = "idem_default."
	}
	rows, err := db.QueryContext(t.Context(), strings.ReplaceAll(query, "$", schema))
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}

func (s *site) schema(t *testing.T) string {
	return s.column(t, "SELECT max(version_id) FROM $schema_versions")[0]
}

func (s *site) dumpArchive(t *testing.T) []byte {
	if sqlconn.IsPostgres(s.database) {
		return dumpPostgres(t, s.database)
	}
	s.exec(t, "PRAGMA wal_checkpoint")
	return read(t, s.database)
}

// pay runs a new key, and waits until the archive has it with a checksum.
func (s *site) pay(t *testing.T, runner *store.Runner) {
	var result store.Result
	testenv.Await(t, func() bool {
		var err error
		result, err = runner.Do(t.Context(), store.Request{Key: "new"}, func(context.Context) store.Verdict {
			return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: http.StatusOK}}
		})
		return err == nil
	}, "a new key to run")
	testenv.Await(t, func() bool {
		_, rows, _ := s.archive.Lookup(t.Context(), []store.ID{result.ID})
		return len(rows) == 1 && rows[0].Sum != 0
	}, "the archive to have the new key")
}

var asTool = storetest.WithConfig(func(c *store.Config) { c.Create = false })

func TestAToolReadsFormat1AndChangesNothing(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		s := f.load(t)
		etcd, archive := s.dumpEtcd(t), s.dumpArchive(t)
		tool, letters := s.Open(asTool), 0
		for _, x := range f.exchanges(t) {
			assert.Equal(t, x.Record, describe(t, tool, x.Record.ID), x.Name)
			if x.Record.State == store.InDoubt {
				letters++
				_, err := tool.Resolve(t.Context(), x.Record.ID, store.Resolution{
					Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "not in the file"}, By: "operator", Force: true,
				})
				require.ErrorIs(t, err, store.ErrOldFormat)
			}
		}
		require.NotZero(t, letters)
		for _, err := range tool.List(t.Context(), store.Filter{}) {
			require.NoError(t, err)
		}
		var backup bytes.Buffer
		_, err := tool.Backup(t.Context(), &backup)
		require.NoError(t, err)
		gap, err := store.Reopen(t.Context(), s.Client(), s.archive, config(t, store.Config{}), store.ReopenOptions{})
		require.NoError(t, err)
		require.Zero(t, gap)

		assert.Equal(t, 1, s.format(t))
		assert.Equal(t, "1", s.schema(t))
		assert.Equal(t, etcd, s.dumpEtcd(t))
		assert.True(t, bytes.Equal(archive, s.dumpArchive(t)), "the archive changed")

		restored := newSite(t, sqlite)
		_, err = store.Restore(t.Context(), restored.Client(), restored.archive, config(t, store.Config{}), &backup)
		require.NoError(t, err)
		checkSite(t, restored, f.exchanges(t))
	})
}

// startAndDie starts a runner whose process dies at its first write to meta, just before
// that or just after it.
func (s *site) startAndDie(t *testing.T, afterIt bool) {
	ctx, die := context.WithCancel(t.Context())
	defer die()
	var dead atomic.Bool
	client, err := embedded.Dial(s.Dir(), grpc.WithChainUnaryInterceptor(
		func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
			txn, _ := req.(*pb.TxnRequest)
			for _, op := range txn.GetSuccess() {
				if bytes.HasSuffix(op.GetRequestPut().GetKey(), []byte("/meta")) && !dead.Swap(true) {
					if afterIt {
						assert.NoError(t, call(ctx, method, req, reply, conn, options...))
					}
					die()
				}
			}
			if dead.Load() {
				return context.Canceled
			}
			return call(ctx, method, req, reply, conn, options...)
		}))
	require.NoError(t, err)
	defer client.Close()
	opened, err := store.Open(ctx, client, s.archive, config(t, store.Config{}))
	require.NoError(t, err)
	_, err = opened.Start(ctx, store.RunnerConfig{})
	require.Error(t, err)
}

// dieInsideTheMigration ends it at its last statement, once the columns are added. PostgreSQL
// kills its session. SQLite has none, so there the statement fails.
func (s *site) dieInsideTheMigration(t *testing.T) {
	trap, release := "CREATE TABLE settings (trap)", "DROP TABLE settings"
	if sqlconn.IsPostgres(s.database) {
		trap = `CREATE FUNCTION public.die() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); END';
			CREATE EVENT TRIGGER die ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION public.die()`
		release = "DROP EVENT TRIGGER die"
	}
	s.exec(t, trap)
	_, err := s.Open().Start(t.Context(), store.RunnerConfig{})
	require.ErrorContains(t, err, "migrate")
	s.exec(t, release)
}

func TestAKilledUpgradeResumesAndRewritesNoReceipt(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		for name, c := range map[string]struct {
			die    func(*site, *testing.T)
			schema string
			format int
		}{
			"inside the migration": {(*site).dieInsideTheMigration, "1", 1},
			"after the migration":  {func(s *site, t *testing.T) { s.startAndDie(t, false) }, "2", 1},
			"after meta":           {func(s *site, t *testing.T) { s.startAndDie(t, true) }, "2", 2},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := f.load(t)
				// A PostgreSQL row names the transaction that wrote it, and its table's file.
				receipts := map[string]string{
					sqlite:   "SELECT hex(id) FROM receipts",
					postgres: "SELECT concat_ws(' ', id, xmin, ctid, pg_relation_filenode(tableoid)) FROM $receipts",
				}[f.engine]
				before := s.column(t, receipts)
				require.NotEmpty(t, before)

				c.die(s, t)
				require.Equal(t, c.format, s.format(t))
				require.Equal(t, c.schema == "1", s.schema(t) == "1")

				checkSite(t, s, f.exchanges(t))
				require.Equal(t, store.FormatVersion, s.format(t))
				s.pay(t, s.Start())
				require.ElementsMatch(t, before, s.column(t, receipts+" WHERE checksum IS NULL"))
			})
		}
	})
}

func TestAnArchiveFromBeforeTheUpgradeIsMigratedAgain(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		s := f.load(t)
		runner := s.Start()
		s.pay(t, runner)
		if f.engine == postgres { // The database goes back under the running process.
			pgtest.Exec(t, s.database, fmt.Sprintf("DROP SCHEMA idem_default CASCADE;\n%s", read(t, f.path(postgresFile))))
		} else {
			require.NoError(t, runner.Shutdown(t.Context()))
			old := newSite(t, sqlite)
			f.loadArchive(t, old)
			s.archive = old.archive
			runner = s.Start(storetest.WithArchive(old.archive))
		}
		s.pay(t, runner)
		checkRetries(t, runner, f.exchanges(t), func(exchange) bool { return true })
	})
}

// checkRetries sends the finished requests again that a store has to know.
func checkRetries(t *testing.T, runner *store.Runner, exchanges []exchange, known func(exchange) bool) {
	front, sent := idleFront(t, runner), 0
	for _, x := range exchanges {
		if x.Record.State.Ran() && known(x) {
			sent++
			assert.Equal(t, x.Retry, front.send(t, x.Request), x.Name)
		}
	}
	require.NotZero(t, sent)
}

func TestReopenFromFormat1(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		for lost, loadTheOther := range map[string]func(*testing.T, *site){"etcd": f.loadArchive, "archive": f.loadEtcd} {
			t.Run(lost, func(t *testing.T) {
				t.Parallel()
				s := newSite(t, f.engine)
				loadTheOther(t, s)
				gap, err := store.Reopen(t.Context(), s.Client(), s.archive, config(t, store.Config{}), store.ReopenOptions{})
				require.NoError(t, err)
				require.Equal(t, lost, gap.Lost)
				runner := s.Start()
				checkRetries(t, runner, f.exchanges(t), func(x exchange) bool { return lost == "etcd" || !x.Record.Archived })
				s.pay(t, runner)
			})
		}
	})
}

func TestRestoreOntoASurvivingArchiveOfFormat1(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		s := newSite(t, f.engine)
		f.loadArchive(t, s)
		_, err := store.Restore(t.Context(), s.Client(), s.archive, config(t, store.Config{}), bytes.NewReader(read(t, f.path(backupFile))))
		require.NoError(t, err)
		checkSite(t, s, f.exchanges(t))
		s.pay(t, s.Start())
	})
}

// Format 1 does not name its keys. If a wrong one were recorded, the right one would be refused.
func TestTheWrongKeyDoesNotUpgradeAStore(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		s := f.load(t)
		wrong, err := store.ParseKeyring(strings.ToLower(encryptionKey))
		require.NoError(t, err)
		for _, keys := range []*store.Keyring{nil, wrong} {
			_, err = s.Open(storetest.WithConfig(func(c *store.Config) { c.Keys = keys })).Start(t.Context(), store.RunnerConfig{})
			require.ErrorIs(t, err, store.ErrSettings)
			require.Equal(t, 1, s.format(t))
		}
	})
}

func TestAWrongClockAtTheUpgradeLosesNothing(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		s := f.load(t)
		runner := s.Start(at(written.AddDate(10, 0, 0)))
		s.pay(t, runner) // by when the job that expires responses has begun
		checkRetries(t, runner, f.exchanges(t), func(exchange) bool { return true })
	})
}
