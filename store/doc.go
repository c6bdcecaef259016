// Package store runs work once per key, on etcd.
//
// Open a Store to read records and settle dead letters. Start a Runner on it to
// run work: Runner.Do claims the key with a transaction, runs the work, stores its
// response, and gives that response to every retry.
//
// The lease is the lock and the record is the evidence. A claim is locked while
// its owner's lease lives, but the record itself is never leased: when an owner
// dies, its records become IN_DOUBT, and only a Verdict frees or finishes them.
// No crash, pause, timeout or clock does.
//
// With an Archive, etcd holds only open and recent records. Every claim proves in
// its own transaction that the archive it consulted held all that etcd has let go,
// and is refused if it can't.
package store
