package sim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/store/record"
)

// settles is the guarantee that the end of each run checks.
const settles = "every key is settled once the faults stop"

// check is one guarantee. Each hook is optional, and returns how it was broken, or "".
type check struct {
	name string
	// changed is called before the key takes the change in.
	changed  func(*world, change) string
	started  func(*world, *payment) string
	effect   func(*world, *key) string
	answered func(*world, answer) string
	// stepEffect is effect for a step of a flow.
	stepEffect func(*world, stepEffect) string
	// conflict is called when one is logged.
	conflict func(*world, *key) string
	// tiers is called when the horizon or the archive has moved.
	tiers func(*world, *archive) string
	// settled is called for each key once no record is open.
	settled func(*world, *key) string
}

var checks = append([]*check{
	cancelCheck,
	{
		name: "an effect happens once",
		effect: func(_ *world, k *key) string {
			return when(k.effects > 1 && !k.workload.misjudged, "it took effect again")
		},
		started: func(_ *world, p *payment) string {
			c := p.key.claims[p.fence]
			if c == nil {
				return "work started without a claim"
			}
			c.runs++
			return when(c.runs > 1, "one claim was run twice")
		},
	},
	{
		name: "a payment has one record",
		changed: func(_ *world, c change) string {
			earlier := cmp.Or(c.before, c.key.final)
			return when(c.after != nil && earlier != nil && c.after.ID != earlier.ID, "it got a second, with another id")
		},
	},
	{
		name: "nothing of a twin is shown",
		answered: func(_ *world, a answer) string {
			shown := a.key.claims[a.result.Fence]
			return when(shown != nil && shown.Tenant != a.to.Tenant, "a request was answered from another credential's record")
		},
	},
	{
		name: "a free key has had no effect",
		changed: func(_ *world, c change) string {
			freed := c.after == nil && c.before != nil && !c.before.Finished()
			return when(freed && c.key.effects > 0 && !c.key.workload.misjudged, "it was freed after its effect")
		},
		effect: func(_ *world, k *key) string {
			return when(k.record == nil && !k.workload.misjudged, "it took effect after it was freed")
		},
	},
	{
		name: "a finished record never changes",
		changed: func(_ *world, c change) string {
			final := c.key.final
			return when(final != nil && c.after != nil && (c.before == nil || c.after.Fence != final.Fence || !bytes.Equal(c.after.Stored, final.Stored)),
				"the key was written again")
		},
	},
	{
		name: "every answer for a key is the same",
		answered: func(_ *world, a answer) string {
			k, got := a.key, a.result.Response
			switch {
			case a.err != nil || a.result.Outcome != record.Executed:
				return ""
			case a.result.Replayed && (k.final == nil || k.cancelled() || !same(got, *k.final.Response)):
				return "a replay is not the stored response"
			}
			return when(!k.workload.misjudged && !same(got, k.receipt.Response), "the answer is not the provider's")
		},
		settled: func(_ *world, k *key) string {
			stored := k.final != nil && !k.cancelled() && same(*k.final.Response, k.receipt.Response) && k.final.Fingerprint == k.paid
			return when(!k.workload.misjudged && stored != (k.effects > 0), "the record is not what the provider has")
		},
	},
	{
		name: "each doubt is on its way to the archive",
		changed: func(w *world, c change) string {
			if c.after == nil || !c.after.IsDeadLetter() || c.before.IsDeadLetter() {
				return ""
			}
			entry := fmt.Appendf(nil, "log/%s/%019d/%s", c.after.ID, c.after.Fence, record.LogDoubt)
			for _, e := range slices.Backward(w.etcd.History) {
				if bytes.HasSuffix(e.Kv.Key, entry) {
					return ""
				}
			}
			return "a dead letter has no copy in the log"
		},
	},
	{
		name: "fences rise",
		changed: func(_ *world, c change) string {
			if c.claim != nil {
				return when(c.claim.Fence <= c.key.fence, "a claim's fence is not the highest")
			}
			return when(c.after != nil && !c.after.Finished() && c.after.Fence != c.key.fence, "an earlier attempt's record came back")
		},
	},
	{
		name: "a mismatch never runs or replays",
		started: func(_ *world, p *payment) string {
			c := p.key.claims[p.fence]
			return when(c != nil && c.Fingerprint != p.fingerprint, "work ran under another payload's claim")
		},
		changed: func(_ *world, c change) string {
			return when(c.claim != nil && c.before != nil && (!c.before.IsDeadLetter() && !c.before.Suspended() || c.before.Fingerprint != c.after.Fingerprint),
				"a claim replaced a record that was not its payload's dead letter")
		},
		answered: func(_ *world, a answer) string {
			if errors.Is(a.err, record.ErrMismatch) {
				for _, c := range a.key.claims {
					if c.Fingerprint != a.to.Fingerprint {
						return ""
					}
				}
				return "the key's only payload was refused as a mismatch"
			}
			return when(a.result.Replayed && a.key.final != nil && a.key.final.Fingerprint != a.to.Fingerprint, "another payload got the response")
		},
	},
	{
		name: "a live process leaves no claim behind",
		changed: func(_ *world, c change) string {
			return when(c.claim.forsaken(), "a claim landed after its request was over")
		},
		answered: func(_ *world, a answer) string {
			r := a.key.record
			return when(r != nil && r.State == record.Processing && !r.Suspended() && a.key.claims[r.Fence].forsaken(), "a request ended and left its claim")
		},
	},
	{
		name: "the tiers hold every finished record between them",
		changed: func(w *world, c change) string {
			evicted := c.after == nil && c.before != nil && c.before.Finished()
			return when(evicted && (!c.key.archived || int64(c.before.Version) > w.horizon), "it was evicted before its copy, or beyond the horizon")
		},
		tiers: func(w *world, a *archive) string {
			for _, k := range w.keys {
				if k.final == nil || int64(k.final.Version) > a.progress.CopiedThrough {
					continue
				}
				if _, has := a.rows[k.final.ID]; !has {
					return fmt.Sprintf("the archive reaches %d, and lacks %s", a.progress.CopiedThrough, k.name)
				}
			}
			return when(w.horizon < w.evicted, "the horizon fell below an evicted record")
		},
	},
}, flowChecks...)

// forsaken reports whether a local claim's process lives, and no longer answers for it.
func (c *claim) forsaken() bool {
	return c != nil && c.by != nil && c.by.role == "do" && c.by.process.life.Err() == nil && c.by.slots.Count() == 0
}

func same(a, b record.Response) bool { return a.Status == b.Status && bytes.Equal(a.Body, b.Body) }

func when(broken bool, how string) string {
	if broken {
		return how
	}
	return ""
}

func ask[T any](hook func(*world, T) string, w *world, about T) string {
	if hook == nil {
		return ""
	}
	return hook(w, about)
}

// check calls one hook of every check.
func (w *world) check(k *key, hook func(*check) string) {
	for _, c := range checks {
		if how := hook(c); how != "" {
			w.fail(k, c.name, how)
		}
	}
}
