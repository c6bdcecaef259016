package sqltx

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest/pgtest"
)

// exec is the work's transaction under either driver.
type exec func(ctx context.Context, statement string) error

// bank is a ledger with one table, payments.
type bank struct {
	*Effects[exec]
	t      *testing.T
	target string
	raw    *sql.DB
	// commit, if set, is called in place of each commit of the work's.
	commit func(commit func() error) error
}

// hooked gives both drivers one transaction type, and lets a test stand at a commit.
type hooked[T any] struct {
	database[T]
	bank *bank
	use  func(T) exec
}

type hookedTx[T any] struct {
	transaction[T]
	db     hooked[T]
	worked bool
}

func (h hooked[T]) begin(ctx context.Context, level sql.IsolationLevel) (transaction[exec], error) {
	tx, err := h.database.begin(ctx, level)
	return &hookedTx[T]{transaction: tx, db: h}, err
}

func (h *hookedTx[T]) handle() exec {
	h.worked = true
	return h.db.use(h.transaction.handle())
}

func (h *hookedTx[T]) commit(ctx context.Context) error {
	if !h.worked || h.db.bank.commit == nil {
		return h.transaction.commit(ctx)
	}
	return h.db.bank.commit(func() error { return h.transaction.commit(ctx) })
}

// access is a database and the driver that reaches it.
type access string

const (
	viaSQLite access = "sqlite"
	viaSQL    access = "postgres"
	viaPgx    access = "pgx"
)

func openBank(t *testing.T, via access, target string, config Config) *bank {
	t.Helper()
	raw, err := sqlconn.Open(target)
	require.NoError(t, err)
	t.Cleanup(func() { raw.Close() })
	b := &bank{t: t, target: target, raw: raw}
	config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	if via != viaPgx {
		b.Effects = newEffects[exec](hooked[Tx]{New(raw, DialectOf(target), config).db, b, func(tx Tx) exec {
			return func(ctx context.Context, s string) error { _, err := tx.ExecContext(ctx, s); return err }
		}}, DialectOf(target), config)
		return b
	}
	pool, err := pgxpool.New(t.Context(), target)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	b.Effects = newEffects[exec](hooked[PgxTx]{NewPgx(pool, config).db, b, func(tx PgxTx) exec {
		return func(ctx context.Context, s string) error { _, err := tx.Exec(ctx, s); return err }
	}}, Postgres, config)
	return b
}

func emptyDatabase(t *testing.T, via access) string {
	if via != viaSQLite {
		return pgtest.Database(t)
	}
	path := filepath.Join(t.TempDir(), "ledger.db")
	require.NoError(t, sqlconn.CreateSQLite(t.Context(), path))
	return path
}

func newBank(t *testing.T, via access, config Config) *bank {
	return openBank(t, via, emptyDatabase(t, via), config).create()
}

func (b *bank) create() *bank {
	require.NoError(b.t, b.CreateTable(b.t.Context()))
	b.sql("CREATE TABLE payments (n integer)")
	return b
}

func on(t *testing.T, test func(*testing.T, access), drivers ...access) {
	t.Parallel()
	for _, via := range drivers {
		t.Run(string(via), func(t *testing.T) {
			t.Parallel()
			test(t, via)
		})
	}
}

func onAll(t *testing.T, test func(*testing.T, *bank)) {
	on(t, func(t *testing.T, via access) { test(t, newBank(t, via, Config{})) }, viaSQLite, viaSQL, viaPgx)
}

func (b *bank) sql(statement string, args ...any) {
	b.t.Helper()
	_, err := b.raw.Exec(statement, args...)
	require.NoError(b.t, err)
}

func (b *bank) requirePayments(want int) {
	b.t.Helper()
	var got int
	require.NoError(b.t, b.raw.QueryRow("SELECT count(*) FROM payments").Scan(&got))
	require.Equal(b.t, want, got, "payments in the ledger")
}

func (b *bank) reconcile(attempt store.Attempt) store.Verdict {
	b.t.Helper()
	verdict, err := b.Reconciler().Ask(b.t.Context(), recordOf(attempt))
	require.NoError(b.t, err)
	return verdict
}

func recordOf(a store.Attempt) store.Record {
	return store.Record{ID: a.ID, Fingerprint: a.Fingerprint, Fence: a.Fence}
}

func attempt(fence int64) store.Attempt {
	return store.Attempt{ID: store.NewID("acme", "POST /pay", "key"), Fingerprint: store.Fingerprint{7}, Fence: fence, FencedBy: Name}
}

var paid = store.Response{
	Status: http.StatusCreated,
	Header: map[string][]string{"Content-Type": {"application/octet-stream"}, "Link": {"</a>", "</b>"}},
	Body:   []byte("paid \x00\xff"),
}

func answer(response store.Response) Work[exec] {
	return func(ctx context.Context, tx exec) (store.Response, error) {
		return response, tx(ctx, "INSERT INTO payments VALUES (1)")
	}
}

var pay = answer(paid)

// gate holds a goroutine at one point until the test opens it.
type gate struct{ reached, opened chan struct{} }

func newGate() gate { return gate{make(chan struct{}), make(chan struct{})} }

func (g gate) wait() {
	close(g.reached)
	<-g.opened
}

type outcome struct {
	store.Verdict
	err error
}

func inBackground(call func() (store.Verdict, error)) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		verdict, err := call()
		done <- outcome{verdict, err}
	}()
	return done
}
