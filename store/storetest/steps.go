package storetest

import (
	"context"
	"runtime"
	"sync"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/testhook"
	"github.com/idem/idem/store/record"
)

// Moment is a point in a flow's step.
type Moment int

// The moments, in their order.
const (
	// BeforeStep is when nothing of the step is stored yet.
	BeforeStep Moment = iota + 1
	// BeforeEffect is when the step is stored as begun, and its work has not been called.
	BeforeEffect
	// AfterEffect is when its work has returned, and the result is not stored.
	AfterEffect
	// AfterStep is when its result is stored.
	AfterStep
)

// trap is a crash that waits for its moment.
type trap struct {
	moment  Moment
	step    string
	crashed chan struct{}
}

// CrashAt makes a runner [Env.Crash] when one of its flows next comes to a moment of the step
// with that name. No more of that run's code runs until the test ends, not even its deferred
// calls, and its caller is answered as if the outcome were unknown. The step of flow.Once is
// named "once". The channel is closed when the crash is complete.
func (e *Env) CrashAt(runner *store.Runner, moment Moment, step string) (crashed <-chan struct{}) {
	e.t.Helper()
	t := &trap{moment, step, make(chan struct{})}
	e.process(runner).trap.Store(t)
	return t.crashed
}

// runFlow runs a flow's work in a goroutine that a crash can leave behind.
func (p *process) runFlow(ctx context.Context, attempt store.Attempt, work testhook.Work) store.Verdict {
	j := &journal{Journal: attempt.Journal, p: p, sprung: make(chan *trap, 1)}
	attempt.Journal = j
	var verdict store.Verdict
	var panicked any
	returned, ended := false, make(chan struct{})
	go func() {
		defer close(ended)
		defer func() { panicked = recover() }()
		verdict = p.showPanic(record.WithAttempt(ctx, attempt), work)
		returned = true
	}()
	select {
	case t := <-j.sprung:
		defer close(t.crashed)
		p.crash()
		return store.Verdict{Reason: "storetest crashed its runner"}
	case <-ended:
	}
	if panicked != nil {
		panic(panicked)
	} else if !returned {
		runtime.Goexit()
	}
	return verdict
}

// skippedTicket stands in for the ticket that a step in doubt gets once its wait is over.
const skippedTicket = "storetest skipped the wait"

// journal is a run's journal, with the runner's trap in it, and perhaps without the waiting rule.
type journal struct {
	record.Journal
	p      *process
	sprung chan *trap

	mu sync.Mutex
	// working is the step whose work has been let start, until its verdict comes.
	working string
}

// pass never returns if the trap is set for this moment.
func (j *journal) pass(moment Moment, step string) {
	if t := j.p.trap.Load(); t != nil && t.moment == moment && t.step == step && j.p.trap.CompareAndSwap(t, nil) {
		j.sprung <- t
		<-j.p.over
		runtime.Goexit()
	}
}

func (j *journal) swapWorking(step string) (was string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	was, j.working = j.working, step
	return was
}

func (j *journal) Begin(ctx context.Context, step record.StepRequest) (record.StepAnswer, error) {
	j.pass(BeforeStep, step.Name)
	answer, err := j.Journal.Begin(ctx, step)
	switch {
	case err != nil:
	case answer.Run:
		j.swapWorking(step.Name)
		j.pass(BeforeEffect, step.Name)
	case answer.InDoubt && answer.Ticket == "" && j.p.skipsWaiting:
		answer.Ticket = skippedTicket
	}
	return answer, err
}

func (j *journal) End(ctx context.Context, name string, v record.StepVerdict) error {
	if j.swapWorking("") == name {
		j.pass(AfterEffect, name)
	}
	if v.Ticket == skippedTicket {
		v.Ticket, v.Fenced = "", true
	}
	err := j.Journal.End(ctx, name, v)
	if err == nil && v.Outcome == store.Executed {
		j.pass(AfterStep, name)
	}
	return err
}
