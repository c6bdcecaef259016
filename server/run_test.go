package server

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

var errProbe = errors.New("the probe was answered with 502")

// switchedWatch has a probe that fails while away is set.
func switchedWatch(away *atomic.Bool, trialAfter time.Duration) *outage.Watch {
	return outage.New(outage.Config{TrialAfter: trialAfter, Probe: func(context.Context) error {
		if away.Load() {
			return errProbe
		}
		return nil
	}})
}

// hookedArchive acts during a claim, which begins with a look in the archive.
// Its type parameters stand for types that only the store can name.
type hookedArchive[Twins, Progress, Row any] struct {
	store.Archive
	lookup func(context.Context, []store.ID, ...Twins) (Progress, []Row, error)
	once   atomic.Pointer[func()]
}

func hooked[T, P, R any](a store.Archive, lookup func(context.Context, []store.ID, ...T) (P, []R, error)) *hookedArchive[T, P, R] {
	return &hookedArchive[T, P, R]{Archive: a, lookup: lookup}
}

func (a *hookedArchive[Twins, Progress, Row]) Lookup(ctx context.Context, ids []store.ID, twins ...Twins) (Progress, []Row, error) {
	if len(ids) > 0 {
		if hook := a.once.Swap(nil); hook != nil {
			(*hook)()
		}
	}
	return a.lookup(ctx, ids, twins...)
}

func TestFailureDuringTheClaimStopsTheSend(t *testing.T) {
	t.Parallel()
	var away atomic.Bool
	env, watch := storetest.NewEnv(t), switchedWatch(&away, time.Hour)
	archive := hooked(env.Archive(), env.Archive().Lookup)
	s := serve(t, env.Start(storetest.WithArchive(archive)), Config{Outage: watch, Wait: new(time.Duration(0))}, charge)

	archive.once.Store(new(func() { watch.Failed(nil) }))
	assert.Equal(t, http.StatusCreated, s.post("the probe passes").status)

	away.Store(true)
	archive.once.Store(new(func() { watch.Failed(nil) }))
	s.post("k").requireProblem(t, 502, protocol.UpstreamUnreachable)
	s.requireFree("k")
	s.requireRuns(1)
}

func TestHeldKeyIsCountedOnceAndEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	var away atomic.Bool
	m, metered := newMeter()
	watch := switchedWatch(&away, time.Hour)
	arrived := make(chan struct{}, 1)
	s := serve(t, storetest.New(t, metered), Config{Outage: watch, Wait: new(time.Duration(0)), Routes: []Route{{
		Pattern: "/patient", Wait: new(time.Hour), Validate: func(*http.Request, []byte) error { arrived <- struct{}{}; return nil },
	}}}, charge)
	away.Store(true)
	watch.Failed(nil)
	s.post("refused").requireProblem(t, 502, protocol.UpstreamUnreachable)
	assert.Equal(t, map[string]int{"not_started": 1}, m.values(t, "idem_requests_total"))

	ctx, hangUp := context.WithCancel(t.Context())
	s.start("gone", withTarget("POST /patient"), withContext(ctx))
	receive(t, arrived)
	hangUp()
	testenv.Await(t, func() bool {
		counts := m.values(t, "idem_requests_total")
		return counts["not_started"]+counts["unavailable"] == 2
	})

	away.Store(false)
	assert.Equal(t, http.StatusCreated, s.post("refused").status)
	assert.Equal(t, 1, m.values(t, "idem_requests_total")["executed"])
	s.requireFree("gone")
	s.requireRuns(1)
}

func TestRerunWaitsForTheUpstreamToo(t *testing.T) {
	t.Parallel()
	var away atomic.Bool
	watch := switchedWatch(&away, time.Hour)
	s := serve(t, storetest.New(t), Config{Outage: watch, Wait: new(time.Duration(0)), Routes: []Route{rerunRoute}}, scripted)
	s.post("k", answering(502))
	away.Store(true)
	watch.Failed(nil)
	s.post("k").requireProblem(t, 503, protocol.OutcomeUnknown)
	s.requireRuns(1)
	away.Store(false)
	testenv.Await(t, func() bool { return s.post("k").status == http.StatusCreated })
}

func TestAnsweredTrialEndsTheOutage(t *testing.T) {
	t.Parallel()
	var away atomic.Bool
	watch := switchedWatch(&away, time.Nanosecond)
	s := serve(t, storetest.New(t), Config{Outage: watch}, charge)
	away.Store(true)
	watch.Failed(nil)
	assert.Equal(t, http.StatusCreated, s.post("trial").status)
	watch.Failed(nil)
	assert.False(t, watch.Holds())
}

func TestKeyThatNeverConnectsIsNotClaimedForEver(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Outage: switchedWatch(new(atomic.Bool), time.Hour), Wait: new(time.Hour)}, NotSent)
	s.post("k").requireProblem(t, 502, protocol.UpstreamUnreachable)
	s.requireRuns(maxClaims)
	s.requireFree("k")
}

func TestBreakerCountsOnlyASendersNewDeadLetters(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Breaker: Breaker{Failures: 2, Cooldown: time.Hour}, Routes: []Route{rerunRoute}}, scripted)
	for range 3 {
		s.post("stuck", answering(503))
		s.post("freed", answering(503, "Idempotency-Effect: none"))
	}
	s.requireRuns(6)
	assert.Equal(t, 503, s.post("second", answering(503)).status)
	s.post("third").requireProblem(t, 502, protocol.UpstreamUnreachable)
	assert.Equal(t, http.StatusCreated, s.post("k", withHeader("Tenant", "other")).status)
}
