package server

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

var longWait = Config{Wait: new(testPatience)}

func TestWorkLongerThanTheLease(t *testing.T) {
	t.Parallel()
	env, g := storetest.NewEnv(t, storetest.WithLeaseTTL(2*time.Second)), newGate(t)
	a, b := serve(t, env.Start(), Config{}, g.charge), serve(t, env.Start(), Config{Wait: new(time.Second)}, g.charge)
	first := a.start("k")
	receive(t, g.reached)
	for range 7 {
		b.post("k").requireProblem(t, 409, protocol.InFlight)
	}
	g.open()
	answer := receive(t, first)
	b.post("k").requireReplayOf(t, answer)
	assert.Zero(t, a.record("k").DoubtedAt)
	b.requireRuns(0)
}

func TestStoredBeforeTheCallerHasTheAnswer(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	handler := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "2")
		fmt.Fprint(w, "ok")
		assert.NoError(t, http.NewResponseController(w).Flush())
	}
	noWait := Config{Wait: new(time.Duration(0))}
	a, b := serve(t, env.Start(), noWait, handler), serve(t, env.Start(), noWait, handler)
	for i := range 30 {
		first := a.post(strconv.Itoa(i))
		b.post(strconv.Itoa(i)).requireReplayOf(t, first)
	}
	b.requireRuns(0)
}

func TestStaleOwnerLeavesTheNextAttemptAlone(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusCreated, http.StatusTooManyRequests, http.StatusInternalServerError} {
		t.Run(strconv.Itoa(status), func(t *testing.T) {
			t.Parallel()
			env, gateA, gateB := storetest.NewEnv(t), newGate(t), newGate(t)
			b := serve(t, env.Start(), Config{}, gateB.charge)
			a := serve(t, env.Start(), Config{}, func(w http.ResponseWriter, _ *http.Request) {
				gateA.pass()
				w.WriteHeader(status)
			})
			stale := a.start("k")
			receive(t, gateA.reached)
			env.ExpireLease(a.runner)
			env.Await(chargeID("k"), store.InDoubt)
			_, err := b.runner.Store().Resolve(t.Context(), chargeID("k"), store.Resolution{
				Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "test"}, Force: true,
			})
			require.NoError(t, err)

			second := b.start("k")
			receive(t, gateB.reached)
			claimed := b.record("k")
			gateA.open()
			receive(t, stale)
			assert.Equal(t, claimed, b.record("k"))
			gateB.open()
			answer := receive(t, second)
			a.post("k").requireReplayOf(t, answer)
		})
	}
}

func TestHangUpDoesNotCancelTheWork(t *testing.T) {
	t.Parallel()
	g, callerLeft := newGate(t), make(chan struct{}, 2)
	s := serve(t, storetest.New(t), longWait, func(w http.ResponseWriter, r *http.Request) {
		g.pass()
		assert.NoError(t, r.Context().Err())
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		_, _ = w.Write(body)
	}, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			context.AfterFunc(r.Context(), func() { callerLeft <- struct{}{} })
			next.ServeHTTP(w, r)
		})
	})
	ctx, hangUp := context.WithCancel(t.Context())
	first := s.start("k", withContext(ctx))
	receive(t, g.reached)
	hangUp()
	require.Error(t, receive(t, first).err)
	receive(t, callerLeft)
	g.open()

	retry := s.post("k")
	assert.True(t, retry.replayed())
	assert.Equal(t, chargeBody, retry.body)
	s.requireRuns(1)
}

func TestHandlerThatBreaksOff(t *testing.T) {
	t.Parallel()
	m, metered := newMeter()
	runner := storetest.New(t, metered)
	for name, end := range map[string]http.HandlerFunc{
		"panic":  func(http.ResponseWriter, *http.Request) { panic("boom") },
		"goexit": func(http.ResponseWriter, *http.Request) { runtime.Goexit() },
		"abort": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		},
		"short": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "10")
			fmt.Fprint(w, "half")
		},
		"reported": func(w http.ResponseWriter, r *http.Request) { BrokeOff(w, r, "connection reset") },
		"unsent after answering": func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusOK)
			NotSent(w, r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGate(t)
			s := serve(t, runner, longWait, func(w http.ResponseWriter, r *http.Request) {
				g.pass()
				end(w, r)
			})
			first := s.start(name)
			receive(t, g.reached)
			waiter := s.start(name)
			m.awaitWaiters(t, 1)
			g.open()
			for _, r := range []reply{receive(t, first), receive(t, waiter), s.post(name)} {
				r.requireProblem(t, 503, protocol.OutcomeUnknown)
			}
			s.requireRuns(1)
			assert.Equal(t, store.InDoubt, s.record(name).State)
		})
	}
}

func TestDeadline(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	runner := env.Start()
	config := Config{Routes: []Route{{Pattern: chargesPath, MaxExecution: 2 * time.Second}}}

	t.Run("a late result is stored, and never reaches the real writer", func(t *testing.T) {
		g := newGate(t)
		s := serve(t, runner, config, func(w http.ResponseWriter, r *http.Request) {
			g.pass()
			assert.ErrorIs(t, r.Context().Err(), context.DeadlineExceeded)
			charge(w, r)
			assert.NoError(t, http.NewResponseController(w).Flush())
			assert.ErrorIs(t, http.NewResponseController(w).SetWriteDeadline(time.Now()), http.ErrHandlerTimeout)
		}, forbidUseAfterReturn(t))
		s.post("late").requireProblem(t, 503, protocol.OutcomeUnknown)
		g.open()
		env.Await(chargeID("late"), store.Completed)
		retry := s.post("late")
		assert.True(t, retry.replayed())
		assert.Equal(t, http.StatusCreated, retry.status)
		s.requireRuns(1)
	})

	// None of these is an answer, though each would be stored if it came in time.
	cancelled := map[string]func(w http.ResponseWriter, wait func()){
		"silent":    func(_ http.ResponseWriter, wait func()) { wait() },
		"error":     func(w http.ResponseWriter, wait func()) { wait(); w.WriteHeader(http.StatusBadRequest) },
		"freeing":   func(w http.ResponseWriter, wait func()) { wait(); w.WriteHeader(http.StatusTooManyRequests) },
		"truncated": func(w http.ResponseWriter, wait func()) { fmt.Fprint(w, "half"); wait() },
	}
	s := serve(t, runner, config, func(w http.ResponseWriter, r *http.Request) {
		cancelled[r.Header.Get(HeaderKey)](w, func() { <-r.Context().Done() })
	})
	var pending []<-chan reply
	for key := range cancelled {
		pending = append(pending, s.start(key))
	}
	for _, replies := range pending {
		receive(t, replies).requireProblem(t, 503, protocol.OutcomeUnknown)
	}
	require.NoError(t, runner.Shutdown(t.Context()), "it waits for the late verdicts")
	for key := range cancelled {
		assert.Equal(t, store.InDoubt, s.record(key).State, key)
	}
}

// forbidUseAfterReturn fails the test if the real writer is used after its request.
func forbidUseAfterReturn(t *testing.T) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(guardedWriter{w, func() { assert.NoError(t, r.Context().Err(), "the request is over") }}, r)
		})
	}
}

type guardedWriter struct {
	w     http.ResponseWriter
	check func()
}

func (g guardedWriter) Unwrap() http.ResponseWriter { g.check(); return g.w }
func (g guardedWriter) Header() http.Header         { return g.Unwrap().Header() }
func (g guardedWriter) WriteHeader(status int)      { g.Unwrap().WriteHeader(status) }
func (g guardedWriter) Write(p []byte) (int, error) { return g.Unwrap().Write(p) }

func TestVerdictThatComesFirstIsTheAnswer(t *testing.T) {
	t.Parallel()
	env, g := storetest.NewEnv(t), newGate(t)
	env.Start()
	s := serve(t, env.Start(), Config{}, g.charge)
	first := s.start("k")
	receive(t, g.reached)
	env.ExpireLease(s.runner)
	env.Await(chargeID("k"), store.InDoubt)
	_, err := s.runner.Store().Resolve(t.Context(), chargeID("k"), store.Resolution{Verdict: store.Verdict{
		Outcome: store.Executed, Reason: "in the ledger", Response: store.Response{
			Status: 200, Body: []byte("settled"), Header: http.Header{"set-cookie": {"a=b"}, "content-length": {"999"}},
		},
	}})
	require.NoError(t, err)
	g.open()

	answer := receive(t, first)
	assert.Equal(t, "settled", answer.body)
	assert.Empty(t, answer.header["Set-Cookie"])
	s.post("k").requireReplayOf(t, answer)
}

func TestUnprotectedRequestNeedsNoStore(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	s := serve(t, env.Start(), Config{}, charge)
	env.StopEtcd()
	assert.Equal(t, http.StatusCreated, s.post("", withTarget("GET /")).status)
	s.requireRuns(1)
}

func TestClocksTenMinutesApart(t *testing.T) {
	t.Parallel()
	env, g := storetest.NewEnv(t), newGate(t)
	m, metered := newMeter()
	ahead := serve(t, env.Start(metered, storetest.WithConfig(func(c *store.Config) {
		c.Now = func() time.Time { return time.Now().Add(10 * time.Minute) }
	})), longWait, charge)
	behind := serve(t, env.Start(), Config{}, g.charge)

	first := behind.start("k")
	receive(t, g.reached)
	retry := ahead.start("k")
	m.awaitWaiters(t, 1)
	g.open()
	receive(t, retry).requireReplayOf(t, receive(t, first))
	ahead.requireRuns(0)
}

func TestWhatMakesAMismatch(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{}, charge)
	body := func(amount string) edit { return withBody(`{"card":{"id":1,"cvc":2},"amount":` + amount + `}`) }
	answer := s.post("k", body("9007199254740992"))
	for _, edits := range [][]edit{
		{body("500")}, {body("9007199254740993")},
		{body("9007199254740992"), withTarget("POST /v1/charges?capture=false")},
		{body("9007199254740992"), withHeader("Content-Type", "text/plain")},
	} {
		s.post("k", edits...).requireProblem(t, 422, protocol.PayloadMismatch)
	}
	s.post("k", withBody("\uFEFF{ \"amount\": 9007199254740992.0,\r\n \"card\": {\"cvc\": 2, \"id\": 1} }"), chunked,
		withHeader("Content-Type", "Application/JSON; charset=utf-8"), withHeader("User-Agent", "other")).requireReplayOf(t, answer)
	s.requireRuns(1)
}

func TestHandlerEditsItsInput(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{}, func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path, r.Method = "/elsewhere", http.MethodGet
		r.Header.Set(HeaderKey, "other")
		_, _ = io.Copy(io.Discard, r.Body)
		r.Body.Close()
		charge(w, r)
	})
	first := s.post("k")
	s.post("k").requireReplayOf(t, first)
	var keys []string
	for record, err := range s.runner.Store().List(t.Context(), store.Filter{}) {
		require.NoError(t, err)
		keys = append(keys, record.Key+" "+record.Endpoint)
	}
	assert.Equal(t, []string{"k POST /v1/charges"}, keys)
}

func TestWrappedTwiceRunsOnce(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	again, err := Middleware(runner, headerTenant, Config{})
	require.NoError(t, err)
	s := serve(t, runner, Config{}, charge, again)
	first := s.post("k")
	assert.Equal(t, http.StatusCreated, first.status)
	s.post("k").requireReplayOf(t, first)
}
