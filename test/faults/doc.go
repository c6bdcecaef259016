// Package faults runs three regions of idem as real processes, breaks them in every
// way that it can while clients pay, and checks that nobody was charged twice.
// It stays on loopback and needs no privileges. docs/testing.md has the commands.
//
// The runs on processes take minutes, so they need IDEM_FAULTS=short or IDEM_FAULTS=long.
//
// # What runs
//
//   - Three idem serve processes, each with an etcd member, talk mutual TLS through proxies. A
//     fourth reaches all three with --etcd.
//   - The archive is a PostgreSQL primary with two streaming replicas, whose replication crosses
//     the same links. The hot window is 1 s, so eviction races everything else.
//   - A quarter of the payments go to the demo ledger, which uses sqltx. The rest go to a bank that
//     charges every request it gets and has an HTTP reconciler. The bank is there because sqltx
//     would hide a broken lock. It is sometimes slow, and answers 402, 429, or 500 before or after
//     charging.
//   - A third of the bank's payments come from functions that use the key API. They claim at one
//     instance and finish at another, and some die in between.
//   - Another third are payouts, whose requests have either of their customer's two credentials.
//   - Clients send double clicks to several instances at once, change the amount, hang up, retry,
//     and come back while the key is being evicted.
//   - One key in eight is cancelled while its payment is on its way, at a gateway or through the
//     key API. The cancel is repeated like a payment.
//   - An instance that is killed or drained comes back with another scoping. The routes of the
//     ledger and of payouts gain or lose a scope header or an ignored field, and the tenant rule of
//     payouts is api-key or auth.
//   - New payments come at a steady pace, also during a fault. The pace drops only while the machine
//     is too slow for it, which the log of faults shows.
//   - Workers run three-step flows through the key API, with each call at any instance, and give up
//     at random. Others resume them.
//
// Two sequences of faults overlap. The outages are kill -9 of any instance or of etcd's leader,
// SIGSTOP past the lease, one region cut off, every region cut off from the others, a region that
// can only send or only receive, and a rolling restart.
//
// The nuisances are etcd's replies dropped or delayed, requests to etcd delivered late, each clock
// jumping by up to 10 minutes either way, compaction to the latest revision, a crash of the
// archive's primary, a stalled replica, and replication cut in silence or by broken connections.
//
// # What is checked
//
//   - Once the faults end, no key stays PROCESSING or IN_DOUBT, with no retry to help it.
//   - Every key is then retried until it replays, or is refused as cancelled.
//   - A cancelled key has no charge in the upstream's books. Each other key has exactly one, and
//     every final answer names that charge with the same status, headers and bytes.
//   - A payout that was made under api-key is never shown to the other credential.
//   - Each key's requests, cancels and charges are linearizable, by porcupine, against the record's
//     state machine.
//   - No instance crashed, or logged a conflict or a loss of data.
//   - Each flow that had an effect finishes with no retry, and with each step once, in order.
//   - Each kind of traffic happened under faults: flows that were resumed, cancels that won and lost
//     through the gateway and the key API, twins, and replays under other routes and another rule.
//
// A run ends with its seed and its counts. A failure also prints the histories of the first keys at
// fault, and the end of each log. The suite does not cover power loss, or an upstream that accepts
// an attempt after its reconciler has said "no effect".
//
// # The other tests
//
//   - TestMutantsChargeTwice: the suite can fail: with the claim's compare removed, and with the
//     record put on the lease, it reports double charges.
//   - TestAFullDiskRefusesOnlyNewKeys: on a tmpfs that fills, open work finishes and replays go on.
//     It skips unless it may mount one.
//   - TestFlippedBitsOnDiskChargeNobodyTwice: flipped bits in a body, an id and the index are
//     refused, and idem check finds each.
//   - TestRollingRestartLeavesNoDeadLetter: SIGTERM under load exits 0 and never puts a key in
//     doubt.
//   - TestStatelessInstanceLeavesACutOffMember: an instance on --etcd goes on paying whichever
//     member is cut off.
//   - TestArchivedKeyReplaysInsideItsRegion: an archived key replays with every link between
//     regions cut, while new keys are refused.
//
// The mutants and the skewed clock are compiled with go build -overlay from the patches in
// build_test.go. A plain go test fails if a patch no longer applies.
package faults
