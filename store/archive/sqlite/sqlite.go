// Package sqlite keeps the archive in a SQLite file. Unlike package archive, it does
// not link a PostgreSQL driver.
package sqlite

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/sqlitepool"
	"github.com/idem/idem/store/record"
)

// The file is not memory-mapped: index pages lie among the responses, so a map
// would soon make the whole file count as the process's memory.
const (
	sqliteReaders = 4
	// writerCacheKiB holds the id index of about 2 million receipts. Readers keep the
	// default cache, since every commit empties theirs.
	writerCacheKiB = 48 << 10
	// maxWALBytes spaces the checkpoints, so that one write of an index page serves
	// several batches.
	maxWALBytes = 64 << 20
	// checkpointWait is how long a checkpoint waits for readers.
	checkpointWait = 250 * time.Millisecond
	lockPoll       = 10 * time.Millisecond
)

//go:embed migrations
var migrations embed.FS

// DB is a store.Archive, and the same type as archive.DB.
type DB = tables.DB

type engine struct {
	tables.Pools
	path   string
	maxWAL int64
	// purged is the last page that a purge has looked at. The next one goes round from there, so
	// that purges which are cut short still cover the file.
	purged atomic.Int64
	// The prepared look-ups, for the first schema and for the current one.
	firstLookup, currentLookup atomic.Pointer[sql.Stmt]
}

// Open returns the archive in the file at path, whose directory must
// exist. Other processes on the same host may use the file at the same time.
func Open(path string) (*DB, error) {
	e, err := newEngine(path)
	if err != nil {
		return nil, err
	}
	return tables.New(e.Pools, e), nil
}

func newEngine(path string) (*engine, error) {
	reader, err := sqlitepool.Open(path, "query_only(1)", "temp_store(MEMORY)")
	if err != nil {
		return nil, fmt.Errorf("archive: %w", err)
	}
	writer, err := sqlitepool.Open(path, "temp_store(MEMORY)", "wal_autocheckpoint(0)", "secure_delete(ON)",
		fmt.Sprintf("cache_size(-%d)", writerCacheKiB), fmt.Sprintf("journal_size_limit(%d)", maxWALBytes))
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return nil, errors.Join(err, reader.Close())
	}
	reader.SetMaxOpenConns(sqliteReaders)
	reader.SetMaxIdleConns(sqliteReaders)
	writer.SetMaxOpenConns(1)
	return &engine{Pools: tables.Pools{Reader: reader, Writer: writer}, path: path, maxWAL: maxWALBytes}, nil
}

func (e *engine) Migrate(ctx context.Context) error {
	lock := flock.New(e.path+".lock", flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return err
	}
	defer lock.Close()
	if err := sqlitepool.Create(ctx, e.path); err != nil {
		return err
	}
	scripts, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, e.Writer, scripts,
		goose.WithTableName("schema_versions"), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

var errNoFile = errors.New("its file does not exist")

func (e *engine) missing() bool {
	_, err := os.Stat(e.path)
	return errors.Is(err, fs.ErrNotExist)
}

func (e *engine) Absent(err error) bool {
	switch sqliteCode(err) {
	case sqlite3.SQLITE_CANTOPEN:
		return e.missing()
	case sqlite3.SQLITE_ERROR:
		return strings.Contains(err.Error(), "no such table")
	}
	return errors.Is(err, errNoFile)
}

func sqliteCode(err error) int {
	if cause, ok := errors.AsType[*sqlite.Error](err); ok {
		return cause.Code()
	}
	return sqlite3.SQLITE_OK
}

func (*engine) HasPrefix() string {
	return "substr(r.id, 1, 12) BETWEEN substr($1, 1, 12) AND substr($2, 1, 12) AND r.id BETWEEN $1 AND $2"
}

// A file has no replicas, so it is always whole and never a standby.
func (*engine) CheckWhole(context.Context) error    { return nil }
func (*engine) CheckWritable(context.Context) error { return nil }

func (e *engine) Write(ctx context.Context, change func(*sql.Tx) error) error {
	if err := e.boundWAL(ctx); err != nil {
		return err
	}
	tx, err := e.Writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // after a commit it does nothing, and otherwise the first error matters
	if err := change(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// boundWAL starts the WAL afresh once it has passed its bound. SQLite's own
// checkpoints never wait for a reader, so under constant look-ups they never
// finish and the WAL grows for ever. If an outside reader outlasts the wait, the
// next write tries again.
func (e *engine) boundWAL(ctx context.Context) error {
	if wal, err := os.Stat(e.path + "-wal"); err != nil || wal.Size() <= e.maxWAL {
		return nil
	}
	_, err := e.checkpoint(ctx, "RESTART")
	return err
}

// checkpoint reports whether a reader was in its way.
func (e *engine) checkpoint(ctx context.Context, mode string) (busy bool, _ error) {
	conn, err := e.Writer.Conn(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	ctx = context.WithoutCancel(ctx) // The usual timeout must be put back.
	if _, err = conn.ExecContext(ctx, fmt.Sprintf("PRAGMA busy_timeout = %d", checkpointWait.Milliseconds())); err == nil {
		err = conn.QueryRowContext(ctx, "PRAGMA wal_checkpoint("+mode+")").Scan(&busy, new(int), new(int))
	}
	_, restored := conn.ExecContext(ctx, fmt.Sprintf("PRAGMA busy_timeout = %d", sqlitepool.BusyTimeout.Milliseconds()))
	return busy, errors.Join(err, restored)
}

func (e *engine) Insert(ctx context.Context, tx *sql.Tx, seq int64, rows []cold.Row) error {
	// OR FAIL spares SQLite a copy of each page that a statement touches.
	receipt, err := tx.PrepareContext(ctx, `INSERT OR FAIL INTO receipts
		(seq, id, fingerprint, state, status, fence, started_at, finished_at, endpoint_sum, checksum) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`)
	if err != nil {
		return err
	}
	response, err := tx.PrepareContext(ctx, "INSERT OR FAIL INTO responses (seq, finished_at, value) VALUES (?, ?, ?)")
	if err != nil {
		return err
	}
	// The driver starts a goroutine for each statement that can be cancelled. A
	// cancellation still ends the transaction, and so the loop.
	ctx = context.WithoutCancel(ctx)
	for i := range rows {
		row := &rows[i]
		finished := row.FinishedAt.UnixMicro()
		_, err := receipt.ExecContext(ctx, seq, row.ID[:], row.Fingerprint[:],
			int64(row.State), int64(row.Status), row.Fence, row.StartedAt.UnixMicro(), finished, row.EndpointSum, int64(row.Sum))
		if sqliteCode(err) == sqlite3.SQLITE_CONSTRAINT_TRIGGER && strings.Contains(err.Error(), "receipts is append-only") {
			if err = checkPresent(ctx, tx, row.ID); err == nil {
				continue
			}
		}
		if err == nil && len(row.Value) > 0 {
			_, err = response.ExecContext(ctx, seq, finished, row.Value)
		}
		if err != nil {
			return err
		}
		seq++
	}
	return nil
}

// checkPresent makes sure that a receipt was refused for its id. The trigger also refuses a number
// that is taken, which only damage brings about, and that receipt would be lost.
func checkPresent(ctx context.Context, tx *sql.Tx, id record.ID) error {
	var present bool
	err := tx.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM receipts WHERE substr(id, 1, 12) = substr($1, 1, 12) AND id = $1)", id[:]).Scan(&present)
	if err == nil && !present {
		return tables.ErrNumbers
	}
	return err
}

func (e *engine) InsertLogs(ctx context.Context, tx *sql.Tx, logs []cold.LogRow) error {
	for _, row := range logs {
		id, kind, at := row.ID[:], string(row.Kind), row.At.UnixMicro()
		added, err := e.Exec(ctx, tx, `INSERT INTO @log (id, fence, kind, at, author, reason, checksum, revision)
			SELECT $1, $2, $3, $4, $5, $6, $7, (SELECT copied_through FROM @progress)
			WHERE NOT EXISTS (SELECT 1 FROM @log WHERE id = $1 AND fence = $2 AND kind = $3)`,
			id, row.Fence, kind, at, []byte(row.By), []byte(row.Reason), int64(row.Sum))
		if added == 1 && len(row.Value) > 0 {
			_, err = e.Exec(ctx, tx, "INSERT INTO @log_values (id, fence, kind, at, value) VALUES ($1, $2, $3, $4, $5)",
				id, row.Fence, kind, at, row.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *engine) Drop(context.Context) error {
	err := e.Close()
	for _, suffix := range []string{"", "-wal", "-shm", ".lock"} {
		if removed := os.Remove(e.path + suffix); !errors.Is(removed, fs.ErrNotExist) {
			err = errors.Join(err, removed)
		}
	}
	return err
}
