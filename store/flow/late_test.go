package flow_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// stall holds a run after the effect of step a. The function lets it go on, and waits for its end.
func (i *instance) stall() (finish func()) {
	ended := make(chan struct{})
	release := i.shop.hold(i.shop.after, "a", func() { i.try(); close(ended) })
	return func() { release(nil); <-ended }
}

func TestASecondEffectIsAConflictThoughTheStepsWereLost(t *testing.T) {
	s := newShop(t)
	first := s.start(s.series(nil, abc...))
	finish := first.stall()
	_, err := store.Reopen(t.Context(), s.Client(), s.Archive(), store.Config{}, record.ReopenOptions{EtcdRestored: true})
	require.NoError(t, err)
	s.ExpireLease(first.runner)
	second := s.start(s.series(nil, abc...))
	second.awaitState(store.InDoubt)
	require.NoError(t, second.resolve(noEffect, force, wholeFlow))
	_, err = second.run()
	require.NoError(t, err)
	finish()

	require.Equal(t, []string{"a", "a", "b", "c"}, s.done(), "the operator was wrong")
	log, err := second.runner.Store().Log(t.Context(), second.id())
	require.NoError(t, err)
	assert.Equal(t, store.LogConflict, log[len(log)-1].Kind)
}

type failingLookups struct {
	store.Archive
	down *atomic.Bool
}

func (a failingLookups) Lookup(ctx context.Context, ids []record.ID, twins ...cold.Twins) (cold.Progress, []cold.Row, error) {
	if a.down.Load() {
		return cold.Progress{}, nil, assert.AnError
	}
	return a.Archive.Lookup(ctx, ids, twins...)
}

func TestARunThatLostItsFlowDoesNotWaitForTheArchive(t *testing.T) {
	s := newShop(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.HotWindow = time.Second }))
	var log testenv.Buffer
	archive, function := failingLookups{s.Archive(), new(atomic.Bool)}, s.series(s.lookedUp(), abc...)
	runner := s.Start(storetest.WithArchive(archive), storetest.WithConfig(func(c *store.Config) { c.Logger = slog.New(slog.NewTextHandler(&log, nil)) }))
	checkout, err := flow.New(runner, "checkout", function)
	require.NoError(t, err)
	finish := (&instance{checkout, s, runner}).stall()
	second := s.start(function)
	s.ExpireLease(runner)
	second.await(func(r store.Record) bool { return r.Archived })
	archive.down.Store(true)
	finish()

	assert.Contains(t, log.String(), "cannot check whether it ran twice")
	second.requireFinished()
}
