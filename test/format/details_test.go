package format

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	stored "github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// The set details has what format 1 had no word for: flows, labels, cancels, erasures and events.

// providerFile has the key that the unfinished checkout gave its provider.
const providerFile = "provider.json"

// places start the keys of the finished samples, and say where those are.
var places = []string{"archived", "recent"}

type cart struct {
	Item  string `json:"item"`
	Cents int64  `json:"cents"`
}

var lamp = cart{"lamp", 4200}

const lampReceipt = "reserve lamp, no such coupon, charge 4200"

// newCheckout registers a flow whose steps call effect.
func newCheckout(t *testing.T, runner *store.Runner, effect func(step, key string), options ...flow.StepOption) *flow.Flow[cart, string] {
	checkout, err := flow.New(runner, "checkout", func(r *flow.Run, o cart) (string, error) {
		step := func(name, result string, err error) (string, error) {
			return flow.Step(r, name, func(_ context.Context, key string) (string, error) {
				effect(name, key)
				return result, err
			}, options...)
		}
		reserved, _ := step("reserve", "reserve "+o.Item, nil)
		_, err := step("coupon", "", flow.Decline("no such coupon"))
		declined, ok := errors.AsType[*flow.Declined](err)
		if !ok {
			return "", err
		}
		charged, err := step("charge", fmt.Sprint("charge ", o.Cents), nil)
		return reserved + ", " + declined.Message + ", " + charged, err
	})
	require.NoError(t, err)
	return checkout
}

func requestOf(key string) store.Request {
	return store.Request{Tenant: "acme", Endpoint: "POST " + charges, Key: key, Labels: store.Labels{"order": key}}
}

func idOf(key string) store.ID { return store.NewID("acme", "POST "+charges, key) }

var stepRan = stored.StepVerdict{Outcome: store.Executed, Result: []byte(`"paid"`)}

// overtake leaves a flow of the key API whose step was begun by the token "first", and then by "second".
func overtake(t *testing.T, runner *store.Runner, key string, finish bool) {
	ctx, req, id := t.Context(), requestOf(key), idOf(key)
	req.Flow = "payout"
	for _, token := range []string{"first", "second"} {
		_, err := runner.Claim(ctx, req, token, time.Hour)
		require.NoError(t, err)
		if token == "second" {
			require.NoError(t, runner.Flows().EndStep(ctx, id, token, "pay", stored.StepVerdict{Outcome: store.NoEffect, Fenced: true}))
		}
		_, err = runner.Flows().BeginStep(ctx, id, token, stored.StepRequest{Name: "pay"})
		require.NoError(t, err)
		var v store.Verdict
		if token == "second" && finish {
			require.NoError(t, runner.Flows().EndStep(ctx, id, token, "pay", stepRan))
			v = paid
		}
		_, err = runner.Finish(ctx, id, token, v)
		require.NoError(t, err)
	}
}

var paid = store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 201, Body: []byte("paid")}}

func withEvents(deliver func(store.Event) error) storetest.Option {
	return storetest.WithRunnerConfig(func(c *store.RunnerConfig) {
		c.Events = func(_ context.Context, e store.Event) error { return deliver(e) }
	})
}

// finishDetails stores one finished sample of each kind, and returns their ids.
func finishDetails(t *testing.T, runner *store.Runner, checkout *flow.Flow[cart, string], place string) []store.ID {
	ctx := t.Context()
	_, err := checkout.Run(ctx, place, lamp)
	require.NoError(t, err)
	overtake(t, runner, place+" payout", true)
	_, err = runner.Cancel(ctx, requestOf(place+" cancel"))
	require.NoError(t, err)
	for _, key := range []string{place + " charge", place + " erasure"} {
		_, err = runner.Do(ctx, requestOf(key), func(context.Context) store.Verdict { return paid })
		require.NoError(t, err)
	}
	_, err = runner.Store().Erase(ctx, store.Erasure{ID: idOf(place + " erasure"), By: "support", Reason: "asked to"})
	require.NoError(t, err)
	return []store.ID{checkout.ID(place), idOf(place + " payout"), idOf(place + " cancel"), idOf(place + " charge"), idOf(place + " erasure")}
}

func generateDetails(t *testing.T, engine, dir string) {
	s, ctx := newSite(t, engine), t.Context()
	runner := s.Start(hurried)
	for _, id := range finishDetails(t, runner, newCheckout(t, runner, func(_, _ string) {}), places[0]) {
		testenv.Await(t, func() bool { r, _ := runner.Store().Get(ctx, id); return r.Archived })
	}
	s.Crash(runner)

	var providerKey string
	runner = s.Start(withEvents(func(store.Event) error { return assert.AnError }))
	checkout := newCheckout(t, runner, func(_, key string) { providerKey = key }, flow.Lookup(func(context.Context, string) (string, bool, error) {
		return "", false, assert.AnError
	}))
	finishDetails(t, runner, checkout, places[1])
	overtake(t, runner, "unfinished payout", false)
	_, err := runner.Do(ctx, requestOf("doubt"), func(context.Context) store.Verdict { return store.Verdict{} })
	require.NoError(t, err)
	crashed := s.CrashAt(runner, storetest.AfterEffect, "charge")
	_, err = checkout.Run(ctx, "unfinished", lamp)
	require.Error(t, err)
	<-crashed
	writeJSON(t, filepath.Join(dir, providerFile), providerKey)
	s.save(t, engine, dir)
}

func eachDetails(t *testing.T, test func(*testing.T, fixture, *site)) {
	t.Parallel()
	for version := 2; version <= store.FormatVersion; version++ {
		for _, engine := range engines {
			t.Run(fmt.Sprint("v", version, "/", engine), func(t *testing.T) {
				t.Parallel()
				f := fixture{version, details, engine}
				s := f.load(t)
				report, err := s.Open().Check(t.Context(), store.CheckOptions{DryRun: true})
				require.NoError(t, err)
				require.Empty(t, report.Findings)
				test(t, f, s)
			})
		}
	}
}

func TestStoredFlowsGoOnWhereTheyStopped(t *testing.T) {
	eachDetails(t, func(t *testing.T, f fixture, s *site) {
		providerKey := readJSON[string](t, f.path(providerFile))
		checkout := newCheckout(t, s.Start(), func(step, _ string) { t.Errorf("step %q ran again", step) },
			flow.Lookup(func(_ context.Context, key string) (string, bool, error) {
				assert.Equal(t, providerKey, key, "the provider would not find the charge")
				return "charge 4200", true, nil
			}))
		s.Await(checkout.ID("unfinished"), store.Completed)
		for _, key := range append(places, "unfinished") {
			receipt, err := checkout.Run(t.Context(), key, lamp)
			require.NoError(t, err, key)
			assert.Equal(t, lampReceipt, receipt, key)
			_, err = checkout.Run(t.Context(), key, cart{"lamp", 1})
			assert.ErrorIs(t, err, store.ErrMismatch, key)
		}
	})
}

func TestStoredFlowsRememberWhoWasOvertaken(t *testing.T) {
	eachDetails(t, func(t *testing.T, _ fixture, s *site) {
		runner := s.Start()
		for _, place := range append(places, "unfinished") {
			id := idOf(place + " payout")
			require.ErrorIs(t, runner.Flows().EndStep(t.Context(), id, "first", "pay", stepRan), store.ErrClaimLost)
			log := describe(t, runner.Store(), id).Log
			require.Len(t, log, 1, place)
			assert.Equal(t, store.LogConflict, log[0].Kind, place)
		}
	})
}

func TestStoredCancelsAndErasuresStillRefuse(t *testing.T) {
	eachDetails(t, func(t *testing.T, _ fixture, s *site) {
		runner := s.Start()
		for _, place := range places {
			for key, want := range map[string]error{place + " cancel": store.ErrCancelled, place + " erasure": store.ErrResponseExpired} {
				_, err := runner.Do(t.Context(), requestOf(key), func(context.Context) store.Verdict { t.Errorf("%q ran", key); return paid })
				assert.ErrorIs(t, err, want, key)
			}
			assert.Equal(t, []logEntry{{stored.LogErased, "support", "asked to"}}, describe(t, runner.Store(), idOf(place+" erasure")).Log)
		}
	})
}

func TestStoredLabelsAreFound(t *testing.T) {
	eachDetails(t, func(t *testing.T, _ fixture, s *site) {
		tool := s.Open()
		for key, want := range map[string]bool{"archived charge": true, "recent charge": true, "doubt": true, "archived erasure": false} {
			found, err := tool.FindLabel(t.Context(), store.Label{Name: "order", Value: key}, 10)
			require.NoError(t, err)
			assert.Equal(t, want, slices.ContainsFunc(found.Records, func(r store.Record) bool { return r.ID == idOf(key) }), key)
		}
	})
}

func TestStoredEventsAreDelivered(t *testing.T) {
	eachDetails(t, func(t *testing.T, _ fixture, s *site) {
		var events testenv.Buffer
		s.Start(withEvents(func(e store.Event) error {
			_, err := fmt.Fprintln(&events, e.Type, e.Record.Key, e.Record.Labels["order"], e.Record.State)
			return err
		}))
		for _, want := range []string{"dead_letter doubt doubt IN_DOUBT", "flow_end recent payout recent payout COMPLETED"} {
			testenv.Await(t, func() bool { return slices.Contains(strings.Split(events.String(), "\n"), want) }, want)
		}
	})
}
