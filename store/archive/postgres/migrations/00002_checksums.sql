-- No row is rewritten: in those from before, the new columns are null.

-- While ALTER TABLE waits for a long reader, such as a dump, every look-up waits behind it.
SET LOCAL lock_timeout = '1s';
ALTER TABLE receipts ADD COLUMN checksum integer, ADD COLUMN endpoint_sum bytea;
ALTER TABLE log ADD COLUMN checksum integer;

-- A copy of the store's settings, for the day that etcd is lost.
CREATE TABLE settings (
    one   integer PRIMARY KEY CHECK (one = 1),
    value bytea   NOT NULL
);

-- How far the batch that added a log row reached, for incremental backups.
ALTER TABLE log ADD COLUMN revision bigint;
CREATE INDEX log_by_revision ON log (revision, id, fence, kind) WHERE revision IS NOT NULL;

-- The earliest and the latest start in each run of 16,384 receipts, for time filters.
CREATE TABLE spans (
    span     bigint PRIMARY KEY,
    earliest bigint NOT NULL,
    latest   bigint NOT NULL
);
