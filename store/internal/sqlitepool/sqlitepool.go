// Package sqlitepool opens SQLite files the way idem needs them: durable commits,
// bounded waits, and files that only their owner can read.
package sqlitepool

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

	_ "modernc.org/sqlite" // registers the driver

	"github.com/idem/idem/store/record"
)

// BusyTimeout is how long a connection waits for another one's lock.
const BusyTimeout = 5 * time.Second

// Open returns a pool on a file, which must exist by the first query. Commits
// are synced in full, and a transaction takes the write lock when it begins.
// Each connection also runs the given pragmas, such as "cache_size(-8192)".
func Open(path string, pragmas ...string) (*sql.DB, error) {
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
	return sql.Open("sqlite", fileURI(filepath.ToSlash(abs), query))
}

// fileURI takes an absolute path with forward slashes. One that starts with a drive letter
// needs a slash before it, or SQLite would take the drive for a host.
func fileURI(path string, query url.Values) string {
	if !strings.HasPrefix(path, "/") {
		path = "/" + path
	}
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()
}

func sqlitePath(path string) (string, error) {
	if path == "" || strings.Contains(path, "://") || strings.Contains(path, "password=") {
		return "", fmt.Errorf("%w: a database is a postgres:// URL or the path of a SQLite file", record.ErrInvalid)
	}
	return filepath.Abs(path)
}

// creating keeps a new file from being used before its creator has closed it:
// closing any descriptor drops all of a process's POSIX locks on that file.
var creating sync.Mutex

// Create makes a database in WAL mode that only its owner can read. One
// that exists keeps its contents and its permissions.
func Create(ctx context.Context, path string) error {
	db, err := Open(path)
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
