package sdk

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/netfault"
	"github.com/idem/idem/test/proc"
)

// survivesCheckouts takes an app behind the gateway through a double click, lost responses, a
// decline and kill -9. The app is one process, which gets world.env. It has:
//
//   - POST /checkouts, a flow keyed by Idempotency-Id. Its steps are "reserve", "charge" and
//     "ship", each a call of the provider with a look-up. It answers 201 with the three ids as
//     {"reserve", "charge", "ship"}, or declines if the charge does;
//   - that flow's worker;
//   - POST /idem, the handler for questions.
func survivesCheckouts(t *testing.T, app proc.Command) {
	w := newWorld(t, checkoutRoute)
	running, url := w.start(app), w.idem.Gateway+"/checkouts"
	retrying := &client.Transport{Base: direct}
	assertPaid := func(name string, got answer) {
		t.Helper()
		require.NoError(t, got.err)
		require.Equal(t, http.StatusCreated, got.status, got.body)
		assert.JSONEq(t, fmt.Sprintf(`{"reserve":"reserve of %s","charge":"charge of %[1]s","ship":"ship of %[1]s"}`, name), got.body)
		assert.Equal(t, []string{"reserve", "charge", "ship"}, w.provider.effects(name), name)
	}

	reached, release := w.provider.hold(t, "double click charge")
	first := click(retrying, order(t, url, "double click"))
	reached()
	sent, wrote := context.WithCancel(t.Context())
	trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { wrote() }}
	second := click(retrying, order(t, url, "double click").WithContext(httptrace.WithClientTrace(t.Context(), trace)))
	<-sent.Done()
	release()
	assertPaid("double click", <-first)
	assertPaid("double click", <-second)

	w.link.lossy.Store(true)
	lost := send(&client.Transport{Base: netfault.LoseFirst(direct)}, order(t, url, "lost response"))
	w.link.lossy.Store(false)
	assertPaid("lost response", lost)

	declined := send(retrying, order(t, url, "declined"))
	assert.Equal(t, http.StatusPaymentRequired, declined.status, declined.body)
	assert.Equal(t, answer{status: declined.status, body: declined.body, replayed: true}, send(retrying, order(t, url, "declined")))
	assert.Equal(t, []string{"reserve"}, w.provider.effects("declined"))

	// One kill meets three checkouts: one between two steps, and two inside a step.
	w.link.idle.Store(true)
	var doomed []<-chan answer
	var releases []func()
	for _, at := range []struct {
		gates       *gates
		gate, order string
	}{{&w.link.gates, "ship", "between steps"}, {&w.provider.gates, "in a step charge", "in a step"}, {&w.provider.gates, "no retry charge", "no retry"}} {
		reached, release := at.gates.hold(t, at.gate)
		doomed, releases = append(doomed, click(direct, order(t, url, at.order))), append(releases, release)
		reached()
	}
	running.Kill()
	for i, release := range releases {
		release()
		assert.Equal(t, http.StatusServiceUnavailable, (<-doomed[i]).status)
	}
	w.start(app)

	// With the worker idle, only the caller's retry can finish these.
	for _, name := range []string{"between steps", "in a step"} {
		var retry answer
		testenv.Await(t, func() bool {
			retry = send(direct, order(t, url, name))
			return retry.status != http.StatusConflict && retry.status < http.StatusInternalServerError
		}, "a retry to finish the flow")
		assertPaid(name, retry)
	}

	assert.Equal(t, []string{"reserve", "charge"}, w.provider.effects("no retry"))
	w.link.idle.Store(false)
	testenv.Await(t, func() bool {
		standing, err := client.Status(&http.Client{Transport: direct}, order(t, url, "no retry"))
		return err == nil && standing.Outcome() == client.Succeeded
	}, "the gateway's dead letter to be settled")
	late := send(direct, order(t, url, "no retry"))
	assertPaid("no retry", late)
	assert.True(t, late.replayed)
}
