// Package archive is the store's cold tier, on SQLite for a lone server and on
// PostgreSQL for a cluster. It links both drivers: to link only one, import
// archive/postgres or archive/sqlite instead.
package archive

import (
	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/archive/postgres"
	"github.com/idem/idem/store/archive/sqlite"
)

// DB is a store.Archive. Opening one neither connects nor creates anything: store.Open
// creates it if Config.Create is set. Close releases its connections. Drop destroys
// it, receipts included, and is for a throwaway namespace.
type DB = tables.DB

// OpenPostgres is [postgres.Open].
func OpenPostgres(url, namespace string) (*DB, error) { return postgres.Open(url, namespace) }

// OpenSQLite is [sqlite.Open].
func OpenSQLite(path string) (*DB, error) { return sqlite.Open(path) }
