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
