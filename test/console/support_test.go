package console

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// order is a request for an order, under a key that says nothing of it.
func order(number int, customer string) store.Request {
	return store.Request{
		Tenant: "acme", Endpoint: endpoint, Key: fmt.Sprintf("%08x-7425-40de-944b-e07fc1f90ae7", uint32(number)*2654435761), MaxExecution: time.Hour,
		Labels: store.Labels{"order": fmt.Sprint(number), "customer": customer},
	}
}

func (p *port) free(id store.ID) {
	_, err := p.runner.Store().Resolve(p.t.Context(), id, store.Resolution{
		Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "Not in the provider's export"}, By: "night shift", Authenticated: "on-call", Force: true,
	})
	require.NoError(p.t, err)
}

func TestFindingAPaymentInChromium(t *testing.T) {
	t.Parallel()
	b, p := newTab(t), newPort(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) {
		c.Events = func(context.Context, store.Event) error { return errors.New("the app is down") }
	}))
	const hostile = "<img src=x onerror=alert(3)>\u202e"
	p.free(p.do(order(1041, "cus_81"), doubted("answered 504")).ID)
	paid := p.do(order(1042, "cus_81"), doubted("answered 502"))
	p.free(paid.ID)
	p.do(order(1042, "cus_81"), executed(201))
	p.do(order(1043, "cus_81"), executed(402))
	p.do(order(1044, "cus_81"), doubted("answered 502"))
	p.do(order(1045, hostile), executed(201))
	erased := p.do(order(1046, "cus_46"), executed(201))
	_, err := p.runner.Store().Erase(t.Context(), store.Erasure{ID: erased.ID, By: "privacy", Reason: "request 77"})
	require.NoError(t, err)
	_, err = p.runner.Cancel(t.Context(), order(1047, "cus_47"))
	require.NoError(t, err)

	b.do(chromedp.Navigate(p.URL))
	b.enter("input[name=token]", operatorToken+"\r")
	b.see("Events waiting\n5\n")
	b.check("events")

	for _, text := range []string{"1042", "Order #1042", order(1042, "").Key, paid.ID.String(), "order=1042"} {
		b.find(text)
		b.see("It ran and succeeded (201)", "order=1042", "customer=cus_81")
		assert.Equal(t, []string{"An attempt began", "Its outcome became unknown", "Verdict: no effect, so the key was freed", "An attempt began", "It finished (201)"},
			evaluate[[]string](b, `[...document.querySelectorAll(".timeline strong")].map((title) => title.innerText)`), text)
	}
	b.see("answered 502", "By on-call (authenticated), who gave the name night shift: Not in the provider's export")
	b.check("timeline")
	b.click(`a.label[href*="customer"]`)
	b.see("4 records", "It had no effect, and a retry will run", "order=1041", "It ran and was rejected (402)", "the outcome is unknown")
	b.check("customer")

	b.find("1045")
	b.see(`customer=<img src=x onerror=alert(3)>\u{202e}`)
	b.check("hostile-label")
	b.find("1046")
	b.see("No record of 1046", "order=1046", "does not prove that nothing was charged", "finished more than 7 days ago", "was erased")
	b.check("nothing")
	b.find(order(1046, "").Key)
	b.see("It ran and succeeded (201)", "A retry still does not run", "Its details were erased", "By privacy: request 77")
	assert.NotContains(t, evaluate[string](b, `document.querySelector(".record").innerText`), "retention")
	assert.Zero(t, b.count("details, .label"))
	b.check("erased")
	b.find(order(1047, "").Key)
	b.see("It was cancelled, and can never run", "The caller cancelled the key")
	assert.Equal(t, 1, b.count(".timeline li"))
	b.check("cancelled")

	// An attempt is given up for lost, its retry runs, and then the first succeeds as well.
	slow, paused, started, release := order(1048, "cus_48"), p.env.Start(), make(chan struct{}), make(chan struct{})
	var first sync.WaitGroup
	first.Go(func() {
		_, _ = paused.Do(t.Context(), slow, func(context.Context) store.Verdict { // Only what it stores matters.
			close(started)
			<-release
			return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 201, Body: []byte("ch_twice")}}
		})
	})
	<-started
	p.env.ExpireLease(paused)
	id := p.env.Await(store.NewID(slow.Tenant, slow.Endpoint, slow.Key), store.InDoubt).ID
	p.free(id)
	p.do(order(1048, "cus_48"), executed(201))
	close(release)
	first.Wait()
	testenv.Await(t, func() bool {
		log, err := p.runner.Store().Log(t.Context(), id)
		return err == nil && len(log) == 2
	})
	b.find("1048")
	b.see("It may have run twice", "Check with the provider", "Conflict (201): it may have run twice")
	b.click(".timeline summary")
	b.see("ch_twice")
	b.check("conflict")
}

func TestSettlingASelectionInChromium(t *testing.T) {
	t.Parallel()
	b, p := newTab(t), newPort(t)
	var making sync.WaitGroup
	for n := range 55 {
		making.Go(func() { p.do(order(2000+n, "cus_1"), doubted("answered 502")) })
	}
	making.Wait()
	var ids []store.ID
	for n := range 5 {
		req := order(3000+n, "cus_2")
		req.Tenant = "globex"
		ids = append(ids, p.do(req, doubted("answered 504")).ID)
	}

	b.do(chromedp.Navigate(p.URL + "/#/dead-letters"))
	b.enter("input[name=token]", viewerToken+"\r")
	b.see("60 dead letters", "50 of 60")
	assert.Zero(t, b.count("input[type=checkbox]"))
	b.click("a.next")
	b.see("10 of 60", "order=3004", "First page")
	assert.Zero(t, b.count("a.next"))
	b.enter("input[name=label]", "2007\r")
	b.see("write NAME=VALUE")
	for _, filter := range [][2]string{
		{"label=order%3D2007", "1 of 1"}, {"cause=answered+504", "5 of 5"}, {"until=2001-01-01T00:00", "No dead letter matches"},
		{"since=2001-01-01T00:00&tenant=acme", "50 of 55"}, {"endpoint=POST+/v1/refunds", "No dead letter matches"},
	} {
		evaluate[string](b, fmt.Sprintf(`location.hash = "#/dead-letters?%s"`, filter[0]))
		b.see(filter[1])
	}
	b.click("#user button")
	b.enter("input[name=token]", operatorToken+"\r")
	b.click(".apply a")
	b.see("50 of 60")
	b.enter("input[name=tenant]", "globex\r")
	b.see("5 of 5")
	b.click("input[name=all]")
	b.click(`input[value="` + ids[4].String() + `"]`)
	b.see("Settle 4…")
	b.check("selection")

	// None can be freed yet, since its attempt may still be running.
	b.click(".selection button")
	b.click("input[value=no_effect]")
	b.enter("input[name=reason]", "Not in the ledger\r")
	b.see("0 of 4 can be settled", "too early")
	assert.Equal(t, 1, b.count("dialog .danger:disabled"))
	b.click("dialog .actions button")

	// One key becomes a later attempt's dead letter before the review, and another after it.
	replace := func(n int) {
		p.free(ids[n])
		req := order(3000+n, "cus_2")
		req.Tenant = "globex"
		p.do(req, doubted("answered 504"))
	}
	replace(0)
	b.click(".selection > button")
	b.click("input[value=executed]")
	b.enter("input[name=status]", "201")
	b.enter("input[name=by]", "night <b>")
	b.enter("input[name=reason]", "In the provider's export")
	b.check("selection-form")
	b.click("dialog .primary")
	b.see("3 of 4 can be settled", "the dead letter is now attempt")
	b.check("selection-review")
	replace(1)
	b.click("dialog .danger")
	b.see("2 of 4 settled")
	assert.Equal(t, []string{"refused", "refused", "settled", "settled"},
		evaluate[[]string](b, `[...document.querySelectorAll("dialog .badge")].map((badge) => badge.innerText)`))
	b.check("selection-results")
	for i, want := range []store.State{store.InDoubt, store.InDoubt, store.Completed, store.Completed, store.InDoubt} {
		assert.Equal(t, want, p.state(ids[i]), i)
	}
	log, err := p.runner.Store().Log(t.Context(), ids[2])
	require.NoError(t, err)
	require.Len(t, log, 1)
	assert.Equal(t, []string{"night <b>", "on-call"}, []string{log[0].By, log[0].Authenticated})
	b.click("dialog .actions button")
	b.see("58 dead letters", "3 of 3")
}
