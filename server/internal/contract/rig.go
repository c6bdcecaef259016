package contract

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

const (
	// patience bounds every wait for something that must happen.
	patience = time.Minute
	// shortExecution is the max execution of work that is meant to pass it.
	shortExecution = 2 * time.Second
)

var payment = Call{Tenant: "acme", Operation: "charges", Key: "k", Amount: 50}

// rig is a store, and work that all of its instances share.
type rig struct {
	*testing.T
	front FrontEnd
	env   *storetest.Env
	runs  atomic.Int64
}

func newRig(t *testing.T, front FrontEnd) *rig {
	return &rig{T: t, front: front, env: storetest.NewEnv(t)}
}

// instance is one process of the front end.
type instance struct {
	*rig
	runner  *store.Runner
	metrics *prometheus.Registry
	caller  Caller
}

func (r *rig) start(setup Setup) *instance {
	metrics := prometheus.NewRegistry()
	setup.Runner = r.env.Start(storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Registerer = metrics }))
	return &instance{rig: r, runner: setup.Runner, metrics: metrics, caller: r.front.Start(r.T, setup)}
}

// ending returns work whose runs end in each of the given ways in turn, and after that in the last.
func (r *rig) ending(endings ...Ending) Work {
	return func() Answer {
		run := int(r.runs.Add(1))
		return Answer{endings[min(run, len(endings))-1], fmt.Sprint("run-", run)}
	}
}

func (r *rig) requireRuns(want int) {
	r.Helper()
	require.EqualValues(r, want, r.runs.Load(), "runs of the work")
}

// gate holds work until the test opens it, or ends.
type gate struct {
	reached chan struct{}
	opened  context.Context
	open    context.CancelFunc
}

func newGate(t *testing.T) *gate {
	g := &gate{reached: make(chan struct{}, 100)}
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) pass() {
	g.reached <- struct{}{}
	<-g.opened.Done()
}

func (g *gate) before(work Work) Work {
	return func() Answer {
		g.pass()
		return work()
	}
}

func (in *instance) call(c Call) Reply {
	in.Helper()
	return in.begin(c)()
}

// begin sends a call, and returns a function that waits for its reply.
func (in *instance) begin(c Call) func() Reply {
	var reply Reply
	failure := make(chan error, 1)
	go func() {
		var err error
		reply, err = in.caller(in.Context(), c)
		failure <- err
	}()
	return func() Reply {
		in.Helper()
		require.NoError(in, receive(in.T, failure))
		return reply
	}
}

// hold is begin for the payment, and returns once its work has reached the gate.
func (in *instance) hold(g *gate) func() Reply {
	reply := in.begin(payment)
	receive(in.T, g.reached)
	return reply
}

func (in *instance) requireCode(c Call, want protocol.Code) Reply {
	in.Helper()
	got := in.call(c)
	require.Equal(in, want, got.Code, "%+v", got)
	return got
}

func (in *instance) requireReplay(of Answer) {
	in.Helper()
	require.Equal(in, Reply{Answer: of, Replayed: true}, in.call(payment))
}

// await waits until the payment's record is in a state, and returns its id.
func (in *instance) await(state store.State) (id store.ID) {
	in.Helper()
	testenv.Await(in.T, func() bool {
		records, err := in.runner.Store().Find(in.Context(), payment.Key)
		if err != nil || len(records) != 1 {
			return false
		}
		id = records[0].ID
		return records[0].State == state
	})

	return id
}

// waiters counts the duplicates that are waiting in the instance.
func (in *instance) waiters() int {
	families, _ := in.metrics.Gather() // without them, the count that is awaited never comes
	for _, family := range families {
		if family.GetName() == "idem_waiters" {
			return int(family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	return 0
}

func receive[T any](t *testing.T, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
	}
	return value
}
