package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/recovery"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const flowName = "checkout"

var flowWorkload = &workload{name: "flow", request: record.Request{Flow: flowName}, judge: judgeStep}

// provider is how a step's doubt is settled.
type provider uint8

const (
	byLookUp provider = iota
	byFence
	byRerun
	byOperator
	providers
)

// step is the truth about one step of a key's flow.
type step struct {
	name string
	provider
	effects   int
	fencedOut int64
	// stored is what etcd has now, or nil.
	stored *state.Step
}

// course is the truth about a key's flow.
type course struct {
	steps []*step
	// keys are the etcd keys beside its record.
	keys map[string]bool
	// freed is the fence of the last run whose key was freed, and parkedAt is when the flow
	// last lost its run.
	freed    int64
	parkedAt time.Duration
	// succeededTwice tells that two beginnings of a step were each told that it took effect.
	succeededTwice bool
}

func (w *world) newCourse() (c course) {
	c.keys = map[string]bool{}
	for _, name := range []string{"reserve", "charge", "ship"} {
		c.steps = append(c.steps, &step{name: name, provider: provider(w.rand.IntN(int(providers)))})
	}
	return c
}

func (k *key) isFlow() bool { return k.workload.request.Flow != "" }

func (s *step) request() record.StepRequest {
	req := record.StepRequest{Name: s.name, MaxExecution: maxExecution / 2, NoLookup: s.provider >= byRerun}
	if s.provider == byRerun {
		req.RerunWindow = 8 * time.Second
	}
	return req
}

// books is what the step's provider knows now. Its "no effect" may mean "not yet".
func (s *step) books() record.StepVerdict {
	if s.effects == 0 {
		return record.StepVerdict{Outcome: record.NoEffect}
	}
	return record.StepVerdict{Outcome: record.Executed, Result: []byte(s.name + " done")}
}

// perform is the provider's answer to a step's request that reaches it now. Only the one
// that may be rerun deduplicates, and only the one that fences takes a request that is late.
func (w *world) perform(s *step, p *payment) record.StepVerdict {
	k := p.key
	switch {
	case s.provider == byFence && p.fence <= s.fencedOut:
		return record.StepVerdict{Outcome: record.NoEffect}
	case s.provider == byRerun && s.effects > 0:
		w.note(k, "step %s of run %d is answered with its earlier effect", s.name, p.fence)
		k.succeededTwice = true
		return s.books()
	case s.provider != byFence && time.Now().After(p.deadline):
		return record.StepVerdict{}
	}
	w.note(k, "step %s of run %d takes effect", s.name, p.fence)
	s.effects++
	k.effects, k.paid = 1, p.fingerprint
	k.receipt = flowReceipt(k)
	w.check(k, func(c *check) string { return ask(c.stepEffect, w, stepEffect{p, s}) })
	return s.books()
}

func flowReceipt(k *key) record.Verdict {
	return record.Verdict{Outcome: record.Executed, Response: record.Response{Status: 200, Body: []byte("receipt of " + k.name)}}
}

type stepEffect struct {
	*payment
	step *step
}

var flowChecks = []*check{
	{
		name:       "a step takes effect once",
		stepEffect: func(_ *world, e stepEffect) string { return when(e.step.effects > 1, e.step.name+" took effect again") },
	},
	{
		name: "a flow skips no step",
		stepEffect: func(_ *world, e stepEffect) string {
			return skipped(e.key.steps[:slices.Index(e.key.steps, e.step)])
		},
		changed: func(_ *world, c change) string {
			if c.after == nil || !c.after.Finished() || c.after.State == record.Cancelled {
				return ""
			}
			return skipped(c.key.steps)
		},
	},
	{
		name: "a run whose key was freed has no effect",
		stepEffect: func(_ *world, e stepEffect) string {
			return when(e.fence <= e.key.freed, e.step.name+" took effect all the same")
		},
	},
	{
		name: "a flow's conflict needs two successes",
		conflict: func(_ *world, k *key) string {
			return when(k.isFlow() && !k.succeededTwice, "one was logged without them")
		},
	},
	{
		name:    "a flow's steps leave with it",
		settled: func(_ *world, k *key) string { return when(len(k.keys) > 0, fmt.Sprint("etcd still has ", k.keys)) },
	},
}

func skipped(steps []*step) string {
	if i := slices.IndexFunc(steps, func(s *step) bool { return s.effects == 0 }); i >= 0 {
		return "it went on without " + steps[i].name
	}
	return ""
}

// stepChanged follows a key under steps/.
func (w *world) stepChanged(k *key, name string, e *mvccpb.Event, by *task) {
	var stored *state.Step
	if delete(k.keys, name); e.Type == mvccpb.Event_PUT {
		k.keys[name] = true
	}
	if k.keys[name] && name != "" {
		s, err := codec.DecodeStep(k.id, e.Kv.Value)
		if !w.must(err) {
			return
		}
		w.note(k, "etcd: step %s of run %d is %v (%q), written by %v", name, s.Fence, s.State, s.Reason, by)
		if stored = &s; s.Beginnings > 1 && s.State == record.StepBegun {
			w.result.Seen["step begun again"]++
		}
	}
	if i := slices.IndexFunc(k.steps, func(s *step) bool { return s.name == name }); i >= 0 {
		if was := k.steps[i].stored; was != nil && was.State.Ended() && stored != nil && !stored.State.Ended() {
			w.fail(k, "a step keeps its result", name+" lost it")
		}
		k.steps[i].stored = stored
	}
}

// judgeStep is an operator who reads the provider's books once the step's time is over. It
// leaves out the step's name at times, and nothing keeps it from giving a verdict twice.
func judgeStep(w *world, k *key) record.Resolution {
	s := k.needsOperator()
	if s == nil || s.effects == 0 && w.now() < k.parkedAt+maxExecution {
		return record.Resolution{}
	}
	books := s.books()
	v := record.Verdict{Outcome: books.Outcome, Response: record.Response{Body: books.Result}}
	return record.Resolution{Verdict: v, Step: pick(w.scheduler, "", s.name), Force: w.calm}
}

// lingers reports whether a flow's runs keep ending. A step that a fast clock has dated is not
// rerun before that date.
func (k *key) lingers() bool { return k.record.Suspended() && k.record.Course.Stalls > 6 }

func (k *key) needsOperator() *step {
	for _, s := range k.steps {
		if s.provider >= byRerun && s.stored != nil && s.stored.State == record.StepBegun {
			return s
		}
	}
	return nil
}

// wake resumes the dead letters that a renamed step has made, as an operator does after a
// rollback. Every other flow has to finish by itself.
func (w *world) wake() {
	for _, k := range w.keys {
		if r := k.record; r == nil || !r.IsDeadLetter() || !r.Resumable() {
			continue
		}
		if p := w.anyProcess(); p != nil {
			p.spawn(operatorRole, k, func(t *task) {
				_, _ = recovery.Wake(p.life, t.pair(), k.id) // The next round sees what is left.
			})
		}
	}
	w.after(w.upTo(4*time.Second), w.wake)
}

// resume stands in for Resumer.Run, whose concurrent runs would race for a batch.
func (t *task) resume(ctx context.Context) {
	resumer := recovery.Resumer{Pair: t.pair(), Name: flowName}
	for t.sleepIn(ctx, time.Second) {
		due, err := resumer.Due(ctx)
		if err != nil || !t.sleepIn(ctx, usualDelay) {
			continue
		}
		for _, flow := range due {
			t.process.spawn("resumer", t.world.byID[flow.ID], func(t *task) {
				_, _ = t.local().Resume(ctx, flow, t.runFlow) // If that fails, the flow stays due.
			})
		}
	}
}

// flowLink gives each call a connection of its own, since a run's steps and its end may be
// under way together.
type flowLink struct{ *task }

func (l flowLink) ReadFlow(ctx context.Context, id record.ID) (*state.Flow, error) {
	return l.hot().Records.ReadFlow(ctx, id)
}

func (l flowLink) ApplyFlow(ctx context.Context, f *state.Flow, c state.Change) (*state.Flow, bool, error) {
	return l.hot().Records.ApplyFlow(ctx, f, c)
}
