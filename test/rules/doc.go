// Package rules shows that the protocol's tests can fail. It runs idem with one safety
// rule removed at a time, and expects the test of that rule to notice, and the simulator
// too if it models the rule:
//
//	IDEM_RULES=1 go test ./test/rules -v -parallel 8
//
// Some of those tests fail only when a wait runs out, so it pays to run many at once.
//
// Below, a test is in package store unless another is named.
//
// # The rules
//
//   - The record is never on a lease. Otherwise expiry erases the only sign of a charge
//     (TestRecordOutlivesItsLease).
//   - Each finish, release, mark and verdict compares its attempt. Otherwise a delayed one hits the
//     next attempt (TestDelayedWriteMissesTheNextAttempt).
//   - After a claim with no reply, the owner key is rewritten. Otherwise a stray copy lands later,
//     and nobody runs it (TestStrayClaimCannotLand).
//   - A claim recognises its own token. Otherwise it waits for itself (TestLostReply).
//   - A late success claims its key like any request. Otherwise it finishes an archived key a
//     second time (TestLateSuccessLooksInTheArchive).
//   - An unfenced "no effect" counts only if asked for after the max execution. Otherwise "not yet"
//     is taken for "never" (TestNoEffectCountsOnlyIfAskedAfterTheMaxExecution).
//   - Nor does it count while the owner listens for overdue work. Otherwise a slow success follows
//     the retry that replaced it (TestNoEffectIsNotBelievedWhileTheOwnerListens).
//   - "No effect" counts only from the reconciler that the record names. Otherwise one that never
//     sees the work frees its key (TestAReconcilerThatCameLaterOnlyConfirms).
//   - A claim compares the dead letters too. Otherwise a retry runs beside its dead letter
//     (TestRerun).
//   - Each doubt has a copy in the log, which the archive keeps while it is open. Otherwise after a
//     loss of etcd, an old dead letter runs again (TestDeadLettersOutliveEtcd,
//     TestANewArchiveGetsTheDeadLetters).
//   - A rerun's "no effect" leaves the key in doubt. Otherwise the attempt before it is forgotten,
//     though it may have charged (TestRerun).
//   - A success with no row ends the belief in "no effect" on its route. Otherwise a handler that
//     skips the ledger is always freed (TestSuccessWithNoTraceStopsNoEffectOnItsRoute).
//   - The ledger's row is written only over a lower fence with no response. Otherwise a fenced
//     attempt commits (TestOnlyTheWriteDecides in store/sqltx).
//   - An operator's "no effect" writes that row too. Otherwise a fenced attempt commits
//     (TestOperatorsNoEffectFencesTheAttemptOut in store/sqltx).
//   - A claim compares horizon with what the archive had. Otherwise an evicted key looks free
//     (TestLookupThatRacedAnEviction).
//   - A claim compares copying too. Otherwise a restored etcd runs keys that it forgot
//     (TestEtcdRestoredFromAnOldSnapshot).
//   - The copier stops if the archive ends before horizon. Otherwise it copies past the loss, and
//     hides it (TestCopierStopsAtAGap).
//   - horizon only rises. Otherwise a delayed write makes evicted keys look free
//     (TestDelayedRaiseCannotLowerTheHorizon).
//   - A mover commits once before it evicts what it found in the archive. Otherwise a commit that
//     no standby confirmed is lost in a failover
//     (TestNothingIsEvictedThatTheSynchronousStandbyLacks in test/engines).
//   - A logical replica is read only once it has copied every table. Otherwise its progress vouches
//     for receipts that it lacks (TestALogicalReplicaIsBelievedOnlyWhenWhole in test/engines).
//   - A miss in the archive is checked against its neighbours in the index. Otherwise one flipped
//     bit runs a key again (TestAFlippedBitInTheIndexHidesNoKey in store/archive/internal/tables).
//   - No row may follow the one that is said to be last. Otherwise after one flipped bit, each new
//     receipt is dropped as a duplicate (TestALoweredLastNumberDropsNoRow in
//     store/archive/internal/tables).
//   - The filter of archived keys gets each key that is copied, also while it is being built, and
//     is asked for each id of a request. Otherwise an evicted key looks new
//     (TestTheFilterSparesOnlyNewKeys, TestTheFilterHasAKeyThatWasCopiedWhileItWasBuilt,
//     TestTheFilterMeetsOtherIDsAndTwins).
//   - It vouches only for the batches that it saw. Otherwise it lacks the keys of another mover
//     (TestAFilterVouchesForNothingPastABatchThatItMissed in store/internal/cold).
//   - It answers only while the archive is seen to be as it knows it. Otherwise a paused server runs
//     a key of the store that replaced it (TestAFilterAnswersOnlyWhileTheArchiveIsAsItKnowsIt in
//     store/internal/cold).
//   - It is built only from an index that has every row. Otherwise a lost page hides its keys
//     (TestKeysListsEveryRow in store/archive/internal/tables).
//   - A new index ends it. Otherwise it goes on hiding a key that the repair has brought back
//     (TestANewIndexEndsTheFilterOfTheOldOne).
//   - A move's switch compares horizon. Otherwise a key that was evicted after the last pass is in
//     neither tier (TestAMoveThatRacedAnEviction).
//   - The new archive's position moves only at the end of a pass. Otherwise a move that is cut
//     short vouches for rows that it lacks (TestAnInterruptedMoveGoesOn).
//   - Each write to it compares its last row. Otherwise commits that a failover lost leave a gap
//     (TestAMoveNoticesThatItsTargetLostCommits).
//   - A move goes on only from an attempt that both archives have. Otherwise after the old one went
//     back to a copy, its new rows are skipped (TestAMoveRefusesAnArchiveThatWentBack).
//   - It copies no damaged row, and each id's whole log at once. Otherwise a repair or a second
//     erasure misses the new archive (TestAMoveCopiesNoDamage,
//     TestASecondErasureReachesAMovesTarget).
//   - It takes only an empty archive, and a restore gives it up. Otherwise a restored copy takes
//     over the live store's archive (TestAMoveTakesOnlyAnEmptyArchive).
//   - A reopen refuses an archive that the store has left, also if etcd is lost. Otherwise the old
//     flags drop every key since the move (TestReopenDoesNotGoBackToAnArchiveThatWasLeft).
//   - A lone server grows only if it lists other peers, and none answers with a cluster. Otherwise
//     it serves beside their cluster, now or after losing its disk
//     (TestALoneServerGrowsOnlyWithPeersToAsk, TestALoneServerJoinsNoCluster in store/embedded).
//   - A gateway makes no second store in an embedded cluster. Otherwise with a mistyped namespace
//     it runs every retry again (TestAGatewayMakesNoSecondStore in cmd/idem/internal/backend).
//   - Eviction deletes by mod revision. Otherwise a delayed delete removes a newer record
//     (TestDelayedEvictionMissesANewRecord).
//   - A claim compares its ids under the other scopings, and looks for them in the archive.
//     Otherwise a retry runs again after a change of settings
//     (TestAClaimMeetsItsOtherIDsAndItsTwins).
//   - It does both for its twins too. Otherwise a retry runs again after a rotation
//     (TestAClaimMeetsItsOtherIDsAndItsTwins).
//   - Claims that share an id or a twin never share a batch. Otherwise etcd compares before it
//     writes, so both land (TestClaimsThatCompareEachOtherNeverShareABatch in store/internal/hot).
//   - A scoping is stored before its first claim. Otherwise other instances don't look for its
//     records (TestAScopingIsStoredBeforeItsFirstClaim).
//   - A claim fails if the store has gained a scoping since its request was evaluated. Otherwise it
//     misses that scoping's record (TestAClaimFailsIfTheStoreHasGainedAScoping).
//   - So does a request that meets a record of such a scoping. Otherwise a retry is taken for a
//     mismatch, or shown another rule's record (TestARecordIsNotJudgedWithoutTheScopingThatMadeIt).
//   - A record is shown only under the tenant rule that made it. Otherwise two rules give one name
//     to different callers (TestARecordOfAReplacedWeakRuleBlocksAndIsNotShown in
//     server/internal/scoping).
//   - A cancel is a claim of all of its payment's ids. Otherwise each lands under its own scoping,
//     and both win (TestACancelAndItsPaymentThatCross).
//   - A cancel meets a twin with any fingerprint. Otherwise a payment from before a rotation is
//     called cancelled (TestACancelMeetsATwinWithAnyFingerprint).
//   - A drop marks its scoping first, and a claim takes the mark away. Otherwise a scoping is
//     dropped under a running payment (TestAClaimDuringADropKeepsItsScoping).
//   - A step's write compares its flow's record. Otherwise a run that has lost its flow begins a
//     step (TestAFlowThatBeganNoStepIsFreedAndCannotBeginOne in store/flow).
//   - A flow's write compares its steps, and one that has a step is never freed. Otherwise a caller
//     who was told that nothing started is charged (TestFreeingFailsIfAStepHasBegunSince in
//     store/flow).
//   - A run that alone writes its steps compares the one that it writes. Otherwise a delayed copy
//     undoes a result (TestADelayedBeginningDoesNotUndoAResult in store/flow).
//   - A run through the key API compares them all. Otherwise it begins two at once
//     (TestTwoStepsCannotBeginAtOnce in store/flow).
//   - A step's result is stored only over its own beginning. Otherwise a late verdict settles the
//     next one (TestALateResultDoesNotReplaceALaterBeginning in store/flow).
//   - A late result is a conflict only from a run that began the step. Otherwise a slow look-up
//     raises a false alarm (TestOnlyAnOvertakenRunsResultIsAConflict in store/internal/state).
//   - A step in doubt is not begun again without a verdict. Otherwise it runs twice
//     (TestACrashAnywhereIsFinishedWithNoCaller in store/flow).
//   - A look-up's "not found" counts only after the step's timer. Otherwise "not yet" is taken for
//     "never" (TestNotFoundIsNotBelievedWhileTheStepMayRun in store/flow).
//   - A run comes to every stored step before it begins another. Otherwise a renamed step runs
//     twice (TestARenamedStepStopsTheFlow in store/flow).
//   - A step with no result stops its run. Otherwise an ignored error skips it
//     (TestAStepWithNoResultStopsItsRun in store/internal/state).
//   - In the key API, a no_effect that may be about an earlier beginning is a doubt. Otherwise its
//     delayed copy frees a running step (TestADelayedNoEffectMissesTheNextBeginning in
//     store/internal/state).
//   - Only a verdict that says so is about the whole flow. Otherwise a step's verdict, given twice,
//     skips the rest (TestResolveFlow in store/internal/state).
//
// test/checkout kills and pauses real processes at 22 points of a five-step flow, and kills their
// resumers too. TestKillDuringCopyAndEviction kills a real process after each write of a copy and
// of an eviction. TestReplica stalls and kills real PostgreSQL servers.
// TestALoneServerGrowsUnderLoad in test/e2e takes a server through a reload, a move that is killed
// halfway, three members and two gateways, while Stripe's SDK pays.
//
// # More rules of sqltx
//
// Their tests are in store/sqltx.
//
//   - A write needs no row, or one with no response and a lower fence (TestOnlyTheWriteDecides,
//     TestStalledWorkIsFencedOutAtEveryIsolation).
//   - The reconciler sees a commit that it waited for (TestReconcilerWaitsForAnUncommittedRow).
//   - A fence is durable (TestFenceSurvivesACrashOfAnAsynchronousServer).
//   - Only a route that names the database is freed (TestServeFreesAKeyOnlyForARouteThatNamesIt).
//   - No statement runs outside the transaction (TestNothingCommitsAfterSQLiteRollsBack,
//     TestWorkCannotEndItsTransaction).
//   - No database answers for another (TestDoAnswersOnlyToItsOwnDatabase,
//     TestServeRefusesARouteOfAnotherDatabase).
//   - A pooler's connections are left as they were (TestThroughPgBouncer).
//   - Blanking frees no key (TestBlankKeepsTheKeyUsed).
//
// # Tests of the guarantees
//
// docs/guarantees.md states the guarantees and their edges.
//
//   - Once: TestDuplicatesRunOnceAndShareTheAnswer, TestRecordOutlivesItsLease,
//     TestHeartbeatHoldsTheLockPastTheTTL; TestSIGKILL and TestSIGSTOPPastTheLease in test/crash;
//     TestFaults in test/faults.
//   - One record: TestARetryReplaysAcrossAChangeAndItsRollback,
//     TestARotatedCredentialDoesNotRunARandomKeyAgain in server/internal/scoping.
//   - Same answer: TestReplayIsExact, TestAnswerIsDurableBeforeItIsGiven,
//     TestLateCallerGetsTheVerdictsResponse.
//   - One winner: TestACancelAndItsPaymentThatCross; TestOfACancelAndItsPaymentExactlyOneWins in
//     server/client.
//   - Fail closed: TestStoreDownBeforeAndAfter, TestArchiveDown,
//     TestArchiveRestoredFromAnOldBackup, TestEtcdWiped, TestFullEtcd.
//   - Nothing stuck unseen: TestBrokenWorkIsInDoubt, TestOverdueWorkIsInDoubtUntilItsLateResult,
//     TestRemoteClaimLapses, TestRecoveryPassesToAnotherProcess.
//   - No leak: TestScopesAreSeparate, TestOneTenantCannotStarveTheOthers.
//
// # Tests of the edges
//
//   - Of a wrong "no effect": TestStaleOwnerLeavesTheNextAttemptAlone.
//   - Of a refusal that frees its key: TestPolicy in store/protocol.
//   - Of the end of listening: TestListeningIsBounded; TestLateAnswersAreHeard in server/gateway.
//   - Of a new sqltx route: TestASuccessWithNoRowStopsNoEffect in test/crash.
//   - Of a key that is lost with its only copy: TestEtcdRestoredFromAnOldSnapshot.
//   - Of an unseen loss of etcd: TestDeclaredRestoreRaisesTheFences.
//   - Of a tenant's share: TestATenantsOpenClaimsHaveAShare.
//   - Of a data directory that goes back: TestFencesRiseAfterTheDirectoryGoesBackToACopy in
//     test/e2e.
//   - Of archive none: TestArchiveNoneForgetsAfterTheRetention, TestOneWrongStartLosesNothing.
//   - Of a rerun: TestRerun.
//   - Of a step's Within: TestSIGSTOPPastTheLease in test/checkout.
//   - Of a store that is created by mistake: TestAMissingVolumeOrNamespaceIsRefused in test/e2e.
//   - Of etcd down when work ends: TestStoreDownBeforeAndAfter.
//   - Of a guessable key under api-key: TestAGuessableKeyIsKeptApart in server/internal/scoping.
//   - Of a dropped scoping: TestDropping in server/internal/scoping.
//   - Of a cancel under other scopings: TestACancelGoesByTheKeyThatEachScopingReads in
//     server/internal/scoping.
//   - Of a forged webhook: TestRoutesOfTheRecipes in test/examples.
//   - Of tenant functions in Go: TestSettingsMustAgree.
package rules
