package flow_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/leaktest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var errTimeout = errors.New("the provider did not answer")

// shop has a provider that deduplicates nothing, and whose calls a test can disturb.
type shop struct {
	*testing.T
	*storetest.Env

	mu      sync.Mutex
	effects []string
	byKey   map[string]string
	// before and after run once, around the next effect of a step. An error is that call's.
	before, after map[string]func() error
}

func newShop(t *testing.T, options ...storetest.Option) *shop {
	t.Parallel()
	return &shop{T: t, Env: storetest.NewEnv(t, options...), byKey: map[string]string{}, before: map[string]func() error{}, after: map[string]func() error{}}
}

func (s *shop) hook(hooks map[string]func() error, name string) error {
	s.mu.Lock()
	hook := hooks[name]
	delete(hooks, name)
	s.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook()
}

// hold makes the next call of a hook wait. It returns when that call has come.
func (s *shop) hold(hooks map[string]func() error, name string, start func()) (release func(error)) {
	reached, released := make(chan struct{}), make(chan error, 1)
	s.mu.Lock()
	hooks[name] = func() error { close(reached); return <-released }
	s.mu.Unlock()
	var once sync.Once
	release = func(err error) { once.Do(func() { released <- err }) }
	s.Cleanup(func() { release(errTimeout) })
	go start()
	<-reached
	return release
}

func (s *shop) step(r *flow.Run, name string, options ...flow.StepOption) (string, error) {
	return flow.Step(r, name, func(_ context.Context, key string) (string, error) {
		if err := s.hook(s.before, name); err != nil {
			return "", err
		}
		s.mu.Lock()
		s.effects, s.byKey[key] = append(s.effects, name), name+" done"
		s.mu.Unlock()
		return name + " done", s.hook(s.after, name)
	}, options...)
}

func (s *shop) find(_ context.Context, key string) (string, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	result, found := s.byKey[key]
	return result, found, nil
}

func (s *shop) done() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string{}, s.effects...)
}

func (s *shop) lookedUp() []flow.StepOption {
	return []flow.StepOption{flow.Lookup(s.find), flow.Within(time.Second)}
}

type function = func(*flow.Run, string) ([]string, error)

// series runs steps of these names. Hooks named "before NAME" run between steps.
func (s *shop) series(options []flow.StepOption, names ...string) function {
	return func(r *flow.Run, input string) ([]string, error) {
		results := []string{input}
		for _, name := range names {
			if err := s.hook(s.before, "before "+name); err != nil {
				return nil, err
			}
			result, err := s.step(r, name, options...)
			if err != nil {
				return nil, err
			}
			results = append(results, result)
		}
		return results, nil
	}
}

type instance struct {
	*flow.Flow[string, []string]
	shop   *shop
	runner *store.Runner
}

func (s *shop) start(f function, options ...flow.Option) *instance {
	runner := s.Start()
	checkout, err := flow.New(runner, "checkout", f, options...)
	require.NoError(s, err)
	return &instance{checkout, s, runner}
}

func (i *instance) run() ([]string, error) { return i.Run(context.Background(), "order-1", "cart") }

func (i *instance) try() { _, _ = i.run() }

func (i *instance) id() store.ID { return i.ID("order-1") }

func (i *instance) await(is func(store.Record) bool) (r store.Record) {
	i.shop.Helper()
	tool := i.shop.Open()
	testenv.Await(i.shop, func() bool {
		r, _ = tool.Get(context.Background(), i.id())
		return is(r)
	})
	return r
}

func (i *instance) awaitState(state store.State) store.Record {
	i.shop.Helper()
	return i.await(func(r store.Record) bool { return r.State == state })
}

func (i *instance) resolve(v store.Verdict, edit ...func(*store.Resolution)) error {
	v.Reason = "asked the provider"
	res := store.Resolution{Verdict: v, By: "on-call"}
	for _, apply := range edit {
		apply(&res)
	}
	_, err := i.shop.Open().Resolve(context.Background(), i.id(), res)
	return err
}

func executed(body string) store.Verdict {
	return store.Verdict{Outcome: store.Executed, Response: store.Response{Status: 200, Body: []byte(body)}}
}

var (
	noEffect = store.Verdict{Outcome: store.NoEffect}
	abc      = []string{"a", "b", "c"}
	receipt  = []string{"cart", "a done", "b done", "c done"}
)

func force(r *store.Resolution) { r.Force = true }

// requireFinished waits for the flow to finish with no caller, and checks a later retry.
func (i *instance) requireFinished() {
	i.shop.Helper()
	i.awaitState(store.Completed)
	got, err := i.run()
	require.NoError(i.shop, err)
	require.Equal(i.shop, receipt, got)
	require.Equal(i.shop, abc, i.shop.done())
}
