package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
)

// stuckFlow is a checkout whose step "charge" has timed out once, and has no look-up.
type stuckFlow struct {
	*shop
	*flow.Flow[int, []string]
	id    string
	fence int64
	// charges counts the beginnings of that step. hasLookup is a deploy that gives it one.
	charges   atomic.Int32
	hasLookup atomic.Bool
	// ship holds the last step back until it is called.
	ship func()
}

func newStuckFlow(t *testing.T) *stuckFlow {
	f, shipping := &stuckFlow{shop: newShop(t, longAgo)}, make(chan struct{})
	f.ship = sync.OnceFunc(func() { close(shipping) })
	t.Cleanup(f.ship)
	var err error
	f.Flow, err = flow.New(f.runner, "checkout", func(r *flow.Run, _ int) (results []string, err error) {
		var options []flow.StepOption
		if f.hasLookup.Load() {
			options = append(options, flow.Lookup(func(context.Context, string) (string, bool, error) { return "looked up", true, nil }))
		}
		for _, name := range []string{"reserve\u202e", "charge", "ship"} {
			result, err := flow.Step(r, name, func(context.Context, string) (string, error) {
				if name == "charge" && f.charges.Add(1) == 1 {
					return "", errors.New("timeout")
				} else if name == "ship" {
					<-shipping
				}
				return "ok", nil
			}, options...)
			if err != nil {
				return nil, err
			}
			results = append(results, result)
		}
		return results, nil
	})
	require.NoError(t, err)
	_, err = f.Run(t.Context(), "order", 1)
	require.ErrorIs(t, err, store.ErrInDoubt)
	f.id, f.fence = f.ID("order").String(), f.env.Await(f.ID("order"), store.InDoubt).Fence
	return f
}

func (f *stuckFlow) requireResults(want ...string) {
	f.ship()
	f.env.Await(f.ID("order"), store.Completed)
	got, err := f.Run(f.t.Context(), "order", 1)
	require.NoError(f.t, err)
	require.Equal(f.t, want, got)
}

func TestAnOperatorSeesAndSettlesAStep(t *testing.T) {
	f := newStuckFlow(t)
	out, _ := f.idem(exitDone, "keys", "get", "order")
	assert.Regexp(t, `(?s)Flow:? +checkout\nStuck at step:? +charge\n.*reserve\\u202e +done .*\ncharge +begun .* [0-9a-f]{64} `, out)

	resolve := []string{"keys", "resolve", f.id, "--reason", "found", "--status", "200", "--body-file", write(t, `"ch_1"`)}
	_, text := f.idem(exitFailed, append(resolve, "--step", "ship")...)
	assert.Contains(t, text, `step "ship" is not in doubt`)
	out, _ = f.idem(exitDone, append(resolve, "--dry-run")...)
	assert.Contains(t, out, `would settle step "charge"`)
	out, _ = f.idem(exitDone, resolve...)
	assert.Contains(t, out, `Settled step "charge" of key "order"`)
	f.idem(exitFailed, resolve...)
	f.requireResults("ok", "ch_1", "ok")
}

func TestAnOperatorEndsAWholeFlow(t *testing.T) {
	f := newStuckFlow(t)
	resolve := []string{"keys", "resolve", f.id, "--reason", "refunded by the bank"}
	_, text := f.idem(exitUsage, append(resolve, "--no-effect", "--whole-flow", "--force")...)
	assert.Contains(t, text, "never freed")
	_, text = f.idem(exitUsage, append(resolve, "--close")...)
	assert.Contains(t, text, "--whole-flow")
	f.idem(exitDone, append(resolve, "--whole-flow", "--status", "200", "--body-file", write(t, `["refunded"]`))...)
	f.requireResults("refunded")
}

func TestAFileSettlesAStepOnce(t *testing.T) {
	f := newStuckFlow(t)
	line := func(members string) []string {
		text := fmt.Sprintf(`{"id": %q, "fence": %d, "outcome": "no_effect"%s}`, f.id, f.fence, members)
		return []string{"keys", "resolve", "--reason", "not in the bank's file", "--from", write(t, text)}
	}
	out, _ := f.idem(exitFailed, line("")...)
	assert.Contains(t, out, "it is a flow")
	out, _ = f.idem(exitDone, line(`, "step": "charge"`)...)
	assert.Contains(t, out, "1 settled")
	out, _ = f.idem(exitDone, line(`, "step": "charge"`)...)
	assert.Contains(t, out, "1 already settled")
	f.requireResults("ok", "ok", "ok")
	assert.EqualValues(t, 2, f.charges.Load())
}

func TestReconcileLeavesFlowsAlone(t *testing.T) {
	f := newStuckFlow(t)
	bank := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"outcome": "no_effect"}`) }))
	defer bank.Close()
	out, _ := f.idem(exitDone, "keys", "reconcile", "--with", bank.URL, "--dry-run")
	assert.Contains(t, out, "0 in all")
}

func TestResume(t *testing.T) {
	f := newStuckFlow(t)
	_, text := f.idem(exitUsage, "keys", "resume", f.doubt("plain").ID.String())
	assert.Contains(t, text, "not a flow")
	f.idem(exitNotFound, "keys", "resume", f.ID("unused").String())
	f.hasLookup.Store(true)
	out, _ := f.idem(exitDone, "keys", "resume", f.id)
	assert.Contains(t, out, `the flow "checkout" resumes it`)
	f.requireResults("ok", "looked up", "ok")
}
