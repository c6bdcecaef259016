package storetest_test

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// trail is what a flow's code has done.
type trail struct {
	mu     sync.Mutex
	events []string
}

func (tr *trail) add(event string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.events = append(tr.events, event)
}

func (tr *trail) all() []string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return slices.Clone(tr.events)
}

func (tr *trail) register(t *testing.T, runner *store.Runner) *flow.Flow[int, int] {
	// Under the waiting rule, a step that is not found would wait for an hour.
	f, err := flow.New(runner, "checkout", func(r *flow.Run, _ int) (int, error) {
		defer tr.add("deferred")
		for _, name := range []string{"a", "b", "c"} {
			// An ignored error would let more code run, if a crash were only an error.
			_, _ = flow.Step(r, name, func(context.Context, string) (int, error) { tr.add(name); return 1, nil },
				flow.Lookup(func(context.Context, string) (int, bool, error) { return 1, slices.Contains(tr.all(), name), nil }))
		}
		return 1, nil
	}, flow.MaxExecution(time.Hour))
	require.NoError(t, err)
	return f
}

func TestCrashAtStopsAtItsMoment(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		moment storetest.Moment
		ran    []string
		stored string
	}{
		"before the step":   {storetest.BeforeStep, []string{"a"}, "a done"},
		"before the effect": {storetest.BeforeEffect, []string{"a"}, "b begun"},
		"after the effect":  {storetest.AfterEffect, []string{"a", "b"}, "b begun"},
		"after the step":    {storetest.AfterStep, []string{"a", "b"}, "b done"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var tr trail
			env := storetest.NewEnv(t, storetest.WithoutWaitingRule())
			doomed := env.Start()
			f := tr.register(t, doomed)
			crashed := env.CrashAt(doomed, c.moment, "b")
			_, err := f.Run(t.Context(), "k", 0)
			require.ErrorIs(t, err, store.ErrInDoubt)
			<-crashed
			assert.Equal(t, c.ran, tr.all())
			steps := env.Await(f.ID("k"), store.Processing).Steps
			last := steps[len(steps)-1]
			assert.Equal(t, c.stored, last.Name+" "+last.State.String())

			tr.register(t, env.Start())
			env.Await(f.ID("k"), store.Completed)
			assert.Equal(t, []string{"a", "b", "c", "deferred"}, tr.all())
		})
	}
}

func TestWithoutWaitingRuleAReconcilerFreesAKeyAtOnce(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t, storetest.WithoutWaitingRule(), storetest.WithReconcilers(store.Reconciler{
		Name: "bank", Ask: func(context.Context, store.Record) (store.Verdict, error) {
			return store.Verdict{Outcome: store.NoEffect}, nil
		},
	}))
	res, err := env.Start().Do(t.Context(), store.Request{Key: "k", Reconciler: "bank", MaxExecution: time.Hour},
		func(context.Context) store.Verdict { return store.Verdict{} })
	require.NoError(t, err)
	require.Equal(t, store.InDoubt, res.State)
	env.AwaitFree(res.ID)
}

// overheard is a test whose output can be read.
type overheard struct {
	*testing.T
	output testenv.Buffer
}

func (o *overheard) Output() io.Writer { return &o.output }

func TestAPanicsValueReachesOnlyTheTestsOutput(t *testing.T) {
	t.Parallel()
	var log testenv.Buffer
	test := &overheard{T: t}
	runner := storetest.New(test, storetest.WithConfig(func(c *store.Config) { c.Logger = slog.New(slog.NewTextHandler(&log, nil)) }))
	_, err := runner.Do(t.Context(), store.Request{Key: "k"}, func(context.Context) store.Verdict { panic("card-4242") })
	require.ErrorIs(t, err, store.ErrInDoubt)
	f, err := flow.Once(runner, "charge", func(context.Context, string, int) (int, error) { panic("card-5555") })
	require.NoError(t, err)
	_, err = f.Run(t.Context(), "k", 0)
	require.ErrorIs(t, err, store.ErrInDoubt)

	assert.Regexp(t, `(?s)card-4242.*steps_test.go.*card-5555.*steps_test.go`, test.output.String())
	assert.Contains(t, log.String(), "the work panicked")
	assert.NotContains(t, log.String(), "card-")
}

func TestTheExample(t *testing.T) {
	t.Parallel()
	crashAfterTheCharge(t)
}
