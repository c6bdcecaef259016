package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/idem/idem/lease"
)

// A refusal comes within 5 s: claimTimeout of trying, and then one last look.
const (
	claimTimeout = 4 * time.Second
	peekTimeout  = 750 * time.Millisecond
	// maxArchiveTries gets past dead pooled connections without waiting out an outage.
	maxArchiveTries = 3
)

// errAgain asks for another try at once, with what the last one learned.
var errAgain = errors.New("the store kept changing")

// claim is one request's way to a record.
type claim struct {
	// record is what is written if the key is free.
	record      Record
	noStart     bool
	rerunWindow time.Duration
	// late is written in place of record, for a success that found its record gone.
	// It has run, so no limit refuses it.
	late *change
	// remote is set for the key API, whose claims have a lease of their own.
	remote *remoteClaim

	// deadline counts from before the claim was sent, so it can't be later than
	// the one that recovery counts from first seeing the record.
	deadline time.Time
	slots    *slots
	hasSlot  bool
	won      bool

	// unsure means that a claim with this token may have landed unheard, and stray
	// that it still could, until the owner key is moved past strayRevision.
	unsure        bool
	stray         *lease.Lease
	strayRevision int64

	// horizon is etcd's, as of a failed guard. The next look-up must reach it.
	horizon     int64
	usePrimary  bool
	rerunTarget *Record
}

// claimKey returns the record that c won, or the one in its way. If c won, the
// caller takes over its slot.
func (r *Runner) claimKey(ctx context.Context, c *claim, giveUp time.Time) (*Record, error) {
	ctx = context.WithoutCancel(ctx) // hanging up halfway would only leave a claim to clean up
	c.deadline = time.Now().Add(c.record.MaxExecution)
	c.record.StartedAt = r.store.now()
	if c.rerunWindow > 0 {
		c.record.RerunUntil = c.record.StartedAt.Add(c.rerunWindow)
	}
	record, err := r.retryClaim(ctx, c, giveUp)
	if c.remote != nil {
		c.remote.release(r, record, c.unsure)
	}
	switch {
	case c.won || !c.hasSlot:
	case c.unsure && c.remote == nil:
		// A remote claim is left alone: its caller may have been told of it elsewhere.
		go r.abandon(*c)
		c.hasSlot, c.unsure, c.stray = false, false, nil
		c.record.token = newToken()
	default:
		c.slots.give(c.record.Tenant)
		c.hasSlot = false
	}
	if err == nil || errors.Is(err, ErrNotStarted) {
		return record, err
	}
	r.metrics.claimFailures.Inc()
	r.refusalLog.Do(func() { r.log.Error("refusing new keys", "id", c.record.ID, "error", err) })
	return nil, unavailable(err)
}

func (r *Runner) retryClaim(base context.Context, c *claim, giveUp time.Time) (*Record, error) {
	ctx, cancel := context.WithDeadline(base, giveUp)
	defer cancel()
	pauses := newBackoff(20*time.Millisecond, 250*time.Millisecond)
	var cause error
	for archiveTries := 0; ; {
		record, err := r.tryClaim(ctx, c)
		if err == nil {
			return record, nil
		}
		if errors.Is(err, errAgain) && ctx.Err() == nil {
			continue
		}
		if cause == nil && c.late == nil && !errors.Is(err, ErrNotStarted) {
			if record := r.peek(base, c, err); record != nil {
				return record, nil
			}
		}
		if cause == nil || ctx.Err() == nil {
			cause = err // the last try, cut short, says less than the one before
		}
		if errors.As(err, new(archiveError)) {
			archiveTries++
		}
		if lasting(err) || archiveTries == maxArchiveTries || !sleep(ctx, pauses.NextBackOff()) {
			return nil, cause
		}
	}
}

// peek looks for a record that answers a request that may not claim.
func (r *Runner) peek(ctx context.Context, c *claim, cause error) *Record {
	if !c.unsure && !errors.Is(cause, lease.ErrNotHeld) || errors.Is(cause, rpctypes.ErrNoSpace) {
		ctx, cancel := context.WithTimeout(ctx, peekTimeout/2)
		defer cancel()
		record, err := r.store.read(ctx, c.record.ID)
		own := record != nil && record.token.equal(c.record.token)
		if err == nil && (!own || !c.unsure) {
			c.won = own && !record.Finished() // a remote claim, repeated
			return record
		}
	}
	ctx, cancel := context.WithTimeout(ctx, peekTimeout/2)
	defer cancel()
	record, _ := r.store.readLocal(ctx, c.record.ID) // the caller reports cause instead
	return record
}

// tryClaim looks in the archive, and then claims on the condition that what it
// saw there was complete.
func (r *Runner) tryClaim(ctx context.Context, c *claim) (*Record, error) {
	if c.stray != nil {
		if err := c.stray.Rewrite(ctx, c.strayRevision); err != nil {
			return nil, err
		}
		c.stray = nil
	}
	m := r.store.meta.Load()
	record, copiedThrough, err := r.lookupFor(ctx, c)
	if record != nil || err != nil {
		return record, err
	}
	if c.noStart {
		return r.lookOnly(ctx, c, copiedThrough)
	}
	if err := r.admit(c, m); err != nil {
		return nil, err
	}
	term, err := r.owner.Current()
	if err != nil {
		return nil, err
	}
	ctx, span := r.span(ctx, "idem.claim", c.record.ID)
	defer span.End()
	c.record.Owner, c.record.base = int64(term.ID), m.Base
	if c.remote != nil {
		if c.record.Owner, err = c.remote.grant(ctx, r); err != nil {
			return nil, err
		}
	}
	mine := c.record
	ch, revision := change{next: &mine}, int64(0)
	if c.late != nil {
		ch = *c.late
	} else if c.rerunTarget != nil {
		ch, revision = rerun(c.rerunTarget, &mine, r.name), c.rerunTarget.revision
		c.rerunTarget = nil
	}
	g := guard{ownerKey: term.Key, ownerRevision: term.Revision(), metaRevision: m.revision, copiedThrough: copiedThrough}
	w, err := r.store.commit(ctx, mine.ID, revision, ch, g)
	switch {
	case errors.Is(err, rpctypes.ErrNoLeader), errors.Is(err, ErrOverloaded):
		return nil, err // refused before it was proposed
	case err != nil:
		c.unsure, c.stray, c.strayRevision = true, term.Lease, g.ownerRevision
		return nil, err
	case w.refused:
		return nil, r.learn(c, term.Lease, g, w)
	}
	if w.resp.Succeeded {
		c.unsure = false
		ch.next.revision, ch.next.Fence, c.won = w.revision, cmp.Or(ch.next.Fence, m.Base+w.revision), true
		return ch.next, nil
	}
	if record, err = r.store.read(ctx, mine.ID); err != nil {
		return nil, err
	}
	c.unsure = false
	switch {
	case record == nil:
		return nil, errAgain // freed or evicted since
	case record.token.equal(mine.token):
		c.won = !record.Finished() // by a try whose reply was lost
	case mayRerun(record, &mine):
		c.rerunTarget = record
		return nil, errAgain
	}
	return record, nil
}

// lookOnly ends a try that may not claim. ErrNotStarted says that the key is free, so
// it is given only if etcd has evicted nothing that the archive lacked when asked.
func (r *Runner) lookOnly(ctx context.Context, c *claim, copiedThrough int64) (*Record, error) {
	if record, err := r.store.read(ctx, c.record.ID); record != nil || err != nil {
		return record, err
	}
	g, err := r.store.refresh(ctx)
	if err != nil {
		return nil, err
	}
	if c.horizon = g.horizon; copiedThrough < g.horizon {
		return nil, errAgain
	}
	return nil, ErrNotStarted
}

// lookupFor asks the replica if there is one in good order, and else the primary.
func (r *Runner) lookupFor(ctx context.Context, c *claim) (*Record, int64, error) {
	s := r.store
	ctx, span := r.span(ctx, "idem.lookup", c.record.ID)
	defer span.End()
	if s.cfg.Replica != nil && !c.usePrimary && !r.replicaDown.Load() {
		record, copiedThrough, err := s.lookup(ctx, &s.replica, c.record.ID)
		if err == nil && (record != nil || copiedThrough >= c.horizon) {
			return record, copiedThrough, nil
		}
	}
	c.usePrimary = true
	record, copiedThrough, err := s.lookup(ctx, &s.primary, c.record.ID)
	if err != nil {
		c.usePrimary = false
	} else if record == nil {
		err = checkTiers(c.horizon, copiedThrough, copiedThrough)
	}
	return record, copiedThrough, err
}

// admit decides whether c may start work here.
func (r *Runner) admit(c *claim, m *meta) error {
	if c.late != nil {
		return nil
	}
	if halted := r.halted.Load(); halted != nil {
		return *halted
	}
	if err := r.store.checkKeys(m); err != nil {
		return err
	}
	if !c.hasSlot {
		if err := c.slots.take(c.record.Tenant); err != nil {
			return err
		}
		c.hasSlot = true
	}
	return r.space.room(r.store.bytesWritten.Load())
}

// learn finds out why a guard failed, and returns errAgain if another try can pass.
func (r *Runner) learn(c *claim, owner *lease.Lease, sent guard, w written) error {
	g, err := decodeGuards(w.resp.Responses, w.revision)
	if err != nil {
		return err
	}
	if err := r.store.adopt(g.meta); err != nil {
		return err
	}
	ownerRevision := first(w.resp.Responses[3]).GetModRevision()
	if ownerRevision < sent.ownerRevision {
		owner.Drop() // it expired, or etcd went back in time
		return lease.ErrNotHeld
	}
	owner.Observe(ownerRevision)
	c.horizon = g.horizon
	if sent.copiedThrough > g.copying && g.meta.revision == sent.metaRevision {
		if c.usePrimary {
			return checkTiers(0, sent.copiedThrough, g.copying)
		}
		c.usePrimary = true
	}
	return errAgain
}

// abandon frees a claim that may have landed though its request was refused.
func (r *Runner) abandon(c claim) {
	defer r.attempts.give(c.record.Tenant)
	r.persist(c.record.ID, func(ctx context.Context) error {
		if c.stray != nil {
			if err := c.stray.Rewrite(ctx, c.strayRevision); err != nil {
				return err
			}
		}
		record, err := r.store.read(ctx, c.record.ID)
		if err != nil || record == nil || record.Finished() || record.token != c.record.token {
			return err
		}
		_, err = r.report(ctx, record, decision{outcome: NoEffect, by: r.name, at: r.store.now()})
		return err
	})
}
