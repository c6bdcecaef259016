package sim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

var (
	errCrashed = errors.New("the process has crashed")
	errReset   = errors.New("connection reset")
)

// Bounds of a message's way, in one direction.
const (
	usualDelay = 4 * time.Millisecond
	slowDelay  = 1400 * time.Millisecond // It is just inside the store's timeouts.
	lateDelay  = 8 * time.Second
)

// fate is what becomes of one call to etcd or the archive. A negative delay means never.
type fate struct {
	// arrive and repeat count from the sending, and reply from the arrival.
	arrive, repeat, reply time.Duration
	// err, if set, reaches the caller at once, whatever becomes of the request.
	err error
}

// mishap is a fault that strikes a single call.
type mishap struct {
	name  string
	spoil func(w *world, f *fate)
}

var mishaps = []mishap{
	{"lost request", func(_ *world, f *fate) { f.arrive = -1 }},
	{"lost reply", func(_ *world, f *fate) { f.reply = -1 }},
	{"slow request", func(w *world, f *fate) { f.arrive = w.upTo(slowDelay) }},
	{"slow reply", func(w *world, f *fate) { f.reply = w.upTo(slowDelay) }},
	{"late request", func(w *world, f *fate) { f.arrive = w.upTo(lateDelay) }},
	{"repeated request", func(w *world, f *fate) { f.repeat = f.arrive + w.upTo(lateDelay) }},
	{"reset before a late request", func(w *world, f *fate) { f.arrive, f.err = w.upTo(lateDelay), errReset }},
	{"reset before the reply", func(_ *world, f *fate) { f.err = errReset }},
	{"refused request", func(_ *world, f *fate) { f.arrive, f.err = -1, rpctypes.ErrGRPCNoLeader }},
}

func (t *task) fate(verb string) fate {
	w := t.world
	f := fate{arrive: w.upTo(usualDelay), repeat: -1, reply: w.upTo(usualDelay)}
	switch {
	case w.calm || !t.process.ready:
		// A start is spared, since its retries draw their pauses from no seed.
	case w.now() < t.process.cutUntil:
		f.arrive = -1
	case w.chance(w.mishapRate):
		m := pick(w.scheduler, w.mishaps...)
		m.spoil(w, &f)
		w.count(m.name)
		if t.key != nil {
			w.note(t.key, "%v: %s (%s)", t, m.name, verb)
		}
	}
	return f
}

// call carries one request from a task to a server, where serve answers it.
func call[T any](ctx context.Context, t *task, verb, noun string, serve func() (T, error)) (T, error) {
	var answer, none T
	var failure error
	w, p := t.world, t.process
	if !w.await(ctx, p.life, caller{t.id, verb, noun}, func(wake func()) {
		p.whenAwake(func() {
			if ctx.Err() != nil {
				return
			}
			w.result.Calls++
			f := t.fate(verb)
			reply := func(d time.Duration, value T, err error) {
				p.after(d, func() { answer, failure = value, err; wake() })
			}
			if f.err != nil {
				reply(w.upTo(usualDelay), none, f.err)
			}
			if f.arrive >= 0 {
				w.after(f.arrive, func() {
					value, err := serve()
					if w.observe(t, false); f.reply >= 0 && f.err == nil {
						reply(f.reply, value, err)
					}
				})
			}
			if f.repeat >= 0 {
				w.after(f.repeat, func() {
					_, _ = serve() // Nobody waits for this answer.
					w.observe(t, true)
				})
			}
		})
	}) {
		return none, cmp.Or(ctx.Err(), errCrashed)
	}
	return answer, failure
}
