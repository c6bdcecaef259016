// Package sqlconn opens a ledger's database for sqltx, by PostgreSQL URL or SQLite
// path: durable commits, bounded waits, private files, and no password in any error.
// It links both drivers. A program that needs one can give sqltx a pool of its own.
package sqlconn

import (
	"context"
	"database/sql"

	"github.com/idem/idem/store/internal/pgpool"
	"github.com/idem/idem/store/internal/sqlitepool"
)

// IsPostgres reports whether target is a postgres:// or postgresql:// URL.
func IsPostgres(target string) bool { return pgpool.IsURL(target) }

// Open opens a PostgreSQL URL or the path of a SQLite file. It neither connects nor
// creates anything. Its PostgreSQL pool also works through a pooler in transaction mode.
func Open(target string) (*sql.DB, error) {
	if IsPostgres(target) {
		return pgpool.Shared(target)
	}
	return sqlitepool.Open(target)
}

// CreateSQLite makes a database in WAL mode that only its owner can read. One
// that exists keeps its contents and its permissions.
func CreateSQLite(ctx context.Context, path string) error { return sqlitepool.Create(ctx, path) }
