package crash

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"modernc.org/sqlite"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/sqltx"
)

const (
	childVar   = "IDEM_CRASH_CHILD"
	childLease = 2 * time.Second
	tenant     = "acme"
)

type step string

const (
	beforeClaim  step = "before the claim"
	afterClaim   step = "after the claim"
	beforeRow    step = "inside the transaction"
	beforeCommit step = "before the commit"
	afterCommit  step = "after the commit"
	afterFinish  step = "after the finish"
)

// child is one instance of the service. It prints its URL. The first time it comes
// to HoldAt, it prints that too, and waits for a byte on its input.
type child struct {
	DataDir, Ledger string
	HoldAt          step

	once   sync.Once
	resume chan struct{}
}

func TestMain(m *testing.M) {
	if plan := os.Getenv(childVar); plan != "" {
		c := &child{resume: make(chan struct{})}
		check(json.Unmarshal([]byte(plan), c))
		c.serve()
		return
	}
	os.Exit(m.Run())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (c *child) at(s step) {
	if s == c.HoldAt {
		c.once.Do(func() {
			fmt.Println(s)
			<-c.resume
		})
	}
}

// serve returns when the parent closes the input, as its death also does.
func (c *child) serve() {
	ctx := context.Background()
	ledger := must(demo.NewLedger(ctx, sql.OpenDB(c), sqltx.DialectOf(c.Ledger), nil))
	cold := must(archive.OpenSQLite(embedded.ArchivePath(c.DataDir, store.DefaultNamespace)))
	s := must(store.Open(ctx, must(embedded.Dial(c.DataDir)), cold, store.Config{Reconcilers: []store.Reconciler{ledger.Reconciler()}}))
	runner := must(s.Start(ctx, store.RunnerConfig{LeaseTTL: childLease}))
	handler := must(protected(runner, func() { c.at(beforeClaim) }, func(w http.ResponseWriter, r *http.Request) {
		c.at(afterClaim)
		ledger.ServeHTTP(w, r)
	}))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Println("http://" + listener.Addr().String())
	go func() {
		check(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handler.ServeHTTP(heldWriter{w, c}, r)
		})))
	}()
	if _, err := os.Stdin.Read(make([]byte, 1)); err == nil {
		close(c.resume)
		must(io.Copy(io.Discard, os.Stdin))
	}
}

func protected(runner *store.Runner, onRequest func(), handler http.HandlerFunc) (http.Handler, error) {
	protect, err := server.Middleware(runner, func(*http.Request) (string, error) {
		onRequest()
		return tenant, nil
	}, server.Config{Routes: []server.Route{demo.ChargeRoute()}, MaxExecution: 2 * patience})
	if err != nil {
		return nil, err
	}
	return protect(handler), nil
}

type heldWriter struct {
	http.ResponseWriter
	child *child
}

func (w heldWriter) WriteHeader(status int) {
	if status == http.StatusCreated {
		w.child.at(afterFinish)
	}
	w.ResponseWriter.WriteHeader(status)
}

// Driver and Connect make the child a driver.Connector for its ledger.
func (c *child) Driver() driver.Driver {
	if sqltx.DialectOf(c.Ledger) == sqltx.Postgres {
		return stdlib.GetDefaultDriver()
	}
	return &sqlite.Driver{}
}

func (c *child) Connect(context.Context) (driver.Conn, error) {
	name := c.Ledger
	if sqltx.DialectOf(name) == sqltx.SQLite {
		name += "?_txlock=immediate&_pragma=busy_timeout(5000)"
	}
	conn, err := c.Driver().Open(name)
	if err != nil {
		return nil, err
	}
	return heldConn{conn.(fullConn), c}, nil
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

// heldConn holds only the work, which it knows by its context, and not the reconciler.
type heldConn struct {
	fullConn
	child *child
}

func (c heldConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if _, work := store.AttemptFrom(ctx); work && strings.HasPrefix(query, "INSERT INTO idem_effects") {
		c.child.at(beforeRow)
	}
	return c.fullConn.ExecContext(ctx, query, args)
}

func (c heldConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.fullConn.BeginTx(ctx, options)
	if _, work := store.AttemptFrom(ctx); work && err == nil {
		return heldTx{tx, c.child}, nil
	}
	return tx, err
}

type heldTx struct {
	driver.Tx
	child *child
}

func (t heldTx) Commit() error {
	t.child.at(beforeCommit)
	defer t.child.at(afterCommit)
	return t.Tx.Commit()
}
