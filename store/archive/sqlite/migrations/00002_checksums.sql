-- No row is rewritten: in those from before, the new columns are null.

-- +goose Up
ALTER TABLE receipts ADD COLUMN checksum INTEGER;
ALTER TABLE receipts ADD COLUMN endpoint_sum BLOB;
ALTER TABLE log ADD COLUMN checksum INTEGER;

-- A copy of the store's settings, for the day that etcd is lost.
CREATE TABLE settings (
    one   INTEGER PRIMARY KEY CHECK (one = 1),
    value BLOB    NOT NULL
) STRICT;

-- How far the batch that added a log row reached, for incremental backups.
ALTER TABLE log ADD COLUMN revision INTEGER;
CREATE INDEX log_by_revision ON log (revision, id, fence, kind) WHERE revision IS NOT NULL;

-- The earliest and the latest start in each run of 16,384 receipts, for time filters.
CREATE TABLE spans (
    span     INTEGER PRIMARY KEY,
    earliest INTEGER NOT NULL,
    latest   INTEGER NOT NULL
) STRICT;

-- The index of labels. sum stands for a label's text, and at is null for a dead letter.
CREATE TABLE labels (
    id    BLOB    NOT NULL,
    sum   INTEGER NOT NULL,
    fence INTEGER NOT NULL,
    at    INTEGER,
    PRIMARY KEY (id, sum)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_sum ON labels (sum, fence, id);
CREATE INDEX labels_by_age ON labels (at);

-- An erasure may take a log row's reason out. Nothing else of it ever changes.
DROP TRIGGER log_no_update;
-- +goose StatementBegin
CREATE TRIGGER log_no_update BEFORE UPDATE ON log
WHEN length(NEW.reason) > 0 OR (NEW.id, NEW.fence, NEW.kind, NEW.at, NEW.author) != (OLD.id, OLD.fence, OLD.kind, OLD.at, OLD.author)
BEGIN SELECT RAISE(ABORT, 'log is append-only'); END;
-- +goose StatementEnd
