package flow_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func wholeFlow(r *store.Resolution) { r.WholeFlow = true }

// stuck returns a flow that is a dead letter, after the effect of step b.
func (s *shop) stuck() *instance {
	s.after["b"] = func() error { return errTimeout }
	i := s.start(s.series(nil, abc...))
	i.try()
	i.awaitState(store.InDoubt)
	return i
}

func TestARetryTakesOverADeadLetter(t *testing.T) {
	s := newShop(t)
	first := s.start(s.series(nil, abc...))
	s.hold(s.before, "before c", first.try)
	s.Crash(first.runner)
	renamed := s.start(s.series(nil, "a", "bee", "c"))
	renamed.awaitState(store.InDoubt)
	s.Crash(renamed.runner)

	rolledBack := s.start(s.series(nil, abc...))
	_, err := rolledBack.run()
	require.NoError(t, err)
	rolledBack.requireFinished()
}

func TestClosingAFlowLeavesNoStepBehind(t *testing.T) {
	s := newShop(t)
	i := s.stuck()
	closes := func(r *store.Resolution) { r.Close = true }
	require.ErrorIs(t, i.resolve(store.Verdict{}, closes, force), store.ErrInvalid)
	require.NoError(t, i.resolve(store.Verdict{}, closes, wholeFlow))
	assert.Len(t, i.await(func(r store.Record) bool { return r.Finished() }).Steps, 2)
	assert.Empty(t, s.stepKeys())
	_, err := i.run()
	require.ErrorIs(t, err, store.ErrInDoubt)
	assert.Equal(t, []string{"a", "b"}, s.done())
}

func TestAMistypedResultIsReplaced(t *testing.T) {
	s := newShop(t)
	i := s.stuck()
	require.NoError(t, i.resolve(executed(`b done`)))
	i.await(func(r store.Record) bool { return r.Cause != "" && r.Cause != "it waits to be resumed" })
	testenv.Await(t, func() bool { // It is refused while a run holds the flow.
		return i.resolve(executed(`"b done"`), force, func(r *store.Resolution) { r.Step = "b" }) == nil
	})
	i.requireFinished()
}

func TestAfterAReopenOnlyAnOperatorSettlesAFlow(t *testing.T) {
	t.Parallel()
	for name, isLost := range map[string]bool{"etcd is lost": true, "etcd is restored": false} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.HotWindow = time.Second }))
			first := s.stuck()
			// The verdict on a step must not pass for one that has freed the key.
			s.hold(s.before, "before b", func() { assert.NoError(t, first.resolve(noEffect, force)) })
			client := s.Client()
			testenv.Await(t, func() bool {
				left, err := client.Get(t.Context(), store.Prefix(store.DefaultNamespace)+"log/", clientv3.WithPrefix(), clientv3.WithCountOnly())
				return err == nil && left.Count == 0
			}, "the log to reach the archive")
			s.Crash(first.runner)
			if isLost {
				_, err := s.Client().Delete(t.Context(), store.Prefix(store.DefaultNamespace), clientv3.WithPrefix())
				require.NoError(t, err)
			}
			_, err := store.Reopen(t.Context(), s.Client(), s.Archive(), store.Config{}, record.ReopenOptions{EtcdRestored: !isLost})
			require.NoError(t, err)

			i := s.start(s.series(nil, abc...))
			letter := i.awaitState(store.InDoubt)
			assert.True(t, letter.StepsLost)
			assert.Equal(t, isLost, len(letter.Steps) == 2, "the log has the steps of its last doubt")
			_, err = i.run()
			require.ErrorIs(t, err, store.ErrInDoubt)
			_, err = i.runner.Store().Resume(t.Context(), i.id())
			require.ErrorIs(t, err, store.ErrInvalid)
			require.ErrorIs(t, i.resolve(noEffect, force), store.ErrInvalid)
			require.NoError(t, i.resolve(executed(`["by hand"]`), wholeFlow))
			assert.Equal(t, []string{"a", "b"}, s.done())
		})
	}
}
