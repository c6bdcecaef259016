// Package pgpool opens PostgreSQL the way idem needs it: durable commits, bounded
// waits, and no password in any error. Opening a pool does not connect.
package pgpool

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/idem/idem/store/record"
)

const (
	// connectTimeout applies to each address, unless the URL has connect_timeout.
	connectTimeout = 2 * time.Second
	// maxConns leaves room for several processes under the server's default
	// limit of 100.
	maxConns = 8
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
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		config.DescriptionCacheCapacity = max(config.DescriptionCacheCapacity, config.StatementCacheCapacity)
	}
	return newPool(config, func(ctx context.Context, conn *pgx.Conn) error {
		// A pooler makes up the process id that it tells its client.
		_, err := conn.Exec(ctx, fmt.Sprintf("%s WHERE pg_backend_pid() = %d", durableSQL, conn.PgConn().PID()))
		return err
	}), nil
}

// durableSQL changes only the level "off". Every other level is durable, and a stronger
// one is the operator's choice.
const durableSQL = "SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)"

// Open returns a pool whose connections start with the given settings, and
// commit durably even if the server's default is not to.
func Open(rawURL string, settings map[string]string) (*sql.DB, error) {
	config, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	var set string
	for name, value := range settings {
		set += fmt.Sprintf("SET %s = %s;", pgx.Identifier{name}.Sanitize(), pgx.Identifier{value}.Sanitize())
	}
	return newPool(config, func(ctx context.Context, conn *pgx.Conn) error {
		// The settings go first and alone, since they may decide how a query's transaction begins.
		_, err := conn.Exec(ctx, set)
		if err == nil {
			_, err = conn.Exec(ctx, durableSQL)
		}
		return err
	}), nil
}

// newPool calls setUp on each new connection.
func newPool(config *pgx.ConnConfig, setUp func(context.Context, *pgx.Conn) error) *sql.DB {
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		err := setUp(ctx, conn)
		if err != nil {
			conn.Close(ctx)
		}
		return err
	}))
	db.SetMaxOpenConns(maxConns)
	db.SetMaxIdleConns(maxConns)
	db.SetConnMaxLifetime(maxConnLifetime)
	return db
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
	return config, nil
}
