package pgpool

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	// oldestMajor is the first version with gen_random_uuid.
	oldestMajor = 13
	// cancelGrace is how long a query may still take once its context has ended. Breaking it
	// off costs the connection, and under load each new one would be lost in the same way.
	cancelGrace = 500 * time.Millisecond
)

// ErrUnconfirmed means that a commit is on the primary, and perhaps nowhere else.
var ErrUnconfirmed = errors.New("a commit's wait for the synchronous standby was cancelled")

// Pool is the archive's kind of pool. Connecting has its own time, apart from any query's, and
// from the first query on a spare connection is kept ready. Behind a pooler it names no prepared
// statement, and changes no setting of a session.
type Pool struct {
	*sql.DB
	config *pgx.ConnConfig
	// setSession is calls of set_config, with commas between.
	setSession string
	// pooled is set once a connection has turned out to go through a pooler.
	pooled atomic.Bool
	// unconfirmed counts the server's warnings of ErrUnconfirmed.
	unconfirmed atomic.Int64
}

// Open returns a pool of up to size connections. Those that have a session of their own start
// with the given settings, so nothing may depend on these but speed.
func Open(rawURL string, size int, settings map[string]string) (*Pool, error) {
	return open(rawURL, size, settings, maxConnLifetime)
}

func open(rawURL string, size int, settings map[string]string, lifetime time.Duration) (*Pool, error) {
	config, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	var calls []string
	for name, value := range settings {
		calls = append(calls, fmt.Sprintf("set_config(%s, %s, false)", Literal(name), Literal(value)))
	}
	p := &Pool{config: config, setSession: strings.Join(calls, ", ")}
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn(), DeadlineDelay: cancelGrace}
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		// The warning has no code of its own, and its text is translated.
		if notice.Routine == "SyncRepWaitForLSN" {
			p.unconfirmed.Add(1)
		}
	}
	p.DB = sql.OpenDB(newLender(p.connect, size, lifetime))
	p.SetMaxIdleConns(0) // The lender keeps them.
	return p, nil
}

func (p *Pool) connect(ctx context.Context) (*stdlib.Conn, error) {
	config, pooled := p.config.Copy(), p.pooled.Load()
	if pooled {
		nameNoStatements(config)
	}
	opened, err := stdlib.GetConnector(*config).Connect(ctx)
	if err != nil {
		return nil, err
	}
	conn := opened.(*stdlib.Conn)
	own, err := p.setUp(ctx, conn.Conn())
	if err == nil && (own || pooled) {
		return conn, nil
	}
	_ = conn.Close() // It is of no use either way.
	if err != nil {
		return nil, err
	}
	// How a connection sends its queries is fixed when it is made.
	p.pooled.Store(true)
	return p.connect(ctx)
}

func (p *Pool) setUp(ctx context.Context, conn *pgx.Conn) (own bool, err error) {
	var major int
	if _, err := fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &major); err == nil && major < oldestMajor {
		return false, fmt.Errorf("the server is PostgreSQL %d, and idem needs %d or later", major, oldestMajor)
	}
	ctx, cancel := context.WithTimeout(ctx, p.config.ConnectTimeout)
	defer cancel()
	return setIfOwn(ctx, conn, p.setSession)
}

// writeSettings last for one transaction, so they hold behind a pooler too. The timeout keeps a
// paused or cut-off process from holding locks, and the last one lets the server's warnings through.
const writeSettings = `SELECT set_config('synchronous_commit', ` + durableLevel + `, true),
	set_config('idle_in_transaction_session_timeout', '10s', true), set_config('client_min_messages', 'warning', true)`

// Write runs change in a transaction with a snapshot for each statement. It returns nil only if
// the commit is durable, on the synchronous standbys too, even if the server's default is not to wait.
func (p *Pool) Write(ctx context.Context, change func(*sql.Tx) error) error {
	tx, err := p.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // after a commit it does nothing, and otherwise the first error matters
	if _, err := tx.ExecContext(ctx, writeSettings); err != nil {
		return err
	}
	if err := change(tx); err != nil {
		return err
	}
	// PostgreSQL reports success for a commit whose wait was cancelled, with only a warning.
	warnings := p.unconfirmed.Load()
	if err := tx.Commit(); err != nil || p.unconfirmed.Load() == warnings {
		return err
	}
	return ErrUnconfirmed
}
