package rules

var flowRules = []rule{
	{
		"a step's write compares its flow's record",
		"store/internal/hot/commit.go", "append(ifs, flowIfs...)", "append(either(REMOVED && stepOnly, nil, ifs), flowIfs...)",
		"store/flow", []string{"TestAFlowThatBeganNoStepIsFreedAndCannotBeginOne"}, simulated,
	},
	{
		"a flow's write compares its steps",
		"store/internal/hot/flows.go", "(steps, change.Since)}", "(steps, either(REMOVED, 1<<61, change.Since))}",
		"store/flow", []string{"TestFreeingFailsIfAStepHasBegunSince"}, simulated,
	},
	{
		"a lone writer compares its step",
		"store/internal/hot/flows.go", "int64(change.Since))}", "either(REMOVED, 1<<61, int64(change.Since)))}",
		"store/flow", []string{"TestADelayedBeginningDoesNotUndoAResult"}, simulated,
	},
	{
		"only a run in this process writes alone",
		"store/internal/attempt/steps.go", "Alone = s.fence != 0 &&", "Alone = (REMOVED || s.fence != 0) &&",
		"store/flow", []string{"TestTwoStepsCannotBeginAtOnce"}, "its clients begin one step at a time",
	},
	{
		"a flow that has a step is never freed",
		"store/internal/state/flow.go", "case len(f.Steps) == 0:", "case REMOVED && d.Outcome != record.Executed || len(f.Steps) == 0:",
		"store/flow", []string{"TestFreeingFailsIfAStepHasBegunSince"}, simulated,
	},
	{
		"a step's result needs its own beginning",
		"store/internal/state/stepverdict.go", "case s != nil && s.Token.Equal(token) &&", "case s != nil && (REMOVED || s.Token.Equal(token)) &&",
		"store/flow", []string{"TestALateResultDoesNotReplaceALaterBeginning"}, simulated,
	},
	{
		"only an overtaken run's result is a conflict",
		"store/internal/state/overtaken.go", "if !overtaken {", "if !REMOVED && !overtaken {",
		"store/internal/state", []string{"TestOnlyAnOvertakenRunsResultIsAConflict"}, simulated,
	},
	{
		"a step in doubt is not begun again",
		"store/internal/state/step.go", "case req.RerunWindow > 0 && s.Fence <", "case REMOVED, req.RerunWindow > 0 && s.Fence <",
		"store/flow", []string{"TestACrashAnywhereIsFinishedWithNoCaller/after_the_effect"}, simulated,
	},
	{
		"a step's ticket waits for its timer",
		"store/internal/attempt/steps.go", "if ranOut {", "if REMOVED || ranOut {",
		"store/flow", []string{"TestNotFoundIsNotBelievedWhileTheStepMayRun"}, simulated,
	},
	{
		"a run passes every stored step first",
		"store/internal/state/step.go", "	return s, s != nil", "	return either(REMOVED, nil, s), !REMOVED && s != nil",
		"store/flow", []string{"TestARenamedStepStopsTheFlow"}, simulated,
	},
	{
		"a step with no result stops its run",
		"store/internal/state/step.go", "}); s != nil {", "}); !REMOVED && s != nil {",
		"store/internal/state", []string{"TestAStepWithNoResultStopsItsRun"}, simulated,
	},
	{
		"a no effect that may be an echo is a doubt",
		"store/internal/state/stepverdict.go", "(!s.Echoing || d.Local)", "(REMOVED || !s.Echoing || d.Local)",
		"store/internal/state", []string{"TestADelayedNoEffectMissesTheNextBeginning"}, simulated,
	},
	{
		"only a verdict on the whole flow finishes it",
		"store/internal/state/flowverdict.go", "case res.WholeFlow:", "case REMOVED && s == nil || res.WholeFlow:",
		"store/internal/state", []string{"TestResolveFlow/a_repeat_skips_no_step"}, simulated,
	},
}
