package store

import (
	"context"
	"errors"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// pollInterval is how often a watch is checked by a read, since one on a member
// that went silent never fires.
const pollInterval = time.Second

// flights lets one request per id go to the store while its duplicates in this
// process wait for what it finds.
type flights struct {
	mu   sync.Mutex
	byID map[ID]*flight
}

type flight struct {
	record *Record
	done   chan struct{}
}

// claimShared is claimKey, with at most one request per id at the store.
func (r *Runner) claimShared(ctx context.Context, c *claim) (*Record, error) {
	id, giveUp := c.record.ID, time.Now().Add(claimTimeout)
	// A flight that began before this request did may have seen an older state.
	for current := false; c.remote == nil; current = true {
		f, leads := r.flights.join(id)
		if leads {
			record, err := r.claimKey(ctx, c, giveUp)
			r.flights.land(id, f, record)
			return record, err
		}
		select {
		case <-f.done:
		case <-time.After(time.Until(giveUp)):
			return r.claimKey(ctx, c, giveUp)
		}
		// Another request's refusal or dead letter need not be this one's: it may have
		// had less time left, or no right to start or to rerun.
		record := f.record
		if record == nil || record.State == InDoubt && c.rerunWindow > 0 {
			break
		}
		if record.Finished() || current {
			return record, nil
		}
	}
	return r.claimKey(ctx, c, giveUp)
}

func (fs *flights) join(id ID) (f *flight, leads bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f = fs.byID[id]; f != nil {
		return f, false
	}
	if fs.byID == nil {
		fs.byID = map[ID]*flight{}
	}
	f = &flight{done: make(chan struct{})}
	fs.byID[id] = f
	return f, true
}

func (fs *flights) land(id ID, f *flight, record *Record) {
	fs.mu.Lock()
	delete(fs.byID, id)
	fs.mu.Unlock()
	f.record = record
	close(f.done)
}

// watches has one watch for each running attempt that requests are waiting on.
type watches struct {
	mu        sync.Mutex
	byAttempt map[attemptRef]*watch
}

// attemptRef names a PROCESSING record, whose revision stays put until it ends.
type attemptRef struct {
	id       ID
	revision int64
}

type watch struct {
	waiters int
	stop    context.CancelFunc
	// next is what the record became. It is nil if it is gone or the watch broke.
	next *Record
	done chan struct{}
}

// await waits until the running attempt ends, or may have.
func (r *Runner) await(ctx context.Context, running *Record, giveUp time.Time) (*Record, error) {
	started := time.Now()
	if !started.Before(giveUp) {
		return nil, ErrInFlight
	}
	if err := r.waiters.take(running.Tenant); err != nil {
		return nil, err
	}
	defer r.waiters.give(running.Tenant)
	ctx, span := r.span(ctx, "idem.wait", running.ID)
	defer span.End()
	defer func() { r.metrics.wait.Observe(time.Since(started).Seconds()) }()

	w := r.joinWatch(running)
	defer r.leaveWatch(running, w)
	select {
	case <-w.done:
		return w.next, nil
	case <-time.After(giveUp.Sub(started)):
		return nil, ErrInFlight
	case <-ctx.Done():
		return nil, errors.Join(ErrInFlight, ctx.Err())
	}
}

func (r *Runner) joinWatch(running *Record) *watch {
	ws, key := &r.watches, attemptRef{running.ID, running.revision}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byAttempt[key]
	if w == nil {
		ctx, stop := context.WithCancel(r.life)
		w = &watch{stop: stop, done: make(chan struct{})}
		if ws.byAttempt == nil {
			ws.byAttempt = map[attemptRef]*watch{}
		}
		ws.byAttempt[key] = w
		go func() {
			w.next = r.store.awaitChange(ctx, running)
			ws.remove(key, w)
			close(w.done)
		}()
	}
	w.waiters++
	return w
}

func (r *Runner) leaveWatch(running *Record, w *watch) {
	ws := &r.watches
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.waiters--; w.waiters == 0 {
		w.stop()
		ws.removeLocked(attemptRef{running.ID, running.revision}, w)
	}
}

func (ws *watches) remove(key attemptRef, w *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.removeLocked(key, w)
}

func (ws *watches) removeLocked(key attemptRef, w *watch) {
	if ws.byAttempt[key] == w {
		delete(ws.byAttempt, key)
	}
}

// awaitChange returns what the record has become. The watch starts at the current
// revision and the read after it closes the gap, since a watch from a past
// revision would wait for etcd's 100 ms catch-up loop.
func (s *Store) awaitChange(ctx context.Context, running *Record) *Record {
	changed := s.notify(ctx, recordKey(s.keys.open, running.ID))
	for {
		broke := false
		select {
		case _, ok := <-changed:
			broke = !ok
		case <-time.After(pollInterval):
		}
		record, err := s.read(ctx, running.ID)
		if err == nil && (record == nil || record.revision != running.revision) {
			return record
		}
		if broke || err != nil {
			time.Sleep(50 * time.Millisecond) // or the waiters would spin while watches fail
			return nil
		}
	}
}

// notify signals once a watch is in place, and after each change that it sees.
// Signals that nobody has taken merge into one. The channel closes when the watch
// breaks or ctx ends.
func (s *Store) notify(ctx context.Context, key string, opts ...clientv3.OpOption) <-chan struct{} {
	signals := make(chan struct{}, 1)
	go func() {
		defer close(signals)
		for range s.client.Watch(clientv3.WithRequireLeader(ctx), key, append(opts, clientv3.WithCreatedNotify())...) {
			select {
			case signals <- struct{}{}:
			default:
			}
		}
	}()
	return signals
}
