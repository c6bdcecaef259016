package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/record"
)

// run is one run of a key's flow. It stands in for package flow, and for a key API's client,
// and is less careful than either should be: the store has to hold all the same.
type run struct {
	*world
	key   *key
	fence int64
	input []byte
	// begin and end return with the turn, unless they fail.
	begin func(record.StepRequest) (record.StepAnswer, error)
	end   func(string, record.StepVerdict) error
	sleep func(time.Duration) bool
}

// errNoResult means that the store has been told that a step has no result, or has said so.
var errNoResult = errors.New("the step has no result")

func (r *run) verdict() record.Verdict {
	claim := r.key.claims[r.fence]
	if claim == nil || !bytes.Equal(r.input, claim.Fingerprint[:1]) {
		r.fail(r.key, "a flow runs on its own input", fmt.Sprintf("run %d got %v", r.fence, r.input))
		return record.Verdict{}
	}
	if claim.Course.Runs > 1 {
		r.result.Seen["resumed flow"]++
	}
	ignoresErrors := !r.calm && r.chance(0.2)
	for _, s := range r.key.steps {
		if err := r.take(s, claim.Fingerprint); err != nil && (!ignoresErrors || !errors.Is(err, errNoResult)) {
			return record.Verdict{}
		}
	}
	return flowReceipt(r.key)
}

// take gets a step its result.
func (r *run) take(s *step, fingerprint record.Fingerprint) error {
	req := s.request()
	if !r.calm && s.stored != nil && s.stored.State.Ended() && r.chance(0.02) {
		req.Name += " renamed"
	}
	for looked := false; ; looked = true {
		asked := time.Now()
		answer, err := r.begin(req)
		switch {
		case err != nil:
			return err
		case answer.Run:
			return r.work(req.Name, s, &payment{key: r.key, fence: r.fence, fingerprint: fingerprint, deadline: asked.Add(answer.MaxExecution)})
		case !answer.InDoubt:
			if s.effects == 0 || !bytes.Equal(answer.Result, s.books().Result) {
				r.fail(r.key, "a step's result is its provider's", fmt.Sprintf("%s has %q", s.name, answer.Result))
			}
			return nil
		case looked || req.NoLookup:
			return errNoResult
		}
		// The answer may be stale by the time that it is sent, and is sent without a ticket too.
		if s.provider == byFence {
			s.fencedOut = max(s.fencedOut, answer.Fence)
		}
		v := s.books()
		v.Ticket, v.Fenced = answer.Ticket, s.provider == byFence
		if r.note(r.key, "run %d looks %s up: %v", r.fence, s.name, v.Outcome); !r.sleep(r.lag()) {
			return errCrashed
		}
		if err := r.end(req.Name, v); err != nil {
			return err
		}
	}
}

// work sends a step's request, which goes its way whatever becomes of the sender.
func (r *run) work(name string, s *step, p *payment) error {
	r.note(r.key, "run %d starts %s", r.fence, name)
	var v *record.StepVerdict
	way := min(r.lag(), r.lag())
	switch {
	case r.calm || r.chance(0.75):
		r.after(r.upTo(way), func() { v = new(r.perform(s, p)) })
	case r.chance(0.5):
		v = &record.StepVerdict{Outcome: record.NoEffect} // The provider turns it away.
	default:
		r.after(r.upTo(maxExecution), func() { r.perform(s, p) })
		v = &record.StepVerdict{} // The connection breaks.
	}
	for v == nil {
		if !r.sleep(way) {
			return errCrashed
		}
	}
	if !r.sleep(way) {
		return errCrashed
	}
	if err := r.end(name, *v); err != nil || v.Outcome == record.Executed {
		return err
	}
	return errNoResult
}

// runFlow is the work of a run inside a process.
func (t *task) runFlow(ctx context.Context) record.Verdict {
	about, _ := record.AttemptFrom(ctx)
	// Its calls end apart from the run's deadline, at which the store makes calls of its own.
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(-time.Microsecond))
	defer cancel()
	withTurn := func(err error) error {
		if !t.sleep(usualDelay) {
			return errCrashed
		}
		return err
	}
	input, err := about.Journal.Input(ctx)
	if withTurn(err) != nil {
		return record.Verdict{}
	}
	return (&run{
		world: t.world, key: t.key, fence: about.Fence, input: input, sleep: t.sleep,
		begin: func(req record.StepRequest) (record.StepAnswer, error) {
			answer, err := about.Journal.Begin(ctx, req)
			return answer, withTurn(err)
		},
		end: func(name string, v record.StepVerdict) error { return withTurn(about.Journal.End(ctx, name, v)) },
	}).verdict()
}

// claimFlow is claim for a flow.
func (c *client) claimFlow(req record.Request) (record.Result, error) {
	req.Input = req.Fingerprint[:1]
	id, token := c.key.id, fmt.Sprint(c.nextID())
	t, res, err := repeatedly(c, "claim", func(r *attempt.Remote) (record.Result, error) { return r.Claim(c.life, req, token, 0) })
	if err == nil && res.State == record.Processing {
		// said has each step's latest verdict as it would have been sent before there was a ticket.
		// Such a call is most misleading if it arrives once that step has begun again.
		said := map[string]func(*attempt.Remote) (struct{}, error){}
		v := (&run{
			world: c.world, key: c.key, fence: res.Fence, input: req.Input,
			sleep: func(most time.Duration) bool { c.sleep(most); return true },
			begin: func(step record.StepRequest) (record.StepAnswer, error) {
				_, answer, err := repeatedly(c, "begin", func(r *attempt.Remote) (record.StepAnswer, error) { return r.BeginStep(c.life, id, token, step) })
				if earlier := said[step.Name]; earlier != nil && answer.Run && c.chance(0.8) {
					echo(c, "end", usualDelay, earlier)
				}
				return answer, err
			},
			end: func(name string, v record.StepVerdict) error {
				say := func(v record.StepVerdict) func(*attempt.Remote) (struct{}, error) {
					return func(r *attempt.Remote) (struct{}, error) { return struct{}{}, r.EndStep(c.life, id, token, name, v) }
				}
				early := v
				early.Ticket, early.Fenced = "", false
				said[name] = say(early)
				_, _, err := repeatedly(c, "end", say(v))
				return err
			},
		}).verdict()
		if c.chance(0.05) {
			return record.Result{}, errCrashed // The client is gone, and reports nothing.
		}
		t, res, err = repeatedly(c, "finish", func(r *attempt.Remote) (record.Result, error) { return r.Finish(c.life, id, token, v) })
	}
	c.answered(answer{c.key, t, req, res, err})
	return res, err
}

// repeatedly is insist for a flow, where a copy of a call about a step may also arrive much later.
func repeatedly[T any](c *client, role string, call func(*attempt.Remote) (T, error)) (t *task, out T, err error) {
	if role != "claim" && c.chance(0.2) {
		echo(c, role, pick(c.scheduler, 50*time.Millisecond, maxExecution, lateDelay), call)
	}
	t, _, err = c.insist(role, func(r *attempt.Remote) (_ record.Result, err error) {
		out, err = call(r)
		return record.Result{}, err
	})
	return t, out, err
}

// echo has a copy of a call arrive within some time, unless the faults have stopped.
func echo[T any](c *client, role string, within time.Duration, call func(*attempt.Remote) (T, error)) {
	if p := c.anyProcess(); p != nil && !c.calm {
		p.after(c.upTo(within), func() {
			p.spawn("delayed "+role, c.key, func(t *task) {
				_, _ = call(t.remote()) // Nobody waits for this answer.
			})
		})
	}
}
