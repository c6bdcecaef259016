// Package sqlconn opens SQLite files and PostgreSQL servers the way idem needs
// them: durable commits, bounded waits, private files, and no password in any
// error. It links both drivers.
package sqlconn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // registers the driver

	"github.com/idem/idem/store"
)

const (
	// connectTimeout applies to each address, unless the URL has connect_timeout.
	connectTimeout = 2 * time.Second
	// maxPostgresConns leaves room for several processes under the server's default
	// limit of 100.
	maxPostgresConns = 8
	// maxConnLifetime moves connections off a server that is no longer the right one.
	maxConnLifetime = 10 * time.Minute
	// BusyTimeout is how long a SQLite connection waits for another one's lock.
	BusyTimeout = 5 * time.Second
)

// IsPostgres reports whether target is a postgres:// or postgresql:// URL.
func IsPostgres(target string) bool {
	return strings.HasPrefix(target, "postgres://") || strings.HasPrefix(target, "postgresql://")
}

// Open opens a PostgreSQL URL or the path of a SQLite file. Like the functions
// below, it neither connects nor creates anything.
//
// Its PostgreSQL pool also works through a pooler in transaction mode, whose server
// connections others share: it names no prepared statement, and changes no setting of
// a session that is not its own.
func Open(target string) (*sql.DB, error) {
	if !IsPostgres(target) {
		return SQLite(target)
	}
	config, err := parsePostgres(target)
	if err != nil {
		return nil, err
	}
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		config.DescriptionCacheCapacity = max(config.DescriptionCacheCapacity, config.StatementCacheCapacity)
	}
	return postgresPool(config, func(ctx context.Context, conn *pgx.Conn) error {
		// A pooler makes up the process id that it tells its client.
		_, err := conn.Exec(ctx, fmt.Sprintf("%s WHERE pg_backend_pid() = %d", durableSQL, conn.PgConn().PID()))
		return err
	}), nil
}

// durableSQL changes only the level "off". Every other level is durable, and a stronger
// one is the operator's choice.
const durableSQL = "SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)"

// Postgres returns a pool whose connections start with the given settings, and
// commit durably even if the server's default is not to.
func Postgres(rawURL string, settings map[string]string) (*sql.DB, error) {
	config, err := parsePostgres(rawURL)
	if err != nil {
		return nil, err
	}
	var set string
	for name, value := range settings {
		set += fmt.Sprintf("SET %s = %s;", pgx.Identifier{name}.Sanitize(), pgx.Identifier{value}.Sanitize())
	}
	return postgresPool(config, func(ctx context.Context, conn *pgx.Conn) error {
		// The settings go first and alone, since they may decide how a query's transaction begins.
		_, err := conn.Exec(ctx, set)
		if err == nil {
			_, err = conn.Exec(ctx, durableSQL)
		}
		return err
	}), nil
}

// postgresPool calls setUp on each new connection.
func postgresPool(config *pgx.ConnConfig, setUp func(context.Context, *pgx.Conn) error) *sql.DB {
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
	db.SetMaxOpenConns(maxPostgresConns)
	db.SetMaxIdleConns(maxPostgresConns)
	db.SetConnMaxLifetime(maxConnLifetime)
	return db
}

// parsePostgres never passes on a parser's message, which may quote the password.
func parsePostgres(rawURL string) (*pgx.ConnConfig, error) {
	const advice = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded"
	// A bare "/", "?" or "@" in a password would make its rest a host or a database
	// name, and connection errors show those.
	_, rest, _ := strings.Cut(rawURL, "://")
	beforeAt, afterAt, hasAt := strings.Cut(rest, "@")
	if !IsPostgres(rawURL) || hasAt && (strings.ContainsAny(beforeAt, "/?#") || strings.Contains(afterAt, "@")) {
		return nil, fmt.Errorf("%w: malformed PostgreSQL URL: %s", store.ErrInvalid, advice)
	}
	config, err := pgx.ParseConfig(rawURL)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%w: a file that the PostgreSQL URL names: %w", store.ErrInvalid, file)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the PostgreSQL URL is malformed or has a bad parameter, such as sslmode: %s", store.ErrInvalid, advice)
	}
	return config, nil
}

// SQLite returns a pool on a file, which must exist by the first query. Commits
// are synced in full, and a transaction takes the write lock when it begins.
// Each connection also runs the given pragmas, such as "cache_size(-8192)".
func SQLite(path string, pragmas ...string) (*sql.DB, error) {
	abs, err := sqlitePath(path)
	if err != nil {
		return nil, err
	}
	query := url.Values{
		"mode":    {"rw"},
		"_txlock": {"immediate"},
		"_pragma": append([]string{
			fmt.Sprintf("busy_timeout(%d)", BusyTimeout.Milliseconds()), "synchronous(FULL)", "fullfsync(1)", "foreign_keys(1)",
		}, pragmas...),
	}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: filepath.ToSlash(abs), RawQuery: query.Encode()}).String())
}

func sqlitePath(path string) (string, error) {
	if path == "" || strings.Contains(path, "://") || strings.Contains(path, "password=") {
		return "", fmt.Errorf("%w: a database is a postgres:// URL or the path of a SQLite file", store.ErrInvalid)
	}
	return filepath.Abs(path)
}

// creating keeps a new file from being used before its creator has closed it:
// closing any descriptor drops all of a process's POSIX locks on that file.
var creating sync.Mutex

// CreateSQLite makes a database in WAL mode that only its owner can read. One
// that exists keeps its contents and its permissions.
func CreateSQLite(ctx context.Context, path string) error {
	db, err := SQLite(path)
	if err != nil {
		return err
	}
	defer db.Close()
	creating.Lock()
	defer creating.Unlock()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	var mode string
	if err := db.QueryRowContext(ctx, "PRAGMA journal_mode = WAL").Scan(&mode); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if mode != "wal" {
		return fmt.Errorf("%s: its file system does not support SQLite's WAL mode", path)
	}
	return nil
}
