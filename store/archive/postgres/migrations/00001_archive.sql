-- Times are microseconds since 1970. seq numbers receipts in the order of appending.

CREATE TABLE progress (
    one            integer PRIMARY KEY CHECK (one = 1),
    identity       text    NOT NULL,
    store          text    NOT NULL,
    copied_through bigint  NOT NULL,
    copied_at      bigint
);
INSERT INTO progress VALUES (1, replace(gen_random_uuid()::text, '-', ''), '', 0, NULL);

-- Wide columns come first, so that none needs padding.
CREATE TABLE receipts (
    seq         bigint   PRIMARY KEY,
    fence       bigint   NOT NULL,
    started_at  bigint   NOT NULL,
    finished_at bigint   NOT NULL,
    status      bigint   NOT NULL,
    state       smallint NOT NULL,
    id          bytea    NOT NULL UNIQUE,
    fingerprint bytea    NOT NULL
);

CREATE TABLE responses (
    seq         bigint PRIMARY KEY,
    finished_at bigint NOT NULL,
    value       bytea  NOT NULL
);
CREATE INDEX responses_by_age ON responses (finished_at);

-- author and reason are bytes because text refuses NUL and invalid UTF-8, and one
-- refused row would stop all copying.
CREATE TABLE log (
    id     bytea  NOT NULL,
    fence  bigint NOT NULL,
    kind   text   COLLATE "C" NOT NULL,
    at     bigint NOT NULL,
    author bytea  NOT NULL,
    reason bytea  NOT NULL,
    PRIMARY KEY (id, fence, kind)
);

CREATE TABLE log_values (
    id    bytea  NOT NULL,
    fence bigint NOT NULL,
    kind  text   COLLATE "C" NOT NULL,
    at    bigint NOT NULL,
    value bytea  NOT NULL,
    PRIMARY KEY (id, fence, kind)
);
CREATE INDEX log_values_by_age ON log_values (at);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is append-only', TG_TABLE_NAME;
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON receipts
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON log
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
-- ALWAYS also covers a session whose session_replication_role is "replica".
ALTER TABLE receipts ENABLE ALWAYS TRIGGER append_only;
ALTER TABLE log ENABLE ALWAYS TRIGGER append_only;
