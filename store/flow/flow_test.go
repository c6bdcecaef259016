package flow_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func (s *shop) stepKeys() string {
	resp, err := s.Client().Get(s.Context(), store.Prefix(store.DefaultNamespace)+"steps/", clientv3.WithPrefix())
	require.NoError(s, err)
	var all strings.Builder
	for _, kv := range resp.Kvs {
		all.Write(kv.Value)
	}
	return all.String()
}

func TestDuplicatesShareOneRun(t *testing.T) {
	s := newShop(t)
	instances := []*instance{s.start(s.series(nil, abc...)), s.start(s.series(nil, abc...))}
	var all sync.WaitGroup
	for n := range 8 {
		all.Go(func() {
			got, err := instances[n%2].run()
			assert.NoError(t, err)
			assert.Equal(t, receipt, got)
		})
	}
	all.Wait()
	assert.Equal(t, abc, s.done())
	_, err := instances[0].Run(t.Context(), "order-1", "another cart")
	assert.ErrorIs(t, err, store.ErrMismatch)

	r := instances[0].awaitState(store.Completed)
	require.Len(t, r.Steps, 3)
	assert.Equal(t, "b done", r.Steps[1].Name+" "+r.Steps[1].State.String())
	assert.Empty(t, s.stepKeys(), "the input and the results are dropped at the finish")

	_, err = instances[0].For("another shop").Run(t.Context(), "order-1", "another cart")
	assert.NoError(t, err)
}

func TestInputAndResultsAreEncrypted(t *testing.T) {
	keys, err := store.ParseKeyring(strings.Repeat("A", 43) + "=")
	require.NoError(t, err)
	s := newShop(t, storetest.WithConfig(func(c *store.Config) { c.Keys = keys }))
	first := s.start(s.series(nil, abc...))
	s.hold(s.before, "before b", first.try)
	stored := s.stepKeys()
	assert.NotEmpty(t, stored)
	assert.NotContains(t, stored, "cart")
	assert.NotContains(t, stored, "a done")
	s.Crash(first.runner)
	s.start(s.series(nil, abc...)).requireFinished()
}

func TestADeclineIsAResultAndUndoingIsMoreSteps(t *testing.T) {
	s := newShop(t)
	checkout := func(r *flow.Run, _ string) ([]string, error) {
		_, _ = s.step(r, "reserve")
		_, declined := s.step(r, "authorise")
		_ = s.hook(s.before, "undoing")
		_, _ = s.step(r, "release")
		return nil, declined
	}
	s.before["authorise"] = func() error { return fmt.Errorf("provider: %w", &flow.Declined{Code: "no_funds", Message: "no funds"}) }
	first := s.start(checkout)
	s.hold(s.before, "undoing", first.try)
	s.Crash(first.runner)

	second := s.start(checkout)
	assert.Equal(t, 402, second.awaitState(store.Failed).Status)
	_, err := second.run()
	assert.Equal(t, &flow.Declined{Code: "no_funds", Message: "no funds"}, err)
	assert.Equal(t, []string{"reserve", "release"}, s.done())
}

func TestAnErrorBeforeAnyStepFreesTheKey(t *testing.T) {
	s := newShop(t)
	i, wrong := s.start(s.series(nil, abc...)), errors.New("the cart is empty")
	s.before["before a"] = func() error { return wrong }
	_, err := i.run()
	require.Equal(t, wrong, err)
	_, err = i.runner.Store().Get(t.Context(), i.id())
	require.ErrorIs(t, err, store.ErrNotFound)
	assert.Empty(t, s.stepKeys())
}

func TestAnIgnoredErrorSkipsNothing(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]error{"in doubt": errTimeout, "not now": flow.NotNow(errTimeout)} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.before["b"] = func() error { return failure }
			var seen []string
			var once sync.Once
			i := s.start(func(r *flow.Run, input string) ([]string, error) {
				results := []string{input}
				for _, name := range abc {
					result, _ := s.step(r, name, s.lookedUp()...)
					results = append(results, result)
				}
				once.Do(func() { seen = s.done() })
				return results, nil
			})
			_, err := i.run()
			require.ErrorIs(t, err, store.ErrInDoubt)
			assert.ErrorContains(t, err, errTimeout.Error())
			assert.Equal(t, []string{"a"}, seen)
			i.requireFinished()
		})
	}
}

func TestMisuseIsRefused(t *testing.T) {
	t.Parallel()
	for want, misuse := range map[string]func(*shop, *flow.Run){
		"is used twice": func(s *shop, r *flow.Run) { _, _ = s.step(r, "a") },
		"had not returned": func(s *shop, r *flow.Run) {
			_, _ = flow.Step(r, "outer", func(context.Context, string) (string, error) { _, _ = s.step(r, "inner"); return "", nil })
		},
		"no control character": func(s *shop, r *flow.Run) { _, _ = s.step(r, "a\nb") },
		"at most 100 steps": func(_ *shop, r *flow.Run) {
			for n := range record.MaxSteps {
				_, _ = flow.Step(r, fmt.Sprint(n), func(context.Context, string) (int, error) { return n, nil })
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			s := newShop(t)
			_, err := s.start(func(r *flow.Run, _ string) ([]string, error) {
				_, _ = s.step(r, "a")
				misuse(s, r)
				return nil, nil
			}).run()
			require.ErrorIs(t, err, store.ErrInDoubt)
			assert.ErrorContains(t, err, want)
			assert.Equal(t, []string{"a"}, s.done())
		})
	}
}

func TestTooLargeAnInputStartsNothing(t *testing.T) {
	s := newShop(t)
	_, err := s.start(s.series(nil, abc...)).Run(t.Context(), "k", strings.Repeat("x", record.MaxFlowInput))
	require.ErrorIs(t, err, store.ErrInvalid)
	assert.Empty(t, s.done())
}

func TestTooLargeAResultIsRecordedAndLeftToAnOperator(t *testing.T) {
	s, runs := newShop(t), 0
	i := s.start(func(r *flow.Run, _ string) ([]string, error) {
		result, err := flow.Step(r, "export", func(context.Context, string) (string, error) {
			runs++
			return strings.Repeat("x", record.MaxStepResult), nil
		})
		return []string{result}, err
	})
	_, err := i.run()
	require.ErrorContains(t, err, "at most 65536 bytes")
	assert.Equal(t, record.StepDone, i.awaitState(store.InDoubt).Steps[0].State)
	require.ErrorIs(t, i.resolve(noEffect, force), store.ErrInvalid)
	require.NoError(t, i.resolve(executed(`"see the export"`)))
	i.awaitState(store.Completed)
	got, err := i.run()
	require.NoError(t, err)
	assert.Equal(t, []string{"see the export"}, got)
	assert.Equal(t, 1, runs)
}

func TestShutdownLetsARunningFlowFinish(t *testing.T) {
	s := newShop(t)
	i := s.start(s.series(nil, abc...))
	release := s.hold(s.before, "before b", i.try)
	stopped := make(chan error)
	go func() { stopped <- i.runner.Shutdown(t.Context()) }()
	testenv.Await(t, func() bool {
		_, err := i.runner.Do(t.Context(), store.Request{Key: "new"}, func(context.Context) store.Verdict { return noEffect })
		return err != nil
	})
	release(nil)
	require.NoError(t, <-stopped)
	assert.Equal(t, abc, s.done())
}
