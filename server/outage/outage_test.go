package outage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests run on synctest's clock, which also fails a test that leaves a goroutine behind.

const probeTime = 10 * time.Millisecond

var (
	alice, bob = Sender{Tenant: "alice"}, Sender{Tenant: "bob"}
	err502     = errors.New("502")
	errRefused = fmt.Errorf("%w: refused", ErrNoConnection)
)

type rig struct {
	*Watch
	t      *testing.T
	result atomic.Pointer[error]
	probes atomic.Int32
}

func inBubble(t *testing.T, result error, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.answer(result)
		r.Watch = New(Config{Logger: slog.New(slog.DiscardHandler), Probe: func(context.Context) error {
			r.probes.Add(1)
			err := *r.result.Load()
			time.Sleep(probeTime)
			return err
		}})
		test(t, r)
		time.Sleep(time.Second)
		before := r.probes.Load()
		time.Sleep(time.Hour)
		assert.Equal(t, before, r.probes.Load(), "the probes stop when no key waits")
		assert.Empty(t, r.byTenant)
	})
}

func (r *rig) answer(err error) { r.result.Store(&err) }

type waited struct {
	trial bool
	err   error
	took  time.Duration
}

func (r *rig) wait(sender Sender, limit time.Duration) waited {
	began := time.Now()
	trial, err := r.Await(r.t.Context(), sender, began.Add(limit))
	return waited{trial, err, time.Since(began)}
}

// ignoreProbe goes through the 30 s after which a trial finds the probe out.
func (r *rig) ignoreProbe() {
	r.Failed(nil)
	require.True(r.t, r.wait(alice, time.Minute).trial)
	r.Report(alice, true, true)
	time.Sleep(time.Second)
}

func TestNoProbeWhileNothingFails(t *testing.T) {
	inBubble(t, err502, func(t *testing.T, r *rig) {
		r.Report(alice, false, true)
		time.Sleep(time.Hour)
		assert.False(t, r.Holds())
		assert.True(t, r.Confirm(t.Context()))
		assert.Zero(t, r.probes.Load())
	})
}

func TestSteadyFailuresRefuseNobody(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		var failing sync.WaitGroup
		defer failing.Wait()
		failing.Go(func() {
			for range 1000 {
				r.Failed(nil)
				time.Sleep(probeTime / 7)
			}
		})
		synctest.Wait()
		for range 10 {
			require.True(t, r.Holds())
			got := r.wait(bob, 0)
			require.NoError(t, got.err)
			assert.LessOrEqual(t, got.took, 2*probeTime)
			assert.True(t, r.Confirm(t.Context()))
		}
	})
}

func TestProbeThatBeganEarlierExplainsNothing(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		r.Failed(nil)
		time.Sleep(probeTime / 2)
		r.answer(err502)
		r.Failed(nil)
		assert.False(t, r.Confirm(t.Context()))
	})
}

func TestKeysWaitOutAnOutage(t *testing.T) {
	inBubble(t, err502, func(t *testing.T, r *rig) {
		r.Failed(nil)
		assert.Equal(t, waited{err: ErrDown, took: probeTime}, r.wait(alice, 0))
		assert.Equal(t, waited{err: ErrDown, took: 10 * time.Second}, r.wait(alice, 10*time.Second))

		time.AfterFunc(5*time.Second, func() { r.answer(nil) })
		got := r.wait(alice, 10*time.Second)
		require.NoError(t, got.err)
		assert.False(t, got.trial)
		assert.InDelta(t, 5*time.Second, got.took, float64(probePause+2*probeTime))
		assert.False(t, r.Holds())
		assert.EqualValues(t, 1, r.Recoveries())
	})
}

func TestOldResultRefusesNobody(t *testing.T) {
	inBubble(t, err502, func(t *testing.T, r *rig) {
		r.Failed(nil)
		time.Sleep(time.Hour)
		r.answer(nil)
		assert.Equal(t, waited{took: probeTime}, r.wait(alice, 0))
	})
}

func TestWaitingIsBoundedAndEndsWithItsCaller(t *testing.T) {
	inBubble(t, errRefused, func(t *testing.T, r *rig) {
		r.Failed(errRefused)
		ctx, hangUp := context.WithCancel(t.Context())
		var keys sync.WaitGroup
		for i := range maxWaiting / maxWaitingPerTenant {
			sender := Sender{Tenant: strconv.Itoa(i)}
			for range maxWaitingPerTenant {
				keys.Go(func() {
					_, err := r.Await(ctx, sender, time.Now().Add(time.Hour))
					assert.ErrorIs(t, err, context.Canceled)
				})
			}
			synctest.Wait()
			assert.ErrorIs(t, r.wait(sender, 0).err, ErrFull)
		}
		assert.ErrorIs(t, r.wait(bob, 0).err, ErrFull)
		hangUp()
		keys.Wait()
		assert.ErrorIs(t, r.wait(bob, 0).err, ErrDown)
	})
}

func TestTrials(t *testing.T) {
	const slack = float64(2 * probePause)
	inBubble(t, err502, func(t *testing.T, r *rig) {
		r.Failed(nil)
		r.Report(alice, false, false)
		for _, want := range []time.Duration{DefaultTrialAfter, trialPause, trialPause} {
			got := r.wait(alice, time.Minute)
			require.True(t, got.trial)
			assert.InDelta(t, want, got.took, slack)
			r.Failed(nil)
			r.Report(alice, true, false)
		}
		assert.ErrorIs(t, r.wait(alice, 0).err, ErrDown)
		require.True(t, r.wait(bob, 0).trial, "a failing tenant does not use up the others' turns")

		held := make(chan waited)
		go func() { held <- r.wait(alice, time.Second) }()
		synctest.Wait()
		r.Report(bob, true, true)
		assert.Equal(t, waited{}, <-held)
		r.Failed(nil)
		time.Sleep(time.Second)
		assert.False(t, r.Holds(), "the probe is ignored")
	})
}

func TestNoTrialWithoutAConnection(t *testing.T) {
	inBubble(t, errRefused, func(t *testing.T, r *rig) {
		r.Failed(errRefused)
		assert.ErrorIs(t, r.wait(alice, time.Minute).err, ErrDown)
	})
}

func TestIgnoredProbeCountsAgainOnceItPasses(t *testing.T) {
	inBubble(t, err502, func(t *testing.T, r *rig) {
		r.ignoreProbe()
		r.answer(nil)
		time.Sleep(recheckPause)
		r.Report(alice, false, true)
		time.Sleep(time.Second)

		r.answer(err502)
		r.Failed(nil)
		assert.ErrorIs(t, r.wait(alice, time.Second).err, ErrDown)
	})
}

func TestIgnoredProbeStillTellsOfARefusedConnection(t *testing.T) {
	inBubble(t, err502, func(t *testing.T, r *rig) {
		r.ignoreProbe()
		r.answer(errRefused)
		r.Failed(errRefused)
		assert.ErrorIs(t, r.wait(alice, time.Second).err, ErrDown)
		r.answer(err502)
		assert.NoError(t, r.wait(alice, time.Second).err)
	})
}
