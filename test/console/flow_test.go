package console

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
)

func TestFlowsInChromium(t *testing.T) {
	t.Parallel()
	b, p := newTab(t), newPort(t)
	const charge = "charge <img src=x>"
	var hasLookup atomic.Bool
	checkout, err := flow.New(p.runner, "checkout", func(r *flow.Run, _ int) (results []string, err error) {
		var options []flow.StepOption
		if hasLookup.Load() {
			options = append(options, flow.Lookup(func(context.Context, string) (string, bool, error) { return "looked up", true, nil }))
		}
		for _, name := range []string{"reserve", charge, "ship"} {
			result, err := flow.Step(r, name, func(context.Context, string) (string, error) {
				if name == charge {
					return "", errors.New("timeout")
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
	for _, key := range []string{"order-1", "order-2", "order-3"} {
		_, err := checkout.Run(t.Context(), key, 1)
		require.ErrorIs(t, err, store.ErrInDoubt)
		p.env.Await(checkout.ID(key), store.InDoubt)
	}
	requireResults := func(key string, want ...string) {
		p.env.Await(checkout.ID(key), store.Completed)
		got, err := checkout.Run(t.Context(), key, 1)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}

	b.do(chromedp.Navigate(p.URL))
	b.enter("input[name=token]", viewerToken+"\r")
	b.find("order-1")
	b.see(`It is stuck at the step "`+charge, "reserve", "in doubt", "needs an operator")
	assert.Zero(t, evaluate[int](b, `document.querySelectorAll(".settle").length`))
	b.click("#user button")
	b.enter("input[name=token]", operatorToken+"\r")
	b.see("on-call · operator")

	b.click(`nav a[href="#/dead-letters"]`)
	b.see("3 dead letters", "flow checkout")
	assert.Zero(t, b.count("input[type=checkbox]:enabled"), "a selection's verdict would be about no particular step")

	b.find("order-1")
	b.click("input[value=step_executed]")
	b.enter("input[name=status]", "200")
	b.enter("textarea", `"ch_1"`)
	b.enter("input[name=reason]", "The provider lists it")
	b.check("flow-stuck")
	b.click("form.settle > button")
	b.see("later steps will act on this result")
	b.click("dialog .danger")
	b.see("Verdict: a step ran", "settled by on-call")
	requireResults("order-1", "ok", "ch_1", "ok")
	b.find("order-1")
	b.see("It ran and succeeded (200)", `Step "reserve" was done`, "The flow was resumed", `Step "ship" began`)
	b.check("flow-finished")

	b.find("order-2")
	b.click("input[value=pending]")
	b.enter("input[name=reason]", "The provider has gone\r")
	b.see("No further step will run")
	b.click("dialog .danger")
	b.see("was never settled", charge)

	hasLookup.Store(true)
	b.find("order-3")
	b.click(".resume button")
	requireResults("order-3", "ok", "looked up", "ok")
}
