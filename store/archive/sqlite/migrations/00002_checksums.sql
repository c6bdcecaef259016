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
