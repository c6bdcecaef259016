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

-- The index of labels. sum stands for a label's text, and at is null for a dead letter.
CREATE TABLE labels (
    sum   bigint NOT NULL,
    fence bigint NOT NULL,
    at    bigint,
    id    bytea  NOT NULL,
    PRIMARY KEY (id, sum)
);
CREATE INDEX labels_by_sum ON labels (sum, fence, id);
CREATE INDEX labels_by_age ON labels (at);

-- An erasure may take a log row's reason out. Nothing else of it ever changes.
DROP TRIGGER append_only ON log;
DROP TRIGGER IF EXISTS only_erasure ON log;
CREATE TRIGGER append_only BEFORE DELETE OR TRUNCATE ON log
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER only_erasure BEFORE UPDATE ON log FOR EACH ROW
    WHEN (length(NEW.reason) > 0 OR (NEW.id, NEW.fence, NEW.kind, NEW.at, NEW.author) != (OLD.id, OLD.fence, OLD.kind, OLD.at, OLD.author))
    EXECUTE FUNCTION refuse_change();
ALTER TABLE log ENABLE ALWAYS TRIGGER append_only;
ALTER TABLE log ENABLE ALWAYS TRIGGER only_erasure;
