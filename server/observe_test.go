package server

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// observations are the lines of a log that tell of findings, from their message on.
type observations struct {
	mu    sync.Mutex
	lines []string
}

func (o *observations) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, rest, ok := strings.Cut(string(line), `msg="observed `); ok {
		o.lines = append(o.lines, strings.ReplaceAll(strings.TrimSpace(rest), `"`, ""))
	}
	return len(line), nil
}

func (o *observations) all() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lines
}

func serveObserved(t *testing.T, handler http.HandlerFunc, routes ...Route) (*service, meter, *observations) {
	m, metered := newMeter()
	log := &observations{}
	runner := storetest.NewEnv(t).Start(metered, storetest.WithConfig(func(c *store.Config) { c.Logger = slog.New(slog.NewTextHandler(log, nil)) }))
	return serve(t, runner, Config{DefaultMode: Observe, Routes: routes}, handler), m, log
}

func TestObserveNamesWhoLacksKeys(t *testing.T) {
	t.Parallel()
	s, m, log := serveObserved(t, charge, Route{Pattern: "/maybe", Mode: Optional})
	shop := withHeader("User-Agent", "shop/1.2 hush")
	for range 3 {
		s.post("", shop, withHeader("Authorization", "Bearer hush"), withTarget("POST /v1/charges/ch_1/refund?token=hush"))
	}
	s.post("", shop, withHeader("Tenant", "globex"))
	s.post("", shop, withTarget("POST /maybe"))
	s.post("", shop, withTarget("DELETE /maybe"))
	s.post(`"`, shop)
	assert.Equal(t, []string{
		"a request with no key route=default request=POST /v1/charges/*/refund tenant=acme client=shop/1.2 cause=missing_idempotency_key requests=1",
		"a request with no key route=default request=POST /v1/charges tenant=globex client=shop/1.2 cause=missing_idempotency_key requests=1",
		"a request with no key route=/maybe request=POST /maybe tenant= client=shop/1.2 cause=missing_idempotency_key requests=1",
		"a request that would have been refused route=default request=POST /v1/charges tenant=acme client=shop/1.2 cause=invalid_idempotency_key requests=1",
	}, log.all())
	assert.Equal(t, map[string]int{"observed_missing_idempotency_key": 5, "observed_invalid_idempotency_key": 1}, m.values(t, "idem_requests_total"))
	s.requireRuns(7)
}

func TestObserveTellsWhatWouldHaveBecomeADeadLetter(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	s, m, log := serveObserved(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Answer") {
		case "abort":
			panic(http.ErrAbortHandler)
		case "declared":
			w.Header().Set(HeaderEffect, "none")
			w.WriteHeader(http.StatusInternalServerError)
		case "abandoned":
			g.reached <- struct{}{}
			<-r.Context().Done()
			BrokeOff(w, r, "cancelled")
		default:
			asTold(g)(w, r)
		}
	}, Route{Pattern: "/free", FreeStatuses: []int{500}}, Route{Pattern: "/slow", MaxExecution: time.Millisecond})

	// The second 500 is a duplicate. The keys that would have been freed are new both times.
	for _, answer := range []string{"500", "500", "402", "401", "401", "refused", "refused", "declared", "reset", "abort"} {
		s.try(answer, withHeader("Answer", answer))
	}
	require.Equal(t, 500, s.post("k", withHeader("Answer", "500"), withTarget("POST /free")).status)
	ctx, hangUp := context.WithCancel(t.Context())
	s.start("abandoned", withHeader("Answer", "abandoned"), withContext(ctx))
	receive(t, g.reached)
	hangUp()
	slow := s.start("k", withHeader("Answer", "hold"), withTarget("POST /slow"))
	testenv.Await(t, func() bool { return len(log.all()) >= 4 && m.values(t, "idem_requests_total")["observed_new"] >= 8 })
	g.open()
	require.Equal(t, 201, receive(t, slow).status)

	assert.Equal(t, map[string]int{"observed_dead_letter": 4, "observed_duplicate": 1, "observed_new": 8}, m.values(t, "idem_requests_total"))
	for i, cause := range []string{"answered 500", "reset", "the response broke off", "it passed the max execution"} {
		assert.Regexp(t, "^what would have become a dead letter .* tenant=acme .* cause="+cause, log.all()[i])
	}
	s.requireFree("500")
}
