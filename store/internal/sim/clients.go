package sim

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/internal/recovery"
	"github.com/idem/idem/store/record"
)

const operatorRole = "operator"

// client is a program outside idem that sends requests for one key. It outlives the
// processes that it calls.
type client struct {
	*world
	id  int
	key *key
}

func (w *world) spawnClient(k *key, delay time.Duration, run func(*client)) {
	c := &client{w, w.nextID(), k}
	w.clients++
	w.after(delay, func() {
		go func() {
			run(c)
			w.clients--
		}()
	})
}

// sleep lets up to most pass, and returns with the turn. It ends the goroutine with the run.
func (c *client) sleep(most time.Duration) {
	if !c.await(c.life, c.life, caller{c.id, "sleep", ""}, func(wake func()) { c.after(c.upTo(most), wake) }) {
		runtime.Goexit()
	}
}

// send has some process serve a call. A process that crashes meanwhile gives no answer.
func (c *client) send(role string, serve func(*task) (record.Result, error)) (*task, record.Result, error) {
	p := c.anyProcess()
	for ; p == nil; p = c.anyProcess() {
		c.sleep(time.Second)
	}
	t := p.newTask(role, c.key)
	res, err := serve(t)
	if c.sleep(usualDelay); p.life.Err() != nil {
		res, err = record.Result{}, fmt.Errorf("%w: %w", record.ErrUnavailable, errCrashed)
	}
	c.note(c.key, "%v answers: %v %q, error %v", t, res.State, res.Response.Body, err)
	return t, res, err
}

// insist makes a call of the key API until it has an answer. A call is also repeated if its
// answer is lost on the way back.
func (c *client) insist(role string, call func(*attempt.Remote) (record.Result, error)) (t *task, res record.Result, err error) {
	for range 4 {
		t, res, err = c.send(role, func(t *task) (record.Result, error) { return call(t.remote()) })
		if !errors.Is(err, record.ErrUnavailable) && c.chance(0.9) {
			break
		}
	}
	return t, res, err
}

// pay sends a request, and a few retries whatever the answer. Some have another payload.
func (c *client) pay() {
	for range 1 + c.rand.IntN(4) {
		req := c.key.request()
		if c.key.naming == rotating {
			// With another payload too, it would be another customer's payment.
			req.Tenant = pick(c.scheduler, "old credential", "new credential")
		} else if c.chance(0.1) {
			req.Fingerprint[0]++
		}
		req.Wait, req.NoStart = pick(c.scheduler, 0, 0, 2*time.Second), c.chance(0.05)
		front := c.do
		if c.key.naming == given && c.chance(0.5) { // The key API has no scopings.
			front = c.claim
		}
		_, _ = front(req) // The checks have seen the answer.
		c.sleep(pick(c.scheduler, 20*time.Millisecond, time.Second, 4*time.Second))
	}
}

// retry is a key's last request, after the faults. It has to get the final answer.
func (c *client) retry() {
	req := c.key.request()
	if c.key.final != nil {
		req.Fingerprint, req.Tenant = c.key.final.Fingerprint, c.key.final.Tenant
	}
	res, err := c.do(req)
	for errors.Is(err, record.ErrScopingsChanged) {
		res, err = c.do(req)
	}
	if c.key.cancelled() && errors.Is(err, record.ErrCancelled) {
		return
	}
	if err != nil || res.Outcome != record.Executed {
		c.fail(c.key, settles, fmt.Sprintf("the last retry got %v, error %v", res.Outcome, err))
	}
}

// do runs the work inside a process, as the middleware does.
func (c *client) do(req record.Request) (record.Result, error) {
	c.result.Requests++
	t, res, err := c.send("do", func(t *task) (record.Result, error) {
		if c.key.isFlow() {
			req.Input = req.Fingerprint[:1]
			return t.local().Do(c.life, req, t.runFlow)
		}
		req = t.scope(req)
		return t.local().Do(c.life, req, func(ctx context.Context) record.Verdict {
			about, _ := record.AttemptFrom(ctx)
			deadline, _ := ctx.Deadline()
			if !t.sleep(usualDelay) {
				return record.Verdict{}
			}
			listening := true
			v, ok := c.work(t.sleep, &payment{c.key, about.ID, about.Fence, req.Fingerprint, deadline, func() bool {
				return listening && time.Now().Before(about.ListenUntil) && c.etcd.Alive(c.key.claims[about.Fence].Owner)
			}})
			if ok {
				listening = false
			}
			return v
		})
	})
	c.answered(answer{c.key, t, req, res, err})
	return res, err
}

// claim runs the work itself, through the key API. Each call may go to another process.
func (c *client) claim(req record.Request) (record.Result, error) {
	if c.result.Requests++; c.key.isFlow() {
		return c.claimFlow(req)
	}
	token, deadline := fmt.Sprint(c.nextID()), time.Now().Add(maxExecution)
	t, res, err := c.insist("claim", func(r *attempt.Remote) (record.Result, error) { return r.Claim(c.life, req, token, 0) })
	if err == nil && res.State == record.Processing {
		v, _ := c.work(func(most time.Duration) bool { c.sleep(most); return true }, &payment{c.key, res.ID, res.Fence, req.Fingerprint, deadline, nil})
		if c.chance(0.2) {
			// The work is over, so its verdict is reported whatever the answer.
			_, _, _ = c.insist("heartbeat", func(r *attempt.Remote) (record.Result, error) {
				return record.Result{}, r.Heartbeat(c.life, c.key.id, token)
			})
		}
		if c.chance(0.05) {
			return record.Result{}, errCrashed // The client is gone, and reports nothing.
		}
		t, res, err = c.insist("finish", func(r *attempt.Remote) (record.Result, error) { return r.Finish(c.life, c.key.id, token, v) })
	}
	c.answered(answer{c.key, t, req, res, err})
	return res, err
}

// work sends a payment, which goes its way whatever becomes of the sender. ok tells that
// the sender lives, and has the turn.
func (c *client) work(sleep func(time.Duration) bool, p *payment) (v record.Verdict, ok bool) {
	c.note(c.key, "attempt %d starts", p.fence)
	c.check(c.key, func(ch *check) string { return ask(ch.started, c.world, p) })
	if !c.calm && c.chance(0.25) {
		return noEffect, true // The provider turns it away.
	}
	var reply *record.Verdict
	way, breaks := c.lag(), !c.calm && c.chance(0.2)
	if breaks {
		way = maxExecution // The payment may well arrive after the first question about it.
	}
	c.after(c.upTo(way), func() { reply = new(c.key.workload.charge(c.world, p)) })
	if breaks {
		return record.Verdict{}, sleep(usualDelay) // The connection breaks.
	}
	for reply == nil {
		if !sleep(way) {
			return record.Verdict{}, false
		}
	}
	v = *reply
	return v, sleep(c.lag())
}

// operate gives verdicts on dead letters, as people do.
func (w *world) operate() {
	for _, k := range w.keys {
		if k.record == nil || !k.record.IsDeadLetter() && !k.lingers() {
			continue
		}
		res, p := k.workload.judge(w, k), w.anyProcess()
		if res.Outcome == record.Unknown || p == nil {
			continue
		}
		res.By, res.Reason, res.Fence = operatorRole, "looked it up", k.record.Fence
		id := k.record.ID
		p.spawn(operatorRole, k, func(t *task) {
			w.note(k, "%v says %v of attempt %d", t, res.Outcome, res.Fence)
			if t.sleep(w.lag()) {
				_, _ = recovery.Resolve(p.life, t.pair(), t.reconcilers(), id, res) // The next round sees what is left.
			}
		})
	}
	w.after(w.upTo(2*time.Second), w.operate)
}
