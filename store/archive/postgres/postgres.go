// Package postgres keeps the archive in PostgreSQL. Unlike package archive, it does
// not link SQLite.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/pgpool"
	"github.com/idem/idem/store/record"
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

// sessionSettings apply only where no pooler is in between. Behind one, each query is
// planned afresh, for its table as it is then.
var sessionSettings = map[string]string{
	// Every query has an index. Without this, a plan made while a table was nearly
	// empty scans it whole until the next ANALYZE.
	"enable_seqscan": "off",
	// The setting above inflates costs, which would turn the compiler on.
	"jit": "off",
	// Planning a look-up costs more than running it.
	"plan_cache_mode": "force_generic_plan",
	// A replica refuses "serializable".
	"default_transaction_isolation": "read committed",
}

// DB is a store.Archive, and the same type as archive.DB.
type DB = tables.DB

type engine struct {
	tables.Pools
	writer *pgpool.Pool
	name   string // of the schema
	// whole is a condition in SQL: see wholeSQL.
	whole string
}

// Open returns a namespace's archive, which is the schema "idem_NAMESPACE" in the database
// at url, on PostgreSQL 13 or later. On a replica it can be read but not written. A pooler
// in between may be in session or transaction mode. Errors never hold the password.
func Open(url, namespace string) (*DB, error) {
	name := schemaPrefix + cmp.Or(namespace, store.DefaultNamespace)
	if len(name) > maxIdentifier || strings.ContainsRune(name, 0) {
		return nil, fmt.Errorf("archive: %w: namespace %q does not fit a PostgreSQL schema's name", record.ErrInvalid, namespace)
	}
	reader, err := pgpool.Open(url, pgpool.MaxConns, sessionSettings)
	if err != nil {
		return nil, fmt.Errorf("archive: %w", err)
	}
	writer, err := pgpool.Open(url, postgresWriters, sessionSettings)
	if err != nil {
		return nil, errors.Join(err, reader.Close())
	}
	pools := tables.Pools{Reader: reader.DB, Writer: writer.DB, Schema: pgx.Identifier{name}.Sanitize() + "."}
	return tables.New(pools, &engine{Pools: pools, writer: writer, name: name, whole: wholeSQL(pools.Schema)}), nil
}

func (e *engine) quotedName() string { return pgx.Identifier{e.name}.Sanitize() }

func (*engine) Absent(err error) bool {
	cause, ok := errors.AsType[*pgconn.PgError](err)
	return ok && cause.Code == undefinedTable
}

func (*engine) HasPrefix() string { return "r.id BETWEEN $1 AND $2" }

func (e *engine) Write(ctx context.Context, change func(*sql.Tx) error) error {
	return e.writer.Write(ctx, change)
}

const postgresInsert = `
	WITH batch AS (
		SELECT $1::bigint + n - 1 AS seq, *
		FROM unnest($2::bytea[], $3::bytea[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bigint[], $9::bytea[], $10::bytea[], $11::integer[])
			WITH ORDINALITY AS b(id, fingerprint, state, status, fence, started_at, finished_at, value, endpoint_sum, checksum, n)
	), added AS (
		INSERT INTO @receipts (seq, id, fingerprint, state, status, fence, started_at, finished_at, endpoint_sum, checksum)
		SELECT seq, id, fingerprint, state, status, fence, started_at, finished_at, endpoint_sum, checksum FROM batch
		ON CONFLICT (id) DO NOTHING RETURNING seq
	)
	INSERT INTO @responses (seq, finished_at, value)
	SELECT seq, finished_at, value FROM batch WHERE length(value) > 0 AND (seq IN (SELECT seq FROM added)) IS TRUE`

func (e *engine) Insert(ctx context.Context, tx *sql.Tx, seq int64, rows []cold.Row) error {
	for len(rows) > 0 {
		var ids, fingerprints, values, endpoints [][]byte
		var sums []int32
		var states, statuses, fences, started, finished []int64
		for size := 0; len(rows) > 0 && size < insertBytes; rows = rows[1:] {
			row := &rows[0]
			ids, fingerprints = append(ids, row.ID[:]), append(fingerprints, row.Fingerprint[:])
			states, statuses = append(states, int64(row.State)), append(statuses, int64(row.Status))
			started, finished = append(started, row.StartedAt.UnixMicro()), append(finished, row.FinishedAt.UnixMicro())
			fences, values = append(fences, row.Fence), append(values, row.Value)
			endpoints, sums = append(endpoints, row.EndpointSum), append(sums, int32(row.Sum))
			size += len(row.Value)
		}
		if _, err := e.Exec(ctx, tx, postgresInsert, seq, ids, fingerprints, states, statuses, fences, started, finished, values, endpoints, sums); err != nil {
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
		SELECT DISTINCT ON (id, fence, kind) * FROM unnest($1::bytea[], $2::bigint[], $3::text[], $4::bigint[], $5::bytea[], $6::bytea[], $7::bytea[], $8::integer[])
			WITH ORDINALITY AS g(id, fence, kind, at, author, reason, value, checksum, place) ORDER BY id, fence, kind, place
	), added AS (
		INSERT INTO @log (id, fence, kind, at, author, reason, checksum, revision)
		SELECT id, fence, kind, at, author, reason, checksum, (SELECT copied_through FROM @progress WHERE one = 1) FROM given
		ON CONFLICT DO NOTHING RETURNING id, fence, kind
	)
	INSERT INTO @log_values (id, fence, kind, at, value)
	SELECT id, fence, kind, at, value FROM given
	WHERE length(value) > 0 AND ((id, fence, kind) IN (SELECT id, fence, kind FROM added)) IS TRUE`

func (e *engine) InsertLogs(ctx context.Context, tx *sql.Tx, logs []cold.LogRow) error {
	if len(logs) == 0 {
		return nil
	}
	var ids, authors, reasons, values [][]byte
	var fences, times []int64
	var kinds []string
	var sums []int32
	for _, row := range logs {
		ids, fences, kinds, times = append(ids, row.ID[:]), append(fences, row.Fence), append(kinds, string(row.Kind)), append(times, row.At.UnixMicro())
		authors, reasons, values = append(authors, []byte(row.By)), append(reasons, []byte(row.Reason)), append(values, row.Value)
		sums = append(sums, int32(row.Sum))
	}
	_, err := e.Exec(ctx, tx, postgresInsertLogs, ids, fences, kinds, times, authors, reasons, values, sums)
	return err
}

func (e *engine) Drop(ctx context.Context) error {
	_, err := e.Writer.ExecContext(ctx, "DROP SCHEMA IF EXISTS "+e.quotedName()+" CASCADE")
	return err
}
