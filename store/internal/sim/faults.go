package sim

import "time"

const (
	maxOutage = 6 * time.Second
	maxSkew   = 10 * time.Minute
)

// fault strikes a process, or the whole store, and ends by itself. See mishap for the
// faults of a single call.
type fault struct {
	name   string
	strike func(w *world, p *process)
}

var faults = []fault{
	{"crash", func(w *world, p *process) {
		p.crash()
		for i := range w.processes {
			if w.processes[i] == p {
				w.processes[i] = w.startProcess()
			}
		}
	}},
	{"pause", func(w *world, p *process) { p.pausedUntil = w.now() + w.upTo(maxOutage) }},
	{"partition", func(w *world, p *process) { p.cutUntil = w.now() + w.upTo(maxOutage) }},
	{"early lease expiry", func(w *world, p *process) {
		if term, err := p.owner.Term(); err == nil {
			w.etcd.expire(term.Owner().Lease)
		}
	}},
	{"wrong clock", func(w *world, p *process) {
		most := pick(w.scheduler, 2*time.Second, maxSkew)
		p.skew.Store(int64(w.upTo(2*most) - most))
	}},
	{"stalled replica", func(w *world, _ *process) { w.archive.stalledUntil = w.now() + w.upTo(maxOutage) }},
	{"failover to a stale archive", failOver},
	{"change of scoping", changeScoping},
}

// failOver puts a stale copy in the archive's place. The old primary comes back
// later, unless the new one has overtaken it by then.
func failOver(w *world, _ *process) {
	if w.failedOver || len(w.archive.earlier) == 0 {
		return
	}
	old := w.archive
	w.archive, w.failedOver = old.before(1+w.rand.IntN(8)), true
	w.after(w.upTo(maxOutage), func() {
		if w.failedOver = false; w.archive.progress.CopiedThrough < old.progress.CopiedThrough {
			w.archive = old
			w.note(nil, "the archive's old primary is back")
		}
	})
}

// strike brings on one fault after another, until the calm.
func (w *world) strike() {
	if w.calm {
		return
	}
	if p := w.anyProcess(); p != nil {
		f := pick(w.scheduler, w.faults...)
		w.count(f.name)
		w.note(nil, "%s: %s", p.name, f.name)
		f.strike(w, p)
	}
	w.after(w.upTo(w.faultGap), w.strike)
}

func (w *world) replicate() {
	if a := w.archive; w.now() >= a.stalledUntil {
		a.replica = a.progress.CopiedThrough
	}
	w.after(w.upTo(time.Second), w.replicate)
}

// some chooses what one run has. Leaving faults out lets the others reach states that a
// storm of all of them would never leave time for.
func some[T any](w *world, all []T) []T {
	chosen := []T{pick(w.scheduler, all...)}
	for _, one := range all {
		if w.chance(0.6) {
			chosen = append(chosen, one)
		}
	}
	return chosen
}
