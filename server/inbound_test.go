package server

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// answerAsAsked gives the status in the request's header, or else 202.
func answerAsAsked(w http.ResponseWriter, r *http.Request) {
	status, err := strconv.Atoi(r.Header.Get("Answer"))
	if err != nil {
		status = http.StatusAccepted
	}
	w.WriteHeader(status)
	fmt.Fprint(w, "[accepted]")
}

func TestAWebhookStoresOnlyA2xx(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{
		FinalStatuses: []int{404, 501}, DoubtStatuses: []int{409}, FreeStatuses: []int{507}, Breaker: Breaker{Disabled: true},
		Routes: []Route{{Pattern: chargesPath, Webhook: true, DoubtStatuses: []int{424}}},
	}, answerAsAsked)
	const free, inDoubt, stored = "runs", "is held", "replays"
	for status, want := range map[int]string{
		200: stored, 204: stored, 301: free, 302: free, 400: free, 402: free, 404: free, 409: free, 410: free, 422: free, 499: free, 507: free,
		408: inDoubt, 424: inDoubt, 500: inDoubt, 501: inDoubt,
	} {
		key := strconv.Itoa(status)
		require.Equal(t, status, s.post(key, withHeader("Answer", key), withHeader("Tenant")).status)
		// It differs in its body, and in what would otherwise be its tenant.
		redelivery, got := s.post(key, withBody(`{"attempt":2}`)), free
		if redelivery.replayed() {
			got = stored
			assert.Equal(t, status, redelivery.status)
		} else if redelivery.status != http.StatusAccepted {
			got = inDoubt
			redelivery.requireProblem(t, 503, protocol.OutcomeUnknown)
		}
		assert.Equal(t, want, got, "the redelivery after a %d", status)
	}
}

func TestAWebhooksDuplicateGetsTheFirstStatusOnceTheResponseIsGone(t *testing.T) {
	t.Parallel()
	brief := storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.HotWindow, c.Retention = time.Second, time.Second })
	s := serve(t, storetest.New(t, brief), Config{Routes: []Route{
		{Pattern: chargesPath, Webhook: true}, {Pattern: "/unkept", Webhook: true, DiscardBodies: true},
	}}, answerAsAsked)
	require.Equal(t, "[accepted]", s.post("evt_1").body)
	testenv.Await(t, func() bool {
		r, err := s.runner.Store().Get(t.Context(), store.NewID("@single", "POST "+chargesPath, "evt_1"))
		return err == nil && r.Key == ""
	})
	s.post("evt_1", withTarget("POST /unkept"))
	for _, duplicate := range []reply{s.post("evt_1"), s.post("evt_1", withTarget("POST /unkept"))} {
		assert.Equal(t, http.StatusAccepted, duplicate.status)
		assert.True(t, duplicate.replayed())
		assert.Empty(t, duplicate.body)
	}
	s.requireRuns(2)
}

func TestARealEventWaitsOutAForgedOne(t *testing.T) {
	t.Parallel()
	meter, metered := newMeter()
	forgery := newGate(t)
	s := serve(t, storetest.New(t, metered), Config{Wait: new(testPatience), Routes: []Route{{Pattern: chargesPath, Webhook: true}}},
		func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Answer") != "" {
				forgery.pass()
			}
			answerAsAsked(w, r)
		})
	forged := s.start("evt_1", withHeader("Answer", "400"))
	receive(t, forgery.reached)
	genuine := s.start("evt_1")
	meter.awaitWaiters(t, 1)
	forgery.open()
	assert.Equal(t, http.StatusBadRequest, receive(t, forged).status)
	got := receive(t, genuine)
	assert.Equal(t, http.StatusAccepted, got.status)
	assert.False(t, got.replayed())
}

func TestAWebhooksOwnTenantFunctionGuardsItsReplays(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Routes: []Route{{Pattern: chargesPath, Webhook: true, Tenant: headerTenant}}}, answerAsAsked)
	s.post("evt_1")
	s.post("evt_1", withHeader("Tenant")).requireProblem(t, 401, protocol.UnknownTenant)
}
