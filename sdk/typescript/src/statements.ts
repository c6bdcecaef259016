// The statements of the sqltx protocol, as docs/sqltx.md publishes them.

/** Creates the table. Put it in a migration, or call Effects.createTable. */
export const schema = `CREATE TABLE IF NOT EXISTS idem_effects (
    id          text PRIMARY KEY,
    fingerprint text,
    fence       bigint NOT NULL,
    status      integer,
    headers     text,
    body        bytea,
    written_at  timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS idem_effects_to_blank
    ON idem_effects (written_at) WHERE headers IS NOT NULL;`;

/** Decides between an attempt and its reconciler: whichever commits it first makes it change nothing for the other. */
export const write = `INSERT INTO idem_effects (id, fingerprint, fence, status, headers, body, written_at)
VALUES ($1, $2, $3, $4, $5, $6, CURRENT_TIMESTAMP)
ON CONFLICT (id) DO UPDATE
SET fingerprint = excluded.fingerprint, fence = excluded.fence, status = excluded.status,
    headers = excluded.headers, body = excluded.body, written_at = excluded.written_at
WHERE idem_effects.status IS NULL AND idem_effects.fence < excluded.fence`;

export const read = "SELECT fingerprint, fence, status, headers, body FROM idem_effects WHERE id = $1";

/** Keeps a stuck attempt and a paused reconciler from holding each other up, and a crash from undoing a fence. */
export const guard = `SELECT set_config('lock_timeout', '1s', true),
    set_config('idle_in_transaction_session_timeout', '10s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)`;

export const blank = `UPDATE idem_effects SET headers = NULL, body = NULL WHERE id IN (
    SELECT id FROM idem_effects
    WHERE headers IS NOT NULL AND written_at < now() - make_interval(secs => $1) LIMIT $2)`;
