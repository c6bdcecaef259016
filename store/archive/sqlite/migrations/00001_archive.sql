-- Times are microseconds since 1970. seq numbers receipts in the order of appending.

-- +goose Up
CREATE TABLE progress (
    one            INTEGER PRIMARY KEY CHECK (one = 1),
    identity       TEXT    NOT NULL,
    store          TEXT    NOT NULL,
    copied_through INTEGER NOT NULL,
    copied_at      INTEGER
) STRICT;
INSERT INTO progress VALUES (1, lower(hex(randomblob(16))), '', 0, NULL);

CREATE TABLE receipts (
    seq         INTEGER PRIMARY KEY,
    id          BLOB    NOT NULL,
    fingerprint BLOB    NOT NULL,
    state       INTEGER NOT NULL,
    status      INTEGER NOT NULL,
    fence       INTEGER NOT NULL,
    started_at  INTEGER NOT NULL,
    finished_at INTEGER NOT NULL
) STRICT;
-- The only structure written in random order, so it is kept small: the key's 8
-- bytes, and 4 of the scope's for a key that many scopes use.
CREATE INDEX receipts_by_id ON receipts (substr(id, 1, 12));

CREATE TABLE responses (
    seq         INTEGER PRIMARY KEY,
    finished_at INTEGER NOT NULL,
    value       BLOB    NOT NULL
) STRICT;
CREATE INDEX responses_by_age ON responses (finished_at);

CREATE TABLE log (
    id     BLOB    NOT NULL,
    fence  INTEGER NOT NULL,
    kind   TEXT    NOT NULL,
    at     INTEGER NOT NULL,
    author BLOB    NOT NULL,
    reason BLOB    NOT NULL,
    PRIMARY KEY (id, fence, kind)
) STRICT, WITHOUT ROWID;

CREATE TABLE log_values (
    id    BLOB    NOT NULL,
    fence INTEGER NOT NULL,
    kind  TEXT    NOT NULL,
    at    INTEGER NOT NULL,
    value BLOB    NOT NULL,
    PRIMARY KEY (id, fence, kind)
) STRICT;
CREATE INDEX log_values_by_age ON log_values (at);

-- REPLACE deletes without firing delete triggers, so it is stopped at the insert.
-- +goose StatementBegin
CREATE TRIGGER receipts_no_replace BEFORE INSERT ON receipts
WHEN EXISTS (SELECT 1 FROM receipts WHERE seq = NEW.seq)
  OR EXISTS (SELECT 1 FROM receipts WHERE substr(id, 1, 12) = substr(NEW.id, 1, 12) AND id = NEW.id)
BEGIN SELECT RAISE(FAIL, 'receipts is append-only'); END;

CREATE TRIGGER receipts_no_update BEFORE UPDATE ON receipts
BEGIN SELECT RAISE(ABORT, 'receipts is append-only'); END;

CREATE TRIGGER receipts_no_delete BEFORE DELETE ON receipts
BEGIN SELECT RAISE(ABORT, 'receipts is append-only'); END;

CREATE TRIGGER log_no_replace BEFORE INSERT ON log
WHEN EXISTS (SELECT 1 FROM log WHERE id = NEW.id AND fence = NEW.fence AND kind = NEW.kind)
BEGIN SELECT RAISE(ABORT, 'log is append-only'); END;

CREATE TRIGGER log_no_update BEFORE UPDATE ON log
BEGIN SELECT RAISE(ABORT, 'log is append-only'); END;

CREATE TRIGGER log_no_delete BEFORE DELETE ON log
BEGIN SELECT RAISE(ABORT, 'log is append-only'); END;
-- +goose StatementEnd
