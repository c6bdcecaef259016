package rules

const noFilter = "its look-ups all go to its archive, as they do on PostgreSQL"

var filterRules = []rule{
	{
		"the filter gets each key that is copied",
		"store/internal/cold/filter.go", "if f.keys != nil {", "if !REMOVED && f.keys != nil {",
		"store", []string{"TestTheFilterSparesOnlyNewKeys"}, noFilter,
	},
	{
		"the filter gets the keys that were copied while it was built",
		"store/internal/cold/filter.go", "if f.building {", "if !REMOVED && f.building {",
		"store", []string{"TestTheFilterHasAKeyThatWasCopiedWhileItWasBuilt"}, noFilter,
	},
	{
		"the filter is asked for each id of a request",
		"store/internal/cold/filter.go", "if f.keys.mayHave(KeyHash(need.Spans", "if !REMOVED && f.keys.mayHave(KeyHash(need.Spans",
		"store", []string{"TestTheFilterMeetsOtherIDsAndTwins"}, noFilter,
	},
	{
		"the filter vouches only for the batches that it saw",
		"store/internal/cold/filter.go", "if f.through == state.Position(b.From) {", "if REMOVED || f.through == state.Position(b.From) {",
		"store/internal/cold", []string{"TestAFilterVouchesForNothingPastABatchThatItMissed"}, noFilter,
	},
	{
		"the filter answers only while the archive is seen",
		"store/internal/cold/filter.go", "time.Since(f.seenAt) > FilterTrust", "!REMOVED && time.Since(f.seenAt) > FilterTrust",
		"store/internal/cold", []string{"TestAFilterAnswersOnlyWhileTheArchiveIsAsItKnowsIt"}, noFilter,
	},
	{
		"the filter is built only from a whole index",
		"store/archive/internal/tables/keys.go", "if count != last {", "if !REMOVED && count != last {",
		"store/archive/internal/tables", []string{"TestKeysListsEveryRow"}, noFilter,
	},
	{
		"a new index ends the filter",
		"store/internal/cold/filter.go", "f.listed == f.seen", "(REMOVED || f.listed == f.seen)",
		"store", []string{"TestANewIndexEndsTheFilterOfTheOldOne"}, noFilter,
	},
}
