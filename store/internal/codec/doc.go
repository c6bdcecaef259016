// Package codec turns records, log entries and settings into the bytes that are stored,
// and back. It also encrypts responses.
//
// Format 1 is read, and never written.
//
// Format 2 can grow without a new number, so that later versions roll out one instance at a time. A
// process that rewrites a value keeps the fields that it does not know, and it accepts migrations
// of the archive numbered below 100, which only add. Whatever an earlier version would misread is
// named under features in meta, and a process that does not know a feature refuses the store.
//
// test/format replays committed samples of each format, and test/upgrade upgrades stores under the
// released binary.
//
// # Ids
//
// An id is the first 8 bytes of SHA-256(key), then the first 24 of SHA-256 over the tenant,
// endpoint and key, each preceded by its length as 8 big-endian bytes. A bare key therefore finds
// its records by prefix. Endpoints, fingerprints and tenants are part of the format too. So are the
// definitions of scopings. Format 1 stored none, so its records count as made under the routes and
// rules of the first process that starts on it.
//
// # Values
//
// A record or log entry is one version byte, protobuf's wire format with the field numbers of
// record.go or entry.go, and a CRC-32C of its id and those bytes. Format 1 has no checksums. A
// response starts with a byte for plain, encrypted or not kept. An encrypted one has a 4-byte key
// id, a nonce and AES-256-GCM ciphertext, under a key that HKDF derives for that record's id. The
// scope, status and times are not encrypted.
//
// # Keys in etcd
//
// They are under /idem/NAMESPACE/, with ids in hex.
//
//   - meta holds JSON with a checksum: format, features, the store's and the archive's identity,
//     those of a move's archives, tenant rule, scopings, retention, whether responses are encrypted
//     and with which keys, and the bases that are added to etcd's revisions.
//   - open/ID holds a PROCESSING record. Format 1 kept dead letters here too, and a running process
//     moves them.
//   - unsettled/ID holds a dead letter.
//   - done/ID holds a finished record.
//   - steps/ID and steps/ID/NAME hold an unfinished flow's input, and each of its steps. A backup
//     leaves them out.
//   - suspended is empty. It is written with each suspended flow, to wake resumers.
//   - log/ID/FENCE/KIND holds a doubt, verdict, rerun, late result, conflict or erasure, with the
//     record as it stood.
//   - with-label/HASH/ID is empty. It is an index of labels, until the archive has the record.
//   - webhooks/TIME/ID/TYPE holds an event that waits for its receiver.
//   - horizon and copying hold a revision, as 19 digits.
//   - clocks holds JSON: the slowest clocks of this retention and the last, and when it was
//     written.
//   - doubts is empty. It is written to make etcd update its size.
//   - census and usage/letters hold JSON: counts of the dead letters with the oldest ids, and the
//     tenants that have many.
//   - usage/LEASE holds JSON: the tenants that hold much through that process. It is on a lease.
//   - owners/LEASE and elections/JOB hold JSON: host, process, region and start time. Each is on
//     a lease.
//   - timers/LEASE is empty. It times the waiting rule for a step in doubt. It is on a lease.
//   - readers/LEASE holds how far that process's replica has come. It is on a lease.
//
// # The archive
//
// The archive is one SQLite file, or the PostgreSQL schema idem_NAMESPACE. Its migrations are under
// store/archive/sqlite and store/archive/postgres, and run under a lock. Times are microseconds
// since 1970.
//
//   - progress holds the identities and copied_through.
//   - settings holds a copy of meta, for when etcd is lost.
//   - receipts holds one row a key, with a checksum, for ever.
//   - spans holds the earliest and latest start in each run of receipts, for ever.
//   - responses holds the record as etcd had it, for the retention.
//   - labels holds a hash of each label, with its record's id, as long as the labels.
//   - log holds each verdict's kind, time, author and reason, with a checksum, for ever.
//   - log_values holds the log entry as etcd had it, for the retention.
//
// Triggers reject any update or delete in receipts and log but a repair and the erasure of a
// reason, though a table's owner can drop a trigger.
//
// Time filters read only the spans, of 16,384 receipts each, that can match. This compares an
// archive that has them with one that does not:
//
//	go test ./store/archive/internal/tables -run '^$' -bench Since -receipts 30000000 -timeout 1h
//
// # A backup
//
// A backup is JSON Lines in gzip: the meta with how far the archive reached, etcd's keys, the
// archive's rows and log rows, and a closing line with the counts.
package codec
