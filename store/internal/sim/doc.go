// Package sim runs the store's real code in a world that one seed decides: several
// processes, an etcd and an archive in memory, a network that loses, delays and repeats,
// and providers whose books say what really happened.
//
// It runs the real claims, reports, leases, elections, recovery decisions, flows, copier and
// evictor. In some runs the archive has replicas, as on PostgreSQL, and in the others the mover
// keeps a filter of its keys, as on SQLite. A run has two to five processes, 150 keys, and 20
// simulated seconds of faults. After those, every key has to settle with no retry, answer a last
// retry, and leave etcd. With -v, the test counts its seeds, its requests and each kind of fault.
// Four tables describe a run:
//
//   - workloads has a provider that charges every request, a ledger that fences, work that bypasses
//     that ledger, a reconciler that fences its answers, one that never sees the work, reruns, and
//     operators who guess wrong; each through Do and the key API, some under scopings or with a
//     rotated credential, and some with a caller who cancels.
//   - mishaps has calls to etcd and the archive that are lost, refused, slow, late or repeated, and
//     lost replies.
//   - faults has crashes, pauses, partitions, early lease expiry, wrong clocks, a stalled replica,
//     failover to a stale archive, and a change of one process's scoping.
//   - checks asks for one effect; one record; one winner of a cancel and its payment; nothing of a
//     twin shown; no effect on a free key; one answer; rising fences; no mismatch runs; no claim
//     left behind; no record lost between the tiers; no false conflict in a flow.
//
// To cover something new, add a row to workloads, mishaps, faults or checks. The comment on
// scheduler has the one rule that keeps a run repeatable.
//
// It does not model a restored or full etcd, --archive none, the end of the retention, a change of
// tenant rule, a dropped scoping, SQL, or damage to what is stored. Each request has its own
// connections, so requests share no batch, cache or watch, and simple loops stand in for package
// flow, and for the marker's, the resumer's and the asker's timing. The tests on real etcd cover
// those. test/rules says for each rule whether the simulator catches its removal.
package sim
