// Package pgpool opens PostgreSQL the way idem needs it: durable commits, bounded
// waits, and no password in any error. Opening a pool does not connect.
package pgpool

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/idem/idem/store/record"
)

const (
	// These two apply to each address, unless the URL has connect_timeout. Reaching a host
	// takes one round trip, and TLS and a password take up to seven more.
	dialTimeout    = 2 * time.Second
	connectTimeout = 4 * time.Second
	// MaxConns leaves room for several processes under the server's default
	// limit of 100.
	MaxConns = 8
	// maxConnLifetime moves connections off a server that is no longer the right one.
	maxConnLifetime = 10 * time.Minute
)

// IsURL reports whether target is a postgres:// or postgresql:// URL.
func IsURL(target string) bool {
	return strings.HasPrefix(target, "postgres://") || strings.HasPrefix(target, "postgresql://")
}

// Shared returns a pool that also works through a pooler in transaction mode, whose
// server connections others share: it names no prepared statement, and changes no
// setting of a session that is not its own.
func Shared(target string) (*sql.DB, error) {
	config, err := parse(target)
	if err != nil {
		return nil, err
	}
	nameNoStatements(config)
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := setIfOwn(ctx, conn, "set_config('synchronous_commit', "+durableLevel+", false)")
		if err != nil {
			conn.Close(ctx)
		}
		return err
	}))
	db.SetMaxOpenConns(MaxConns)
	db.SetMaxIdleConns(MaxConns)
	db.SetConnMaxLifetime(maxConnLifetime)
	return db, nil
}

// durableLevel changes only the level "off". Every other level is durable, and a stronger
// one is the operator's choice.
const durableLevel = "replace(current_setting('synchronous_commit'), 'off', 'on')"

func nameNoStatements(config *pgx.ConnConfig) {
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		config.DescriptionCacheCapacity = max(config.DescriptionCacheCapacity, config.StatementCacheCapacity)
	}
}

// setIfOwn evaluates calls of set_config if the session is the connection's own, and reports
// whether it is. A pooler makes up the process id that it tells its client.
func setIfOwn(ctx context.Context, conn *pgx.Conn, calls string) (own bool, err error) {
	// The level is spelled out because a standby refuses a default of "serializable".
	query := fmt.Sprintf("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT %s WHERE pg_backend_pid() = %d; COMMIT", calls, conn.PgConn().PID())
	results, err := conn.PgConn().Exec(ctx, query).ReadAll()
	return slices.ContainsFunc(results, func(r *pgconn.Result) bool { return len(r.Rows) > 0 }), err
}

// Literal quotes text for a statement that can take no parameters.
func Literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

// parse never passes on a parser's message, which may quote the password.
func parse(rawURL string) (*pgx.ConnConfig, error) {
	const advice = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded"
	// A bare "/", "?" or "@" in a password would make its rest a host or a database
	// name, and connection errors show those.
	_, rest, _ := strings.Cut(rawURL, "://")
	beforeAt, afterAt, hasAt := strings.Cut(rest, "@")
	if !IsURL(rawURL) || hasAt && (strings.ContainsAny(beforeAt, "/?#") || strings.Contains(afterAt, "@")) {
		return nil, fmt.Errorf("%w: malformed PostgreSQL URL: %s", record.ErrInvalid, advice)
	}
	config, err := pgx.ParseConfig(rawURL)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%w: a file that the PostgreSQL URL names: %w", record.ErrInvalid, file)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the PostgreSQL URL is malformed or has a bad parameter, such as sslmode: %s", record.ErrInvalid, advice)
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout, config.DialFunc = connectTimeout, (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	return config, nil
}
