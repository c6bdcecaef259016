//go:build unix

package engines

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestNothingIsEvictedThatTheSynchronousStandbyLacks(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t)
	standby := primary.Replica(t)
	primary.Set(t, "synchronous_standby_names", "*")
	s := onPostgres(t, primary.URL)
	runner := s.start(t)
	pay(t, runner, "before")
	s.awaitEviction(t)

	standby.Stop(t)
	pay(t, runner, "meanwhile")
	// The copier's timeout, an operator and a lost connection all end the wait in one of these
	// ways. Each time the mover must come back to wait, with the record still in etcd.
	endWait := func(how string) {
		testenv.Await(t, func() bool {
			require.EqualValues(t, 1, s.finishedInEtcd(t), "it was evicted")
			return pgtest.Value[bool](t, primary.URL, "SELECT count("+how+"(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		}, "a commit that waits")
	}
	for pgtest.Value[int](t, primary.URL, "SELECT count(*) FROM idem_default.receipts") < 2 {
		endWait("pg_cancel_backend")
	}
	endWait("pg_terminate_backend")
	endWait("pg_cancel_backend")
	endWait("pg_cancel_backend")

	standby.Start(t)
	s.awaitEviction(t)
	primary.Kill(t)
	standby.Promote(t)
	assert.Equal(t, 2, pgtest.Value[int](t, standby.URL, "SELECT count(*) FROM idem_default.receipts"))
}

func TestALogicalReplicaIsBelievedOnlyWhenWhole(t *testing.T) {
	t.Parallel()
	primary, subscriber := pgtest.Start(t, pgtest.Setting("wal_level", "logical")), pgtest.Start(t)
	s := onPostgres(t, primary.URL)
	paid := pay(t, s.start(t), "evicted")
	s.awaitEviction(t)

	replica := openPostgres(t, subscriber.URL)
	require.NoError(t, replica.Init(t.Context()))
	pgtest.Exec(t, subscriber.URL, "DELETE FROM idem_default.progress")
	pgtest.Exec(t, primary.URL, "CREATE PUBLICATION idem FOR TABLE idem_default.progress, idem_default.responses")
	pgtest.Exec(t, subscriber.URL, "CREATE SUBSCRIPTION idem CONNECTION '"+primary.URL+"' PUBLICATION idem")
	awaitReady := func(tables int) {
		pgtest.Await(t, subscriber.URL, fmt.Sprintf("SELECT count(*) = %d FROM pg_subscription_rel WHERE srsubstate = 'r'", tables))
	}
	notBelieved := func() {
		_, _, err := replica.Lookup(t.Context(), nil)
		require.ErrorContains(t, err, "logical replica is still copying")
		region := &site{client: s.client, archive: s.archive, replica: replica}
		assert.True(t, pay(t, region.start(t), "evicted").Replayed)
	}
	awaitReady(2)
	notBelieved() // The publication leaves the receipts out.

	// With no worker to copy it, the table stays as a large one does for hours.
	subscriber.Set(t, "max_sync_workers_per_subscription", "0")
	pgtest.Exec(t, primary.URL, "ALTER PUBLICATION idem ADD TABLE idem_default.receipts")
	pgtest.Exec(t, subscriber.URL, "ALTER SUBSCRIPTION idem REFRESH PUBLICATION")
	notBelieved()

	subscriber.Set(t, "max_sync_workers_per_subscription", "2")
	awaitReady(3)
	_, rows, err := replica.Lookup(t.Context(), []store.ID{paid.ID})
	require.NoError(t, err)
	assert.Len(t, rows, 1)
}

func TestPgBouncersConnectionsAreLeftAsTheyWere(t *testing.T) {
	t.Parallel()
	direct := pgtest.Start(t, pgtest.Setting("synchronous_commit", "off")).URL
	pooled := pgtest.Pooler(t, direct)
	s := onPostgres(t, pooled)
	pay(t, s.start(t), "key")
	s.awaitEviction(t)
	assert.True(t, pay(t, s.start(t), "key").Replayed)

	// Three open transactions hold all of the pooler's connections.
	for range 3 {
		conn, err := pgx.Connect(t.Context(), pooled+"&default_query_exec_mode=simple_protocol")
		require.NoError(t, err)
		defer conn.Close(context.Background())
		_, err = conn.Exec(t.Context(), "BEGIN")
		require.NoError(t, err)
		var left []string
		require.NoError(t, conn.QueryRow(t.Context(), `SELECT array(
			SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
			UNION ALL SELECT statement FROM pg_prepared_statements
			UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory')`).Scan(&left))
		assert.Empty(t, left)
	}
}

func TestAReadOnlyPrimaryIsRefusedByName(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t)
	s := onPostgres(t, primary.URL)
	s.start(t)
	standby := primary.Replica(t)
	refusal := func(url, words string) {
		// A check that a busy machine makes time out lets the start pass.
		testenv.Await(t, func() bool {
			_, err := (&site{client: s.client, archive: openPostgres(t, url)}).tryStart(t)
			return err != nil && strings.Contains(err.Error(), words)
		}, words)
	}
	refusal(standby.URL, "read-only: it is a standby")
	refusal(primary.URL+"&default_transaction_read_only=on", "read-only: turn default_transaction_read_only off")

	both := withHosts(t, primary.URL, hostOf(t, standby.URL), hostOf(t, primary.URL))
	refusal(both, "target_session_attrs=read-write")
	pay(t, (&site{client: s.client, archive: openPostgres(t, both+"&target_session_attrs=read-write")}).start(t), "key")
}

func hostOf(t *testing.T, rawURL string) string {
	parsed, err := url.Parse(rawURL)
	require.NoError(t, err)
	return parsed.Host
}

func withHosts(t *testing.T, rawURL string, hosts ...string) string {
	return strings.Replace(rawURL, hostOf(t, rawURL), strings.Join(hosts, ","), 1)
}
