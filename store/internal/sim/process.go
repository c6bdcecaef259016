package sim

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/attempt"
	"github.com/idem/idem/store/internal/batch"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/recovery"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

// The settings of every process.
const (
	namespace    = "sim"
	leaseTTL     = 2 * time.Second
	maxExecution = time.Second
	listenTime   = 3 * time.Second
	retention    = 24 * time.Hour
)

var discard = slog.New(slog.DiscardHandler)

// process is one instance of idem, wired as in store.Start.
type process struct {
	world      *world
	name       string
	hasReplica bool
	life       context.Context
	crash      context.CancelFunc
	skew       atomic.Int64

	// scoping is the number of its front end's.
	scoping               int
	ready                 bool
	pausedUntil, cutUntil time.Duration

	pair    *tiers.Pair
	owner   *hot.Owner
	monitor *tiers.Monitor
}

// whenAwake runs an event of the process now, or when its pause is over.
func (p *process) whenAwake(run func()) {
	if left := p.pausedUntil - p.world.now(); left > 0 {
		p.after(left+p.world.upTo(usualDelay), run)
	} else if p.life.Err() == nil {
		run()
	}
}

func (p *process) after(d time.Duration, run func()) { p.world.after(d, func() { p.whenAwake(run) }) }

func (p *process) now() time.Time { return time.Now().Add(time.Duration(p.skew.Load())) }

func (w *world) startProcess() *process {
	w.started++
	p := &process{world: w, name: fmt.Sprint("p", w.started), hasReplica: !w.archiveIsFile && w.chance(0.5)}
	if w.chance(0.3) {
		changeScoping(w, p)
	}
	p.life, p.crash = context.WithCancel(w.life)
	p.spawn("start", nil, p.start)
	return p
}

func (p *process) start(t *task) {
	primary, replica := t.archives()
	p.pair = tiers.New(tiers.Config{Hot: t.hot(), Archive: primary, Replica: replica, Namespace: namespace, Now: p.now, Log: discard})
	err := tiers.Open(p.life, p.pair, true)
	if err == nil {
		err = tiers.Upgrade(p.life, p.pair, false)
	}
	if err == nil {
		err = p.pair.Settings.Declare(p.life)
	}
	if err == nil {
		err = tiers.Begin(p.life, p.pair, retention)
	}
	if !t.sleep(usualDelay) {
		return
	}
	if err != nil {
		p.world.fail(nil, "a process can start", err.Error())
		return
	}
	p.owner = p.pair.Hot.Join(p.life, p.info(), leaseTTL, discard)
	context.AfterFunc(p.life, p.owner.Close)
	p.monitor = tiers.NewMonitor(p.pair, p.owner, tiers.NewRoom(p.pair, func() int { return 0 }))
	if p.owner.Await(p.life) != nil || !t.sleep(usualDelay) {
		return
	}
	p.ready = true
	kept := tiers.NewRetention(p.pair, retention)
	p.elect("tiers", func(ctx context.Context, t *task) {
		err := tiers.Mover{Pair: t.pair(), Room: p.monitor.Room, Retention: kept, HotWindow: p.world.hotWindow}.Run(ctx)
		if t.sleepIn(ctx, usualDelay) {
			p.world.note(nil, "%v stops: %v", t, err)
		}
	})
	p.elect("recovery", func(ctx context.Context, t *task) { t.mark(ctx) })
	p.elect("reconcile", func(ctx context.Context, t *task) { t.reconcile(ctx) })
	p.elect("flow/"+flowName, func(ctx context.Context, t *task) { t.resume(ctx) })
	for t.sleep(2 * tiers.MonitorInterval) {
		_ = kept.Publish(p.life) // The next one makes up for a failure.
		p.monitor.Check(p.life)
	}
}

func (p *process) info() record.OwnerInfo { return record.OwnerInfo{Host: p.name} }

func (p *process) elect(name string, job func(context.Context, *task)) {
	p.spawn(name, nil, func(t *task) { p.owner.Lead(p.life, name, func(ctx context.Context) { job(ctx, t) }) })
}

// mark stands in for Marker.Run, whose concurrent writes would race for a batch.
func (t *task) mark(ctx context.Context) {
	marker := recovery.Marker{Pair: t.pair()}
	for t.sleepIn(ctx, time.Second) {
		var due []recovery.Mark
		if marker.Pass(ctx, func(m recovery.Mark) { due = append(due, m) }) != nil || !t.sleepIn(ctx, usualDelay) {
			continue
		}
		for _, m := range due {
			t.process.spawn("marker", t.world.byID[m.Record.ID], func(t *task) {
				_ = (&recovery.Marker{Pair: t.pair()}).Apply(ctx, m) // The next pass finds it again.
			})
		}
	}
}

// reconcile stands in for Asker.Run, which asks in the order of a map.
func (t *task) reconcile(ctx context.Context) {
	type inquiry struct {
		seen   time.Time
		asking atomic.Bool
	}
	docket, pair := map[state.Attempt]*inquiry{}, t.pair()
	for t.sleepIn(ctx, time.Second) {
		for _, r := range t.reconcilers() {
			letters, err := recovery.Asker{Pair: pair, Reconciler: r}.Letters(ctx)
			if err != nil || !t.sleepIn(ctx, usualDelay) {
				break
			}
			for _, letter := range letters {
				c := docket[letter.Attempt()]
				if c == nil {
					c = &inquiry{seen: time.Now()}
					docket[letter.Attempt()] = c
				}
				if c.asking.Swap(true) {
					continue
				}
				t.process.spawn("asker", t.world.byID[letter.ID], func(t *task) {
					defer c.asking.Store(false)
					own, _ := t.reconcilers().Named(r.Name)
					_, _ = recovery.Asker{Pair: t.pair(), Reconciler: own, Count: func(_, _ string) {}}.Ask(ctx, letter, c.seen) // It is asked again.
				})
			}
		}
	}
}

// task is one request or job in a process. It shares the process's lease, settings and
// clock, but has its own connections, since what goes into a shared batch is a race.
type task struct {
	world   *world
	process *process
	id      int
	role    string
	// key is the one that it is about, if any.
	key *key
	// queries counts its look-ups that reached the archive.
	queries int
	// slots has one taken for as long as the task answers for a local claim.
	slots *attempt.Slots
}

func (t *task) String() string { return fmt.Sprintf("%s/%s#%d", t.process.name, t.role, t.id) }

func (p *process) newTask(role string, k *key) *task {
	return &task{world: p.world, process: p, id: p.world.nextID(), role: role, key: k}
}

// spawn starts a goroutine, which has the turn at first.
func (p *process) spawn(role string, k *key, run func(*task)) {
	t := p.newTask(role, k)
	p.after(p.world.upTo(usualDelay), func() { go run(t) })
}

// sleep lets up to most pass. It reports whether the process still lives, and then the
// caller has the turn.
func (t *task) sleep(most time.Duration) bool { return t.sleepIn(t.process.life, most) }

func (t *task) sleepIn(ctx context.Context, most time.Duration) bool {
	return t.world.await(ctx, t.process.life, caller{t.id, "sleep", ""}, func(wake func()) { t.process.after(t.world.upTo(most), wake) })
}

func (t *task) hot() *hot.Tier { return hot.New(t.client(), namespace, codec.Responses{}, 0) }

func (t *task) archives() (primary, replica cold.Archive) {
	if t.process.hasReplica {
		replica = archiveLink{task: t, replica: true}
	}
	return archiveLink{task: t}, replica
}

func (t *task) pair() *tiers.Pair {
	pair := *t.process.pair
	primary, replica := t.archives()
	pair.Hot, pair.Cold = t.hot(), cold.Reconnect(pair.Cold, primary, replica)
	return &pair
}

// local and remote are what a store.Runner serves requests with.
func (t *task) local() *attempt.Local { return attempt.NewLocal(t.desk(t.pair())) }

func (t *task) remote() *attempt.Remote {
	pair := t.pair()
	return attempt.NewRemote(t.desk(pair), pair.Hot.Leases(t.process.info()), tiers.Reader{Pair: pair})
}

func (t *task) desk(pair *tiers.Pair) *attempt.Desk {
	p := t.process
	t.slots = attempt.NewSlots("open attempts", 1, 1)
	return attempt.NewDesk(&attempt.Ports{
		Records: pair.Hot.Records, Archive: lookUps{pair.Cold, t}, Settings: pair.Settings, Door: tiers.NewShares(p.monitor, retention), Sealer: pair.Responses,
		Flows: flowLink{t}, Timers: pair.Hot.Timers, Yielding: batch.Yielding,
		Observer: unobserved{}, Await: pair.Hot.Watches.Await, Term: attempt.Terms(p.owner.Term),
		Now: pair.Now, Life: p.life, Name: p.name, Log: discard,
		// The pause that is asked for has jitter from no seed.
		Sleep: func(ctx context.Context, _ time.Duration) bool { return t.sleepIn(ctx, 300*time.Millisecond) },
	}, attempt.Config{
		Reconcilers: t.reconcilers, Retention: func() time.Duration { return retention }, ListenTime: listenTime, LeaseTTL: leaseTTL,
		Attempts: t.slots, Claims: attempt.NewSlots("open claims", 1, 1), Waiters: attempt.NewSlots("waiting duplicates", 1, 1),
	})
}

type unobserved struct{}

func (unobserved) Span(ctx context.Context, _ string, _ record.ID) (context.Context, func()) {
	return ctx, func() {}
}
func (unobserved) Resumed()               {}
func (unobserved) ClaimFailed()           {}
func (unobserved) Conflict()              {}
func (unobserved) LockHeld(time.Duration) {}
func (unobserved) Waited(time.Duration)   {}
