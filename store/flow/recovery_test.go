package flow_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/storetest"
)

func TestACrashAnywhereIsFinishedWithNoCaller(t *testing.T) {
	t.Parallel()
	for name, at := range map[string]func(*shop) (map[string]func() error, string){
		"between steps":     func(s *shop) (map[string]func() error, string) { return s.before, "before b" },
		"before the effect": func(s *shop) (map[string]func() error, string) { return s.before, "b" },
		"after the effect":  func(s *shop) (map[string]func() error, string) { return s.after, "b" },
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			first := s.start(s.series(s.lookedUp(), abc...))
			hooks, step := at(s)
			s.hold(hooks, step, first.try)
			s.Crash(first.runner)
			s.start(s.series(s.lookedUp(), abc...)).requireFinished()
		})
	}
}

func TestAFlowThatBeganNoStepIsFreedAndCannotBeginOne(t *testing.T) {
	s := newShop(t)
	i, answer := s.start(s.series(nil, abc...)), make(chan error)
	release := s.hold(s.before, "before a", func() { _, err := i.run(); answer <- err })
	s.ExpireLease(i.runner)
	i.awaitState(0)
	release(nil)
	require.ErrorIs(t, <-answer, store.ErrInDoubt)
	assert.Empty(t, s.done())
	assert.Empty(t, s.stepKeys())
}

func TestARunThatLostItsFlowBeginsNoStep(t *testing.T) {
	s := newShop(t)
	i, answer := s.start(s.series(nil, abc...)), make(chan error)
	release := s.hold(s.before, "before b", func() { _, err := i.run(); answer <- err })
	releaseNext := s.hold(s.before, "before b", func() { s.ExpireLease(i.runner) })
	release(nil)
	require.ErrorIs(t, <-answer, store.ErrInDoubt)
	assert.Equal(t, []string{"a"}, s.done())
	releaseNext(nil)
	i.requireFinished()
}

func TestAStepInDoubtWaitsForItsLateResult(t *testing.T) {
	s := newShop(t)
	i := s.start(s.series(nil, abc...))
	release := s.hold(s.after, "b", i.try)
	s.ExpireLease(i.runner)
	assert.Contains(t, i.awaitState(store.InDoubt).Cause, `step "b" is in doubt`)
	_, err := i.run()
	require.ErrorIs(t, err, store.ErrInDoubt)
	assert.Equal(t, []string{"a", "b"}, s.done())
	release(nil)
	i.requireFinished()
}

func TestNotFoundIsNotBelievedWhileTheStepMayRun(t *testing.T) {
	s := newShop(t)
	i := s.start(s.series([]flow.StepOption{flow.Lookup(s.find)}, abc...))
	release := s.hold(s.before, "b", i.try)
	s.ExpireLease(i.runner)
	fence := i.await(func(r store.Record) bool { return r.Finished() || len(r.Steps) == 2 && r.Fence > r.Steps[1].Fence }).Fence
	i.await(func(r store.Record) bool { return r.Fence > fence || r.Finished() })
	assert.Equal(t, []string{"a"}, s.done())
	release(nil)
	i.requireFinished()
}

func TestALateResultDoesNotReplaceALaterBeginning(t *testing.T) {
	s := newShop(t)
	i, answer := s.start(s.series(nil, abc...)), make(chan error)
	release := s.hold(s.before, "b", func() { _, err := i.run(); answer <- err })
	s.ExpireLease(i.runner)
	i.awaitState(store.InDoubt)
	require.ErrorIs(t, i.resolve(noEffect), store.ErrTooEarly)
	releaseNext := s.hold(s.before, "b", func() { assert.NoError(t, i.resolve(noEffect, force)) })
	release(nil)
	require.ErrorIs(t, <-answer, store.ErrInDoubt)
	assert.Equal(t, "begun", i.awaitState(store.Processing).Steps[1].State.String())
	releaseNext(nil)
	i.awaitState(store.Completed)
	log, err := i.runner.Store().Log(t.Context(), i.id())
	require.NoError(t, err)
	assert.Equal(t, store.LogConflict, log[len(log)-1].Kind, "the operator was wrong, and is told")
}

func TestRerunKeepsTheStepsKey(t *testing.T) {
	s := newShop(t)
	s.after["b"] = func() error { return errTimeout }
	i := s.start(s.series([]flow.StepOption{flow.Rerun(time.Hour)}, abc...))
	i.try()
	i.awaitState(store.Completed)
	assert.Equal(t, []string{"a", "b", "b", "c"}, s.done())
	assert.Len(t, s.byKey, 3)
}

func TestARenamedStepStopsTheFlow(t *testing.T) {
	s := newShop(t)
	first := s.start(s.series(nil, abc...))
	s.hold(s.before, "before c", first.try)
	s.Crash(first.runner)
	renamed := s.start(s.series(nil, "a", "bee", "c"))
	require.Contains(t, renamed.await(func(r store.Record) bool { return r.State != store.Processing }).Cause, `stored step "b"`)
	require.ErrorContains(t, renamed.resolve(noEffect, force), "never freed")
	s.Crash(renamed.runner)

	rolledBack := s.start(s.series(nil, abc...))
	_, err := rolledBack.runner.Store().Resume(t.Context(), rolledBack.id())
	require.NoError(t, err)
	rolledBack.requireFinished()
}

func TestAnOperatorSettlesAStep(t *testing.T) {
	s := newShop(t)
	s.after["b"] = func() error { return errTimeout }
	i := s.start(s.series(nil, abc...))
	i.try()
	i.awaitState(store.InDoubt)
	require.ErrorIs(t, i.resolve(executed(`"b done"`), func(r *store.Resolution) { r.Step = "a" }), store.ErrNotInDoubt)
	require.NoError(t, i.resolve(executed(`"b done"`), func(r *store.Resolution) { r.Step = "b" }))
	i.requireFinished()
}

func TestAnOperatorFinishesAWholeFlow(t *testing.T) {
	s := newShop(t)
	s.after["b"] = func() error { return errTimeout }
	i := s.start(s.series(nil, abc...))
	i.try()
	require.NoError(t, i.resolve(executed(`["by hand"]`), func(r *store.Resolution) { r.WholeFlow = true }))
	got, err := i.run()
	require.NoError(t, err)
	assert.Equal(t, []string{"by hand"}, got)
	assert.Empty(t, s.stepKeys())
}

func TestARestoredFlowIsLeftToAnOperator(t *testing.T) {
	s := newShop(t)
	first := s.start(s.series(nil, abc...))
	release := s.hold(s.before, "before b", first.try)
	var backup bytes.Buffer
	_, err := first.runner.Store().Backup(t.Context(), &backup)
	require.NoError(t, err)
	release(nil)
	first.requireFinished()

	s.Env = storetest.NewEnv(t)
	_, err = store.Restore(t.Context(), s.Client(), s.Archive(), store.Config{}, &backup)
	require.NoError(t, err)
	restored := s.start(s.series(nil, abc...))
	assert.Contains(t, restored.awaitState(store.InDoubt).Cause, "steps were lost")
	_, err = restored.run()
	require.ErrorIs(t, err, store.ErrInDoubt)
	assert.Equal(t, abc, s.done())
}

func TestAnOverdueRunIsResumed(t *testing.T) {
	s := newShop(t)
	i := s.start(s.series(nil, abc...), flow.MaxExecution(2*time.Second))
	s.hold(s.before, "before c", i.try)
	i.requireFinished()
}
