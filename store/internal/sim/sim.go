package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/sim/memetcd"
	"github.com/idem/idem/store/record"
)

// The size of one run, in simulated time.
const (
	keysPerRun = 150
	stormTime  = 20 * time.Second
	// drainTime outlasts every fault and late message.
	drainTime = 2 * lateDelay
	// patience bounds each wait after the faults. It outlasts a flow's longest pause.
	patience = 7 * time.Minute
)

// Result is what one run did.
type Result struct {
	// Requests counts the clients' requests, and Calls those to etcd and the archive.
	Requests, Calls int
	// Faults counts each kind of fault, and Seen some states that a useful run reaches.
	Faults, Seen map[string]int
	// Hash is the same for two runs only if they went the same way.
	Hash uint64
	// Failure names the first guarantee that broke, with a trace. It is empty if none did.
	Failure string
}

// world is one run.
type world struct {
	*scheduler
	life   context.Context
	result Result
	trace  []note

	// The seed chooses these.
	mishaps             []mishap
	faults              []fault
	mishapRate          float64
	faultGap, hotWindow time.Duration
	// archiveIsFile stands for SQLite, where the mover keeps a filter and there is no replica.
	archiveIsFile bool

	etcd      *etcd
	archive   *archive
	processes []*process
	keys      []*key
	byID      map[record.ID]*key

	calm, failedOver      bool
	ids, started, clients int
	lastScoping           int

	// observed is how much of etcd's history the rest reflect. evicted is the highest position
	// that has left etcd.
	observed         int
	horizon, evicted int64
	distrusted       bool
}

// Run simulates one seed.
func Run(t *testing.T, seed uint64) (result Result) {
	synctest.Test(t, func(*testing.T) {
		life, end := context.WithCancel(context.Background())
		w := newWorld(life, seed)
		w.play()
		result = w.result
		result.Hash = w.hash
		end()
		time.Sleep(time.Hour) // The goroutines that are left run out.
	})
	return result
}

func newWorld(life context.Context, seed uint64) *world {
	w := &world{
		scheduler: newScheduler(seed), life: life, byID: map[record.ID]*key{},
		result:  Result{Faults: map[string]int{}, Seen: map[string]int{}},
		archive: &archive{rows: map[record.ID]added[cold.Row]{}},
	}
	w.etcd = &etcd{Store: memetcd.New(), world: w}
	w.mishaps, w.mishapRate = some(w, mishaps), pick(w.scheduler, 0.02, 0.05, 0.15)
	w.faults, w.faultGap = some(w, faults), pick(w.scheduler, time.Second, 4*time.Second)
	w.hotWindow = pick(w.scheduler, time.Millisecond, time.Second)
	w.archiveIsFile = w.chance(0.4)
	for range 2 + w.rand.IntN(4) {
		w.processes = append(w.processes, w.startProcess())
	}
	for i := range keysPerRun {
		k := &key{name: fmt.Sprint("key-", i), workload: pick(w.scheduler, workloads...), claims: map[int64]*claim{}}
		if k.id = record.NewID("", "", k.name); k.isFlow() {
			k.course = w.newCourse()
		} else if !k.workload.misjudged { // A wrong verdict may leave a payment two records.
			k.naming = pick(w.scheduler, given, given, given, scoped, rotating)
		}
		w.keys, w.byID[k.id] = append(w.keys, k), k
		first := w.upTo(stormTime * 3 / 4)
		for range 1 + w.rand.IntN(3) {
			w.spawnClient(k, first+w.upTo(pick(w.scheduler, usualDelay, time.Second)), (*client).pay)
		}
		// Self-service is refused under a rule whose credentials rotate.
		if k.naming != rotating && w.chance(0.15) {
			w.spawnClient(k, first+w.upTo(pick(w.scheduler, usualDelay, time.Second, 4*time.Second)), (*client).giveUp)
		}
	}
	return w
}

// play is the storm, and then the calm in which everything has to settle.
func (w *world) play() {
	w.replicate()
	w.operate()
	w.wake()
	w.strike()
	w.runFor(stormTime)

	w.calm = true
	w.note(nil, "the faults stop")
	for _, p := range w.processes {
		p.skew.Store(0)
	}
	w.runFor(drainTime)
	w.settle("its record is still open", func(k *key) bool { return k.record != nil && !k.record.Finished() })
	for _, k := range w.keys {
		w.check(k, func(c *check) string { return ask(c.settled, w, k) })
		w.spawnClient(k, w.upTo(time.Second), (*client).retry)
	}
	w.settle("its record is still in etcd", func(k *key) bool { return k.record != nil })
}

func (w *world) runFor(d time.Duration) {
	over := false
	w.after(d, func() { over = true })
	w.run(func() bool { return over || w.result.Failure != "" })
}

// settle runs until the clients are done and no key is stuck.
func (w *world) settle(how string, stuck func(*key) bool) {
	for giveUp := w.now() + patience; w.result.Failure == ""; w.runFor(w.upTo(time.Second)) {
		switch i := slices.IndexFunc(w.keys, stuck); {
		case i < 0 && w.clients == 0:
			return
		case w.now() < giveUp:
		case i >= 0:
			w.fail(w.keys[i], settles, how)
		default:
			w.fail(nil, settles, "a request never ended")
		}
	}
}

func (w *world) nextID() int {
	w.ids++
	return w.ids
}

// anyProcess returns nil if the one that it picks is still starting.
func (w *world) anyProcess() *process {
	if p := pick(w.scheduler, w.processes...); p.ready {
		return p
	}
	return nil
}

func (w *world) count(fault string) { w.result.Faults[fault]++ }

// note is a line of the trace, which is only formatted after a failure. With no key, it is
// part of every key's trace.
type note struct {
	at     time.Duration
	key    *key
	format string
	args   []any
}

func (w *world) note(k *key, format string, args ...any) {
	w.mix(uint64(len(format)) ^ uint64(w.etcd.Revision())<<8)
	w.trace = append(w.trace, note{w.now(), k, format, args})
}

// fail ends the run after the current event.
func (w *world) fail(k *key, guarantee, how string) {
	if w.result.Failure != "" {
		return
	}
	var b strings.Builder
	fmt.Fprintf(&b, "broken: %s: %s\n", guarantee, how)
	if k != nil {
		fmt.Fprintf(&b, "trace of %s, of workload %q:\n", k.name, k.workload.name)
	}
	for _, n := range w.trace {
		if n.key == k || n.key == nil {
			fmt.Fprintf(&b, "%9.4fs  %s\n", n.at.Seconds(), fmt.Sprintf(n.format, n.args...))
		}
	}
	w.result.Failure = b.String()
}
