package story

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
)

var checkoutSteps = []string{"reserve stock", "charge card", "send receipt"}

// fatalStep is the step after whose effect the first instance crashes.
const fatalStep = "charge card"

// provider acts on every request that it gets, and can be asked what it did for a key.
type provider struct {
	mu      sync.Mutex
	effects map[string][]string // An order's steps, as they took effect.
	byKey   map[string]string
}

func (p *provider) perform(order, step, key string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.effects[order], p.byKey[key] = append(p.effects[order], step), "ref_"+key[:6]
	return p.byKey[key]
}

func (p *provider) find(_ context.Context, key string) (string, bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ref, found := p.byKey[key]
	return ref, found, nil
}

func (p *provider) books(order string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.effects[order])
}

// register gives an instance the checkout. afterEffect runs before a step's result is recorded.
func (p *provider) register(runner *store.Runner, afterEffect func(step string) error) (*flow.Flow[string, []string], error) {
	return flow.New(runner, "demo checkout", func(r *flow.Run, order string) (refs []string, err error) {
		for _, step := range checkoutSteps {
			ref, err := flow.Step(r, step, func(_ context.Context, key string) (string, error) {
				ref := p.perform(order, step, key)
				return ref, afterEffect(step)
			}, flow.Lookup(p.find))
			if err != nil {
				return nil, err
			}
			refs = append(refs, ref)
		}
		return refs, nil
	})
}

// checkout shows a flow that one instance begins, and another finishes.
func (s *story) checkout(ctx context.Context) error {
	p, order := &provider{effects: map[string][]string{}, byKey: map[string]string{}}, "checkout-"+s.run
	revive, err := s.crashCheckout(ctx, p, order)
	if err != nil {
		return err
	}
	defer revive()
	s.note("one instance", "does "+strings.Join(p.books(order), " and ")+", and crashes before it can record the charge")

	survivor, err := p.register(s.runner, func(string) error { return nil })
	if err != nil {
		return err
	}
	var finished store.Record
	for ; !finished.Finished(); time.Sleep(verdictPoll) {
		if finished, err = s.store.Get(ctx, survivor.ID(order)); err != nil {
			return fmt.Errorf("waiting for the checkout: %w", err)
		}
	}
	s.note("another", "resumes it, with nobody retrying")
	for _, step := range finished.Steps {
		s.note(step.Name, strings.TrimSuffix(step.State.String()+": "+step.Reason, ": "))
	}
	refs, err := survivor.Run(ctx, order, order)
	if err != nil {
		return err
	}
	s.note("a later retry", "gets "+strings.Join(refs, ", "))
	effects := p.books(order)
	if s.note("effects made", fmt.Sprint(len(effects))); !slices.Equal(effects, checkoutSteps) {
		return fmt.Errorf("each step should take effect once, and the provider has %q", effects)
	}
	return nil
}

// crashCheckout starts an instance, and stops it dead in the middle of an order. Its work stays
// frozen until revive, as that of a killed process would for good.
func (s *story) crashCheckout(ctx context.Context, p *provider, order string) (revive func(), err error) {
	doomed, err := s.store.Start(ctx, store.RunnerConfig{})
	if err != nil {
		return nil, err
	}
	defer func() {
		atOnce, cancel := context.WithCancel(ctx)
		cancel()
		_ = doomed.Shutdown(atOnce) // It only says that work was cut off.
	}()
	reached, revived, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	checkout, err := p.register(doomed, func(step string) error {
		if step != fatalStep || !slices.Contains(p.books(order), step) {
			return nil
		}
		select {
		case reached <- struct{}{}:
		case <-revived:
		}
		<-revived
		return errors.New("the instance has crashed")
	})
	if err != nil {
		return nil, err
	}
	go func() {
		_, err := checkout.Run(ctx, order, order)
		ended <- err
	}()
	select {
	case <-reached:
		return func() {
			close(revived)
			<-ended //nolint:errcheck // A run that has crashed can only fail.
		}, nil
	case err := <-ended:
		close(revived)
		return nil, errors.Join(errors.New("the checkout ended before its crash"), err)
	}
}
