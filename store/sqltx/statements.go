package sqltx

import "fmt"

// These statements are a public protocol: docs/sqltx.md has them for upstreams in
// other languages, and a test keeps that page in step.

// Schema returns the statements that create the table.
func Schema(dialect Dialect) string {
	bytesType, timeType := "bytea", "timestamptz"
	if dialect == SQLite {
		bytesType, timeType = "blob", "text"
	}
	return fmt.Sprintf(`CREATE TABLE IF NOT EXISTS idem_effects (
    id          text PRIMARY KEY,
    fingerprint text,
    fence       bigint NOT NULL,
    status      integer,
    headers     text,
    body        %s,
    written_at  %s NOT NULL
);
CREATE INDEX IF NOT EXISTS idem_effects_to_blank
    ON idem_effects (written_at) WHERE headers IS NOT NULL;`, bytesType, timeType)
}

// writeSQL decides between an attempt and its reconciler: whichever commits it
// first makes it change nothing for the other.
const writeSQL = `INSERT INTO idem_effects (id, fingerprint, fence, status, headers, body, written_at)
VALUES ($1, $2, $3, $4, $5, $6, CURRENT_TIMESTAMP)
ON CONFLICT (id) DO UPDATE
SET fingerprint = excluded.fingerprint, fence = excluded.fence, status = excluded.status,
    headers = excluded.headers, body = excluded.body, written_at = excluded.written_at
WHERE idem_effects.status IS NULL AND idem_effects.fence < excluded.fence`

const readSQL = `SELECT fingerprint, fence, status, headers, body FROM idem_effects WHERE id = $1`

const statusSQL = `SELECT status FROM idem_effects WHERE id = $1`

// locateSQL selects what tells one table from every other. A PostgreSQL server is known
// by the microsecond of its start, which any user may read.
func locateSQL(dialect Dialect) string {
	if dialect == SQLite {
		return `SELECT file FROM pragma_database_list WHERE name = 'main'`
	}
	return `SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(), 'idem_effects'::regclass::oid)`
}

// postgresGuardSQL keeps a stuck attempt from holding the reconciler, a paused
// reconciler from holding the next attempt, and a crash from undoing a fence.
const postgresGuardSQL = `SELECT set_config('lock_timeout', '1s', true),
    set_config('idle_in_transaction_session_timeout', '10s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)`

// postgresSchemaLockSQL is needed because IF NOT EXISTS races with itself.
const postgresSchemaLockSQL = "SELECT pg_advisory_xact_lock(hashtext('idem_effects'));"

func blankSQL(dialect Dialect) string {
	cutoff := "now() - make_interval(secs => $1)"
	if dialect == SQLite {
		cutoff = "datetime('now', -$1 || ' seconds')"
	}
	return `UPDATE idem_effects SET headers = NULL, body = NULL WHERE id IN (
    SELECT id FROM idem_effects
    WHERE headers IS NOT NULL AND written_at < ` + cutoff + ` LIMIT $2)`
}
