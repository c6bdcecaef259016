package archive

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pressly/goose/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/sqlconn"
)

const (
	schemaPrefix = "idem_"
	// maxIdentifier is where PostgreSQL silently cuts a name short.
	maxIdentifier = 63
	// postgresWriters serve the copy and the expiry.
	postgresWriters = 2
	// insertBytes bounds the responses in one statement.
	insertBytes = 8 << 20

	undefinedTable = "42P01"
)

var postgresSettings = map[string]string{
	// Every query has an index. Without this, a plan made while a table was nearly
	// empty scans it whole until the next ANALYZE.
	"enable_seqscan": "off",
	// The setting above inflates costs, which would turn the compiler on.
	"jit": "off",
	// Planning a look-up costs more than running it.
	"plan_cache_mode": "force_generic_plan",
	// A replica refuses "serializable", and Append relies on a snapshot per statement.
	"default_transaction_isolation": "read committed",
	// A paused or cut-off copier must not keep its successor from the progress row.
	"idle_in_transaction_session_timeout": "10s",
}

type postgresEngine struct {
	*DB
	url        string
	name       string // of the schema
	lookupText string
}

// OpenPostgres returns a namespace's archive, which is the schema
// "idem_NAMESPACE" in the database at url. On a streaming replica it can be read
// but not written. It sets session variables, so a pooler in between must be in
// session mode. Errors never hold the password.
func OpenPostgres(url, namespace string) (*DB, error) {
	name := schemaPrefix + cmp.Or(namespace, store.DefaultNamespace)
	if len(name) > maxIdentifier || strings.ContainsRune(name, 0) {
		return nil, fmt.Errorf("archive: %w: namespace %q does not fit a PostgreSQL schema's name", record.ErrInvalid, namespace)
	}
	reader, err := sqlconn.Postgres(url, postgresSettings)
	if err != nil {
		return nil, fmt.Errorf("archive: %w", err)
	}
	writer, err := sqlconn.Postgres(url, postgresSettings)
	if err != nil {
		return nil, errors.Join(err, reader.Close())
	}
	writer.SetMaxOpenConns(postgresWriters)
	db := &DB{reader: reader, writer: writer, schema: pgx.Identifier{name}.Sanitize() + "."}
	db.engine = &postgresEngine{DB: db, url: url, name: name, lookupText: db.sql(`
		SELECT ` + progressColumns + `, ` + rowColumns + `
		FROM @progress p LEFT JOIN @receipts r ON r.id = ANY($1::bytea[]) WHERE p.one = 1`)}
	return db, nil
}

func (e *postgresEngine) quotedName() string { return pgx.Identifier{e.name}.Sanitize() }

func (e *postgresEngine) migrate(ctx context.Context) error {
	pool, err := sqlconn.Postgres(e.url, map[string]string{"search_path": e.name})
	if err != nil {
		return err
	}
	defer pool.Close() // which also releases the lock
	lock, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := lock.ExecContext(ctx, "SELECT pg_advisory_lock(hashtextextended($1, 0))", e.name); err != nil {
		return err
	}
	// IF NOT EXISTS would need the right to create schemas, even for one that an
	// administrator has made.
	var exists bool
	if err := lock.QueryRowContext(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", e.name).Scan(&exists); err != nil {
		return err
	}
	if !exists {
		if _, err := lock.ExecContext(ctx, "CREATE SCHEMA "+e.quotedName()); err != nil {
			return err
		}
	}
	return runMigrations(ctx, pool, goose.DialectPostgres, "migrations/postgres")
}

func (*postgresEngine) absent(err error) bool {
	cause, ok := errors.AsType[*pgconn.PgError](err)
	return ok && cause.Code == undefinedTable
}

func (e *postgresEngine) lookup(ctx context.Context, ids []record.ID) (*sql.Rows, error) {
	array := make([][]byte, len(ids))
	for i := range ids {
		array[i] = ids[i][:]
	}
	return e.reader.QueryContext(ctx, e.lookupText, array)
}

func (*postgresEngine) hasPrefix() string { return "r.id BETWEEN $1 AND $2" }

func (*postgresEngine) beforeWrite(context.Context) error { return nil }

const postgresInsert = `
	WITH batch AS (
		SELECT $1::bigint + n - 1 AS seq, *
		FROM unnest($2::bytea[], $3::bytea[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[], $9::bytea[])
			WITH ORDINALITY AS b(id, fingerprint, state, status, fence, started_at, finished_at, value, n)
	), added AS (
		INSERT INTO @receipts (seq, id, fingerprint, state, status, fence, started_at, finished_at)
		SELECT seq, id, fingerprint, state, status, fence, started_at, finished_at FROM batch
		ON CONFLICT (id) DO NOTHING RETURNING seq
	)
	INSERT INTO @responses (seq, finished_at, value)
	SELECT seq, finished_at, value FROM batch WHERE length(value) > 0 AND (seq IN (SELECT seq FROM added)) IS TRUE`

func (e *postgresEngine) insert(ctx context.Context, tx *sql.Tx, seq int64, rows []cold.Row) error {
	for len(rows) > 0 {
		var ids, fingerprints, values [][]byte
		var states, statuses, fences, started, finished []int64
		for size := 0; len(rows) > 0 && size < insertBytes; rows = rows[1:] {
			row := &rows[0]
			ids, fingerprints = append(ids, row.ID[:]), append(fingerprints, row.Fingerprint[:])
			states, statuses = append(states, int64(row.State)), append(statuses, int64(row.Status))
			started, finished = append(started, row.StartedAt.UnixMicro()), append(finished, row.FinishedAt.UnixMicro())
			fences, values = append(fences, row.Fence), append(values, row.Value)
			size += len(row.Value)
		}
		if _, err := e.exec(ctx, tx, postgresInsert, seq, ids, fingerprints, states, statuses, fences, started, finished, values); err != nil {
			return err
		}
		seq += int64(len(ids))
	}
	return nil
}

// postgresInsertLogs takes a whole batch, since a round trip for each row would
// outlast the copier's timeout.
const postgresInsertLogs = `
	WITH given AS (
		SELECT DISTINCT ON (id, fence, kind) * FROM unnest($1::bytea[], $2::bigint[], $3::text[], $4::bigint[], $5::bytea[], $6::bytea[], $7::bytea[])
			WITH ORDINALITY AS g(id, fence, kind, at, author, reason, value, place) ORDER BY id, fence, kind, place
	), added AS (
		INSERT INTO @log (id, fence, kind, at, author, reason) SELECT id, fence, kind, at, author, reason FROM given
		ON CONFLICT DO NOTHING RETURNING id, fence, kind
	)
	INSERT INTO @log_values (id, fence, kind, at, value)
	SELECT id, fence, kind, at, value FROM given
	WHERE length(value) > 0 AND ((id, fence, kind) IN (SELECT id, fence, kind FROM added)) IS TRUE`

func (e *postgresEngine) insertLogs(ctx context.Context, tx *sql.Tx, logs []cold.LogRow) error {
	if len(logs) == 0 {
		return nil
	}
	var ids, authors, reasons, values [][]byte
	var fences, times []int64
	var kinds []string
	for _, row := range logs {
		ids, fences, kinds, times = append(ids, row.ID[:]), append(fences, row.Fence), append(kinds, string(row.Kind)), append(times, row.At.UnixMicro())
		authors, reasons, values = append(authors, []byte(row.By)), append(reasons, []byte(row.Reason)), append(values, row.Value)
	}
	_, err := e.exec(ctx, tx, postgresInsertLogs, ids, fences, kinds, times, authors, reasons, values)
	return err
}

func (e *postgresEngine) drop(ctx context.Context) error {
	_, err := e.writer.ExecContext(ctx, "DROP SCHEMA IF EXISTS "+e.quotedName()+" CASCADE")
	return err
}
