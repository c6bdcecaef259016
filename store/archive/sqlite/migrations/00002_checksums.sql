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
