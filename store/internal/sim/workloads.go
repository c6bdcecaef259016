package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/idem/idem/store/record"
)

// workload is one kind of payment: its provider, and who settles its dead letters.
type workload struct {
	name string
	// request has the fields that all of its requests share.
	request record.Request
	// charge is the provider's answer to a payment that reaches it now.
	charge func(w *world, p *payment) record.Verdict
	// judge is an operator's verdict on the key's dead letter. Unknown leaves it.
	judge func(w *world, k *key) record.Resolution
	// misjudged tells that its verdicts may be false, so that it may run twice.
	misjudged bool
}

// otherBank is the workload whose payments the reconciler "bank" is asked about, and never sees.
const otherBank = "another bank"

var workloads = []*workload{
	{name: "bank", request: record.Request{Reconciler: "bank"}, charge: chargeInTime, judge: whileFaultsLast(lookIntoIt)},
	{name: "ledger", request: record.Request{Reconciler: "ledger", Route: "ledger"}, charge: chargeIfNotFenced, judge: whileFaultsLast(guessNoEffect)},
	{name: "past the ledger", request: record.Request{Reconciler: "blind", Route: "bypass"}, charge: chargeInTime, judge: lookIntoIt},
	{name: "voided", request: record.Request{Reconciler: "voiding"}, charge: chargeIfNotFenced, judge: nobody},
	{name: otherBank, charge: chargeInTime, judge: lookIntoIt},
	{name: "rerun", request: record.Request{RerunWindow: 8 * time.Second}, charge: chargeOnce, judge: lookIntoIt},
	{name: "misjudged", charge: (*world).takeEffect, judge: guessNoEffect, misjudged: true},
	flowWorkload,
}

// payment is one attempt's request to the provider.
type payment struct {
	key         *key
	id          record.ID
	fence       int64
	fingerprint record.Fingerprint
	deadline    time.Time
	// awaited reports whether the attempt's owner still listens for the answer. It may be nil.
	awaited func() bool
}

var noEffect = record.Verdict{Outcome: record.NoEffect}

func (w *world) takeEffect(p *payment) record.Verdict {
	k := p.key
	k.effects++
	k.paid, k.paidAs = p.fingerprint, p.id
	k.receipt = record.Verdict{Outcome: record.Executed, Response: record.Response{
		Status: pick(w.scheduler, 201, 201, 201, 402), Body: fmt.Appendf(nil, "charge %d of %s", k.effects, k.name),
	}}
	w.note(k, "attempt %d takes effect", p.fence)
	w.check(k, func(c *check) string { return ask(c.effect, w, k) })
	return k.receipt
}

// chargeInTime charges every payment, for as long as the waiting rule allows one to take.
func chargeInTime(w *world, p *payment) record.Verdict {
	if time.Now().After(p.deadline) && (p.awaited == nil || !p.awaited()) {
		return record.Verdict{}
	}
	return w.takeEffect(p)
}

// chargeOnce deduplicates by the record's id.
func chargeOnce(w *world, p *payment) record.Verdict {
	if p.key.effects > 0 && p.key.paidAs == p.id {
		return p.key.receipt
	}
	return chargeInTime(w, p)
}

// chargeIfNotFenced is package sqltx in small. It takes a payment however late that comes.
func chargeIfNotFenced(w *world, p *payment) record.Verdict {
	if p.fence <= p.key.fencedOut {
		return noEffect
	}
	return w.takeEffect(p)
}

// books is what the provider knows now. Its "no effect" may mean "not yet".
func (k *key) books() record.Verdict {
	if k.effects > 0 {
		return k.receipt
	}
	return noEffect
}

func (t *task) reconcilers() record.Reconcilers {
	return record.Reconcilers{
		{Name: "bank", Ask: t.question(func(k *key, _ int64) record.Verdict {
			if k.workload.name == otherBank {
				return noEffect
			}
			return k.books()
		})},
		{Name: "voiding", Ask: t.question(func(k *key, fence int64) record.Verdict {
			if k.workload.request.Reconciler != "voiding" {
				return record.Verdict{Reason: "it is not ours"}
			}
			v := k.books()
			k.fencedOut, v.Fenced = max(k.fencedOut, fence), true
			return v
		})},
		{Name: "ledger", Fences: true, Ask: t.question(func(k *key, fence int64) record.Verdict {
			k.fencedOut = max(k.fencedOut, fence)
			return k.books()
		})},
		{
			// It never sees its route's work. The store only promises to disbelieve it once a
			// success has shown that, so until then it answers operators alone.
			Name: "blind", Fences: true, Finds: func(context.Context, record.Attempt) (bool, error) { return false, nil },
			Ask: t.question(func(*key, int64) record.Verdict {
				if t.role == operatorRole || t.world.distrusted {
					return noEffect
				}
				return record.Verdict{}
			}),
		},
	}
}

// question makes a reconciler whose answer may be stale by the time that it arrives.
func (t *task) question(answer func(k *key, fence int64) record.Verdict) func(context.Context, record.Record) (record.Verdict, error) {
	return func(ctx context.Context, letter record.Record) (record.Verdict, error) {
		if !t.sleepIn(ctx, usualDelay) {
			return record.Verdict{}, errReset
		}
		w := t.world
		k := w.byID[letter.ID]
		v := answer(k, letter.Fence)
		w.note(k, "%v: the reconciler says %v of attempt %d", t, v.Outcome, letter.Fence)
		if !t.sleepIn(ctx, w.lag()) {
			return record.Verdict{}, errReset
		}
		return v, nil
	}
}

// lag bounds one leg of a call to the outside world.
func (w *world) lag() time.Duration {
	if w.calm {
		return usualDelay
	}
	return pick(w.scheduler, usualDelay, usualDelay, 50*time.Millisecond, maxExecution, listenTime, lateDelay)
}

// lookIntoIt reads the provider's books once no attempt can still be running. It ends up
// forcing its verdict, since a fast clock can have dated the attempt in the future.
func lookIntoIt(w *world, k *key) record.Resolution {
	if k.effects == 0 && w.now() < k.claimedAt+maxExecution+listenTime {
		return record.Resolution{}
	}
	return record.Resolution{Verdict: k.books(), Force: w.calm}
}

func nobody(*world, *key) record.Resolution { return record.Resolution{} }

// guessNoEffect does not wait for a running attempt.
func guessNoEffect(_ *world, k *key) record.Resolution {
	return record.Resolution{Verdict: k.books(), Force: true}
}

// whileFaultsLast leaves what remains after the faults to the reconciler.
func whileFaultsLast(judge func(*world, *key) record.Resolution) func(*world, *key) record.Resolution {
	return func(w *world, k *key) record.Resolution {
		if w.calm || w.chance(0.7) {
			return record.Resolution{}
		}
		return judge(w, k)
	}
}
