package rules

const noMoves = "its store keeps one archive and one etcd"

var growthRules = []rule{
	{
		"a move's switch compares the horizon",
		"store/internal/hot/marks.go", "atMost(m.keys.horizon, through)", "atMost(m.keys.horizon, either(REMOVED, 1<<61, through))",
		"store", []string{"TestAMoveThatRacedAnEviction"}, noMoves,
	},
	{
		"a target's position moves only at the end of a pass",
		"store/internal/tiers/transfer_pass.go", "Through: target.CopiedThrough}", "Through: either(REMOVED, source.CopiedThrough, target.CopiedThrough)}",
		"store", []string{"TestAnInterruptedMoveGoesOn"}, noMoves,
	},
	{
		"each write to a target compares its last row",
		"store/archive/internal/tables/write.go", "if batch.Last != nil && *batch.Last", "if !REMOVED && batch.Last != nil && *batch.Last",
		"store", []string{"TestAMoveNoticesThatItsTargetLostCommits"}, noMoves,
	},
	{
		"a move goes on only from an attempt that both archives have",
		"store/internal/tiers/transfer_pass.go", "err != nil || row.ID == want.ID", "REMOVED || err != nil || row.ID == want.ID",
		"store", []string{"TestAMoveRefusesAnArchiveThatWentBack"}, noMoves,
	},
	{
		"a move copies no damaged row",
		"store/internal/tiers/transfer_pass.go", "err != nil {\n\t\t\treturn unfitToMove(err)\n\t\t}\n\t\tp.batch.Rows",
		"!REMOVED && err != nil {\n\t\t\treturn unfitToMove(err)\n\t\t}\n\t\tp.batch.Rows",
		"store", []string{"TestAMoveCopiesNoDamage"}, noMoves,
	},
	{
		"a move copies an id's whole log at once",
		"store/internal/tiers/transfer_pass.go", "if !yield(row, err) {", "if (!REMOVED || row.Kind != record.LogErased) && !yield(row, err) {",
		"store", []string{"TestASecondErasureReachesAMovesTarget"}, noMoves,
	},
	{
		"a move takes only an empty archive",
		"store/internal/tiers/transfer.go", "if t.Settings.Current().MovingTo != t.identity {", "if !REMOVED && t.Settings.Current().MovingTo != t.identity {",
		"store", []string{"TestAMoveTakesOnlyAnEmptyArchive"}, noMoves,
	},
	{
		"a restore gives a move up",
		"store/internal/tiers/reopen.go", `s.MovingTo = ""`, `s.MovingTo = either(REMOVED, s.MovingTo, "")`,
		"store", []string{"TestAMoveTakesOnlyAnEmptyArchive"}, noMoves,
	},
	{
		"a reopen refuses an archive that the store has left",
		"store/internal/tiers/reopen.go", "case marks.Settings.HasLeft(", "case !REMOVED && marks.Settings.HasLeft(",
		"store", []string{"TestReopenDoesNotGoBackToAnArchiveThatWasLeft"}, noMoves,
	},
	{
		"an archive that was left says so itself",
		"store/internal/tiers/reopen.go", "archived != nil && archived.HasLeft(", "!REMOVED && archived != nil && archived.HasLeft(",
		"store", []string{"TestReopenDoesNotGoBackToAnArchiveThatWasLeft"}, noMoves,
	},
	{
		"a lone server grows only with peers to ask",
		"store/embedded/grow.go", "if len(c.Peers) == 1 {", "if !REMOVED && len(c.Peers) == 1 {",
		"store/embedded", []string{"TestALoneServerGrowsOnlyWithPeersToAsk"}, noMoves,
	},
	{
		"a lone server does not grow beside its peers' cluster",
		"store/embedded/grow.go", "if a.members != nil {", "if !REMOVED && a.members != nil {",
		"store/embedded", []string{"TestALoneServerJoinsNoCluster"}, noMoves,
	},
	{
		"a gateway makes no second store in an embedded cluster",
		"cmd/idem/internal/backend/create.go", "; !ours {", "; REMOVED || !ours {",
		"cmd/idem/internal/backend", []string{"TestAGatewayMakesNoSecondStore"}, noMoves,
	},
}
