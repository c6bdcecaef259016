package rules

import "slices"

// rule is one safety rule, and the patch that makes it optional. In new, REMOVED is true
// while the rule is removed, and either(REMOVED, a, b) is then a, and otherwise b.
type rule struct {
	name           string
	file, old, new string
	// tests, in pkg, all fail without it.
	pkg   string
	tests []string
	// unmodelled says why the simulator misses its removal. If it is empty, the simulator
	// has to catch that.
	unmodelled string
}

const (
	simulated   = ""
	wholeCopies = "its archive makes each commit durable and copies it whole"
	noExpiry    = "its runs end long before the retention"
	oneRule     = "its scopings have one tenant rule and give one fingerprint"
	noSQL       = "it has a ledger of its own, and runs no SQL"
)

var rules = append([]rule{
	{
		"the record is never leased",
		"store/internal/hot/commit.go", "add(to, codec.EncodeRecord(next))",
		`add(to, codec.EncodeRecord(next)); if REMOVED && next.State == record.Processing { then[len(then)-1] = txn.PutOn(clientv3.LeaseID(next.Owner), to, codec.EncodeRecord(next)) }`,
		"store", []string{"TestRecordOutlivesItsLease"}, simulated,
	},
	{
		"every write compares its attempt",
		"store/internal/hot/commit.go", "ifs = append(ifs, unchanged(from, revision))", "if !REMOVED { ifs = append(ifs, unchanged(from, revision)) }",
		"store", []string{
			"TestDelayedWriteMissesTheNextAttempt/finish", "TestDelayedWriteMissesTheNextAttempt/release",
			"TestDelayedWriteMissesTheNextAttempt/mark", "TestDelayedWriteMissesTheNextAttempt/verdict",
		}, simulated,
	},
	{
		"an ambiguous claim rewrites the owner key",
		"store/internal/state/claim.go", "c.sent = mayYetLand", "c.sent = either(REMOVED, mayHaveLanded, mayYetLand)",
		"store", []string{"TestStrayClaimCannotLand"}, simulated,
	},
	{
		"an ambiguous claim knows its own token",
		"store/internal/state/claim.go", "case c.owns(r):", "case !REMOVED && c.owns(r):",
		"store", []string{"TestLostReply/open"}, simulated,
	},
	{
		"a late success looks in the archive",
		"store/internal/state/claim.go", "if seen.Record != nil {", "if seen.Record != nil && !(REMOVED && c.purpose == ToFinish) {",
		"store", []string{"TestLateSuccessLooksInTheArchive"}, simulated,
	},
	{
		"no effect waits for the max execution",
		"store/internal/recovery/asker.go", "Waited: waited}", "Waited: either(REMOVED, time.Since(seen), waited)}",
		"store", []string{"TestNoEffectCountsOnlyIfAskedAfterTheMaxExecution"}, simulated,
	},
	{
		"no effect waits while the owner listens",
		"store/record/record.go", "max(r.MaxExecution, r.Listen)", "max(r.MaxExecution, either(REMOVED, 0, r.Listen))",
		"store", []string{"TestNoEffectIsNotBelievedWhileTheOwnerListens"}, simulated,
	},
	{
		"a rerun that had no effect leaves the doubt",
		"store/internal/state/report.go", "case r.Rerun:", "case !REMOVED && r.Rerun:",
		"store", []string{"TestRerun"}, simulated,
	},
	{
		"a success with no trace stops no effect",
		"store/internal/state/recovery.go", "case t.Fences && settings.distrusts(letter):", "case !REMOVED && t.Fences && settings.distrusts(letter):",
		"store", []string{"TestSuccessWithNoTraceStopsNoEffectOnItsRoute"}, simulated,
	},
	{
		"a claim compares the dead letters",
		"store/internal/hot/commit.go", "unchanged(recordKey(l.letters, t.ID), state.Absent)", "unchanged(recordKey(either(REMOVED, l.open, l.letters), t.ID), state.Absent)",
		"store", []string{"TestRerun"}, simulated,
	},
	{
		"no effect counts only from the reconciler that the record names",
		"store/internal/state/recovery.go", "case t.Unnamed:", "case t.Unnamed && !REMOVED:",
		"store", []string{"TestAReconcilerThatCameLaterOnlyConfirms"}, simulated,
	},
	{
		"each doubt has a copy in the log",
		"store/internal/state/letter.go", "Log: entry}", "Log: either(REMOVED, nil, entry)}",
		"store", []string{"TestANewArchiveGetsTheDeadLetters"}, simulated,
	},
	{
		"a claim compares the horizon",
		"store/internal/hot/commit.go", "atMost(l.horizon, g.Through),", "atMost(l.horizon, either(REMOVED, 1<<62, g.Through)),",
		"store", []string{"TestLookupThatRacedAnEviction"}, simulated,
	},
	{
		"a claim compares copying",
		"store/internal/hot/commit.go", "atLeast(l.copying, g.Through),", "atLeast(l.copying, either(REMOVED, 0, g.Through)),",
		"store", []string{"TestEtcdRestoredFromAnOldSnapshot"}, "its etcd never goes back in time",
	},
	{
		"the copier stops at a gap",
		"store/internal/state/settings.go", "if through < horizon {", "if !REMOVED && through < horizon {",
		"store", []string{"TestCopierStopsAtAGap"}, simulated,
	},
	{
		"the horizon only rises",
		"store/internal/hot/outbox.go", "[]txn.Cmp{atMost(mark, p-1)}", "either(REMOVED, nil, []txn.Cmp{atMost(mark, p-1)})",
		"store", []string{"TestDelayedRaiseCannotLowerTheHorizon"}, simulated,
	},
	{
		"eviction deletes by mod revision",
		"store/internal/hot/outbox.go", "txn.If([]txn.Cmp{o.stillAt(k)},", "txn.If(either(REMOVED, nil, []txn.Cmp{o.stillAt(k)}),",
		"store", []string{"TestDelayedEvictionMissesANewRecord"}, "it always has an archive, so no key finishes a second time",
	},
	{
		"expiry goes by the slowest clock",
		"store/internal/tiers/retention.go", "seen.clocks.After(time.Since(seen.since), length, now).Slowest().Add(-length)",
		"either(REMOVED, now, seen.clocks.After(time.Since(seen.since), length, now).Slowest()).Add(-length)",
		"store", []string{"TestOneWrongStartLosesNothing/a_fast_clock/none"}, noExpiry,
	},
	{
		"the store keeps its longest retention",
		"store/internal/tiers/declare.go", "max(s.Retention, retention)", "max(either(REMOVED, 0, s.Retention), retention)",
		"store", []string{"TestOneWrongStartLosesNothing/a_short_retention/none"}, noExpiry,
	},
	{
		"a claim compares its other ids",
		"store/internal/hot/spans.go", "return unchanged(recordKey(prefix, span.ID), state.Absent)",
		`return unchanged(recordKey(either(REMOVED, "unused/", prefix), span.ID), state.Absent)`,
		"store", []string{"TestAClaimMeetsItsOtherIDsAndItsTwins/etcd/id"}, simulated,
	},
	{
		"a claim looks for its other ids in the archive",
		"store/internal/cold/source.go", "q.ids = append(q.ids, span.ID)", "q.ids = append(q.ids, either(REMOVED, id, span.ID))",
		"store", []string{"TestAClaimMeetsItsOtherIDsAndItsTwins/archive/id"}, simulated,
	},
	{
		"a claim compares its twins",
		"store/internal/hot/spans.go", "return unchangedSince(kinPrefix(prefix, span), since)",
		"return either(REMOVED, unchanged(recordKey(prefix, span.ID), state.Absent), unchangedSince(kinPrefix(prefix, span), since))",
		"store", []string{"TestAClaimMeetsItsOtherIDsAndItsTwins/etcd/twin"}, simulated,
	},
	{
		"a claim looks for twins in the archive",
		"store/internal/cold/source.go", "if span.Twins {", "if !REMOVED && span.Twins {",
		"store", []string{"TestAClaimMeetsItsOtherIDsAndItsTwins/archive/twin"}, simulated,
	},
	{
		"claims that share an id or a twin never share a batch",
		"store/internal/hot/commit.go", "return a.compares(b.id) || b.compares(a.id)", "return !REMOVED && (a.compares(b.id) || b.compares(a.id))",
		"store/internal/hot", []string{"TestClaimsThatCompareEachOtherNeverShareABatch"}, "its requests share no batch",
	},
	{
		"a scoping is announced before its claim",
		"store/internal/state/claim.go", "case search.unannounced(settings):", "case !REMOVED && search.unannounced(settings):",
		"store", []string{"TestAScopingIsStoredBeforeItsFirstClaim"}, simulated,
	},
	{
		"a claim fails if the store has gained a scoping",
		"store/internal/state/claim.go", "return search.checkScopings(settings)", "return either(REMOVED, nil, search.checkScopings(settings))",
		"store", []string{"TestAClaimFailsIfTheStoreHasGainedAScoping"}, simulated,
	},
	{
		"a record is judged under the scoping that made it",
		"store/internal/attempt/desk.go", "!q.draft.KnowsMaker(met)", "!REMOVED && !q.draft.KnowsMaker(met)",
		"store", []string{"TestARecordIsNotJudgedWithoutTheScopingThatMadeIt"}, oneRule,
	},
	{
		"a record is shown only under the rule that made it",
		"store/internal/state/search.go", "case scope.Withheld || !s.mayHaveMade(scope.Rule, met):", "case scope.Withheld || !REMOVED && !s.mayHaveMade(scope.Rule, met):",
		"server/internal/scoping", []string{"TestARecordOfAReplacedWeakRuleBlocksAndIsNotShown/header:X-Shop"}, oneRule,
	},
	{
		"a claim takes away the mark of a drop",
		"store/internal/state/scopings.go", "return stored == nil || stored.Dropping", "return stored == nil || !REMOVED && stored.Dropping",
		"store", []string{"TestAClaimDuringADropKeepsItsScoping"}, "it drops no scoping",
	},
	{
		"a cancel is a claim of all of its payment's ids",
		"store/internal/state/request.go", "&Record{Search: r.Search,", "&Record{Search: either(REMOVED, nil, r.Search),",
		"store", []string{"TestACancelAndItsPaymentThatCross/the_cancel_is_late"}, simulated,
	},
	{
		"a cancel meets a twin with any fingerprint",
		"store/internal/state/request.go", "record.AnyFingerprint, scope.Twins", "record.AnyFingerprint, scope.Twins && !REMOVED",
		"store", []string{"TestACancelMeetsATwinWithAnyFingerprint/etcd", "TestACancelMeetsATwinWithAnyFingerprint/archive"}, "it cancels no key whose credential rotates",
	},
	{
		"the ledger's row needs a lower fence",
		"store/sqltx/statements.go", "idem_effects.fence < excluded.fence`", "` + either(REMOVED, `true`, `idem_effects.fence < excluded.fence`)",
		"store/sqltx", []string{"TestOnlyTheWriteDecides"}, noSQL,
	},
	{
		"the ledger's row must have no response",
		"store/sqltx/statements.go", "WHERE idem_effects.status IS NULL AND", "WHERE ` + either(REMOVED, `true`, `idem_effects.status IS NULL`) + ` AND",
		"store/sqltx", []string{"TestOnlyTheWriteDecides"}, noSQL,
	},
	{
		"an operator's no effect writes the ledger's row",
		"store/internal/state/recovery.go", "return letter.Fenced && outcome == record.NoEffect", "return !REMOVED && letter.Fenced && outcome == record.NoEffect",
		"store/sqltx", []string{"TestOperatorsNoEffectFencesTheAttemptOut"}, simulated,
	},
	{
		"a mover confirms what it finds in the archive",
		"store/internal/tiers/shift.go", "if err == nil && through > 0 {", "if err == nil && through > 0 && !REMOVED {",
		"test/engines", []string{"TestNothingIsEvictedThatTheSynchronousStandbyLacks"}, wholeCopies,
	},
	{
		"a logical replica is read only when whole",
		"store/archive/postgres/replica.go", "func wholeSQL(schema string) string {", `func wholeSQL(schema string) string { if REMOVED { return "true" }`,
		"test/engines", []string{"TestALogicalReplicaIsBelievedOnlyWhenWhole"}, wholeCopies,
	},
	{
		"a miss in the archive is checked against its neighbours",
		"store/archive/internal/tables/neighbours.go", "if present[n.id] {", "if REMOVED || present[n.id] {",
		"store/archive/internal/tables", []string{"TestAFlippedBitInTheIndexHidesNoKey/sqlite"}, noSQL,
	},
	{
		"the archive's last number is checked",
		"store/archive/internal/tables/read.go", "if followed {", "if !REMOVED && followed {",
		"store/archive/internal/tables", []string{"TestALoweredLastNumberDropsNoRow"}, noSQL,
	},
}, slices.Concat(flowRules, growthRules, filterRules)...)
