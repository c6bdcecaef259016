package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/test/proc"
)

// database is a ledger whose commits wait for a lock that the test can hold. A commit
// that PostgreSQL has begun goes through even if its client is killed meanwhile.
type database struct {
	t   *testing.T
	url string
	dir string
}

func newDatabase(t *testing.T) database {
	db := database{t, pgtest.Database(t), t.TempDir()}
	pgtest.Exec(t, db.url, schema+`;
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON charges DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`)
	return db
}

func (db database) hold() (reached, release func()) {
	ctx := db.t.Context()
	conn, err := pgx.Connect(ctx, db.url)
	require.NoError(db.t, err)
	_, err = conn.Exec(ctx, `SELECT pg_advisory_lock(1)`)
	require.NoError(db.t, err)
	reached = func() {
		pgtest.Await(db.t, db.url, `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`)
	}
	return reached, func() { require.NoError(db.t, conn.Close(ctx)) }
}

func (db database) count() int {
	return pgtest.Value[int](db.t, db.url, `SELECT count(*) FROM charges`)
}

func (db database) example(name string, args ...string) proc.Command {
	return example(db.t, append([]string{name, "-database", db.url, "-data-dir", db.dir, "-lease-ttl", "2s"}, args...)...)
}

func TestRouters(t *testing.T) {
	t.Parallel()
	for _, router := range []string{"chi", "gin"} {
		t.Run(router, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(t)
			survives(t, deployment{db, func() (string, func()) {
				url, crash := listen(t, db.example(router, "-listen", "127.0.0.1:0"))
				return url + "/v1/charges", crash
			}})
		})
	}
}

func TestQueueConsumer(t *testing.T) {
	t.Parallel()
	db := newDatabase(t)
	topic := filepath.Join(t.TempDir(), "orders.jsonl")
	write := func(path, text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }
	drain := func() string {
		result := db.example("queue", "-topic", topic).Run(t)
		require.Zero(t, result.Code, result.Stderr)
		return result.Stdout
	}

	// A double click, and messages that can never succeed.
	const orders = `{"order":"a","amount":500}
{"amount":500,"order":"a"}
{"order":"a","amount":900}
not JSON
`
	write(topic, orders)
	assert.Equal(t, `offset 0: ack: charge 1
offset 1: ack: charge 1
offset 2: park: the key was first used with a different request
offset 3: park: not an order
`, drain())

	// The broker lost the committed offset, and then the consumer dies in mid-charge.
	write(topic+".offset", "0")
	write(topic, orders+`{"order":"b","amount":700}`)
	reached, release := db.hold()
	doomed := db.example("queue", "-topic", topic).Start(t)
	reached()
	doomed.Kill()
	release()
	offset, err := os.ReadFile(topic + ".offset")
	require.NoError(t, err)
	assert.Equal(t, "4", string(offset), "the unfinished message is not committed")

	assert.Contains(t, drain(), "offset 4: ack: charge 2")
	assert.Equal(t, 2, db.count())
}
