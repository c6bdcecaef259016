package rules

const soundIndex = "its archive has no index that could be damaged"

var filterRules = []rule{
	{
		"the filter gets each key that is copied",
		"store/internal/cold/filter.go", "if f.keys != nil {", "if !REMOVED && f.keys != nil {",
		"store", []string{"TestTheFilterSparesOnlyNewKeys"}, simulated,
	},
	{
		"the filter gets the keys that were copied while it was built",
		"store/internal/cold/filter.go", "if f.building {", "if !REMOVED && f.building {",
		"store", []string{"TestTheFilterHasAKeyThatWasCopiedWhileItWasBuilt"}, simulated,
	},
	{
		"the filter is asked for each id of a request",
		"store/internal/cold/filter.go", "if f.keys.mayHave(KeyHash(need.Spans", "if !REMOVED && f.keys.mayHave(KeyHash(need.Spans",
		"store", []string{"TestTheFilterMeetsOtherIDsAndTwins"}, "the ids of its requests differ in their scope, and never in their key",
	},
	{
		"the filter vouches only for the batches that it saw",
		"store/internal/cold/filter.go", "if f.through == state.Position(b.From) {", "if REMOVED || f.through == state.Position(b.From) {",
		"store/internal/cold", []string{"TestAFilterVouchesForNothingPastABatchThatItMissed"}, "a copier that misses a batch starts over, with a new filter",
	},
	{
		"the filter answers only while the archive is seen",
		"store/internal/cold/filter.go", "time.Since(f.seenAt) > FilterTrust", "!REMOVED && time.Since(f.seenAt) > FilterTrust",
		"store/internal/cold", []string{"TestAFilterAnswersOnlyWhileTheArchiveIsAsItKnowsIt"}, "the claim's guard also refuses an answer that is stale",
	},
	{
		"the filter is built only from a whole index",
		"store/archive/internal/tables/keys.go", "if count != last {", "if !REMOVED && count != last {",
		"store/archive/internal/tables", []string{"TestKeysListsEveryRow"}, soundIndex,
	},
	{
		"a new index ends the filter",
		"store/internal/cold/filter.go", "f.listed == f.seen", "(REMOVED || f.listed == f.seen)",
		"store", []string{"TestANewIndexEndsTheFilterOfTheOldOne"}, soundIndex,
	},
}
