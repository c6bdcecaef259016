package server

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

// asTold does what the request's Answer header says.
func asTold(g *gate) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch answer := r.Header.Get("Answer"); answer {
		case "":
			charge(w, r)
		case "hold":
			g.charge(w, r)
		case "reset":
			BrokeOff(w, r, answer)
		case "refused":
			NotSent(w, r)
		default:
			status, _ := strconv.Atoi(answer)
			w.WriteHeader(status)
		}
	}
}

func TestBreakerOpens(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{
		Breaker: Breaker{Failures: 3, Cooldown: time.Hour}, Routes: []Route{{Pattern: "/other"}},
	}, asTold(nil))
	done := s.post("done")
	// The 500 ends the first run. Replays and the refused connection don't end the second.
	for i, answer := range []string{"502", "503", "500", "503", "reset", "refused", "504"} {
		s.post("failing"+strconv.Itoa(i), withHeader("Answer", answer))
		s.post("done").requireReplayOf(t, done)
	}
	refused := s.post("new")
	refused.requireProblem(t, 502, protocol.UpstreamUnreachable)
	assert.Equal(t, "3600", refused.header.Get("Retry-After"))
	s.requireFree("new")
	s.post("failing0").requireProblem(t, 503, protocol.OutcomeUnknown)
	s.requireRuns(8)
	assert.Equal(t, 201, s.post("k", withTarget("POST /other")).status, "each route has its own")
}

func TestBreakerProbes(t *testing.T) {
	t.Parallel()
	m, metered := newMeter()
	earlier, probing := newGate(t), newGate(t)
	runner := storetest.New(t, metered)
	other := serve(t, runner, Config{}, earlier.charge)
	s := serve(t, runner, Config{Wait: new(testPatience), Breaker: Breaker{Failures: 1, Cooldown: time.Nanosecond}}, asTold(probing))
	done := s.post("done")
	s.post("opens it", withHeader("Answer", "503"))
	assert.Equal(t, 503, s.post("failed probe", withHeader("Answer", "503")).status)
	s.post("refused probe", withHeader("Answer", "refused"))
	s.requireRuns(4)

	// Neither a replay nor a waiting duplicate closes it, or uses up its probe.
	s.post("done").requireReplayOf(t, done)
	other.start("running")
	receive(t, earlier.reached)
	waiter := s.start("running")
	m.awaitWaiters(t, 1)
	probe := s.start("probe", withHeader("Answer", "hold"))
	receive(t, probing.reached)
	s.post("new").requireProblem(t, 502, protocol.UpstreamUnreachable)
	s.post("done").requireReplayOf(t, done)
	earlier.open()
	assert.True(t, receive(t, waiter).replayed())

	probing.open()
	assert.Equal(t, 201, receive(t, probe).status)
	assert.Equal(t, 201, s.post("new").status)
}

func TestHungHandlersOpenTheBreaker(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	s := serve(t, storetest.New(t), Config{MaxExecution: 2 * time.Second, Breaker: Breaker{Failures: 1, Cooldown: time.Hour}}, g.charge)
	s.post("hung").requireProblem(t, 503, protocol.OutcomeUnknown)
	s.post("next").requireProblem(t, 502, protocol.UpstreamUnreachable)
	assert.Equal(t, store.InDoubt, s.record("hung").State)
	s.requireRuns(1)
}

func TestBreakerCanBeDisabled(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{Breaker: Breaker{Failures: 1, Disabled: true}}, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	s.post("1")
	s.post("2")
	s.requireRuns(2)
}
