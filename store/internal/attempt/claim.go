package attempt

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// A refusal comes within 5 s: claimTimeout of trying, and up to two glances.
const (
	claimTimeout = 4 * time.Second
	// maxArchiveTries gets past dead pooled connections without waiting out an outage.
	maxArchiveTries = 3
)

// Try is a claim that is under way.
type Try struct {
	state.Claim
	// holding is nil for a claim that takes no slot.
	holding *holding
	// term and owner are those of the latest write, for cutting it off.
	term  Term
	owner state.Owner
}

// Claimer carries out claims.
type Claimer struct {
	*Ports
	refusalLog, shareLog rate.Sometimes
	// announcing lets one claim at a time change the settings. After a deploy, every request would
	// otherwise ask etcd for the same change, and a busy etcd would answer none in time.
	announcing *semaphore.Weighted
}

// NewClaimer returns a process's claimer.
func NewClaimer(p *Ports) *Claimer {
	return &Claimer{
		Ports: p, announcing: semaphore.NewWeighted(1),
		refusalLog: rate.Sometimes{Interval: time.Second}, shareLog: rate.Sometimes{Interval: time.Second},
	}
}

// Claim takes t through its steps, until it has a result or giveUp has passed. ctx gives
// only values, since a hang-up halfway would just leave a claim to clean up.
func (c *Claimer) Claim(ctx context.Context, t *Try, giveUp time.Time) error {
	if ctx = context.WithoutCancel(ctx); t.Purpose() != state.ToFinish {
		ctx = c.Yielding(ctx)
	}
	err := c.pursue(ctx, t, giveUp)
	if err == nil || state.Ordinary(err) {
		return err
	}
	c.Observer.ClaimFailed()
	if errors.Is(err, record.ErrOverShare) {
		c.shareLog.Do(func() {
			c.Log.Warn("refusing one tenant's new keys", "tenant", t.Mine().Tenant, "id", t.Mine().ID, "error", err)
		})
		return err
	}
	c.refusalLog.Do(func() { c.Log.Error("refusing new keys", "id", t.Mine().ID, "error", err) })
	return state.Unavailable(err)
}

func (c *Claimer) pursue(base context.Context, t *Try, giveUp time.Time) error {
	ctx, cancel := context.WithDeadline(base, giveUp)
	defer cancel()
	pauses := retry.NewPauses(20*time.Millisecond, 250*time.Millisecond)
	var cause error
	for archiveTries := 0; t.Next() != state.Done; {
		err := ctx.Err()
		if err == nil {
			err = c.step(ctx, t)
		}
		if err == nil {
			continue
		}
		t.Failed()
		if cause == nil && c.glance(base, t, err) {
			return nil
		}
		if cause == nil || ctx.Err() == nil {
			cause = err // A step that the deadline cut short says less than the failure before it.
		}
		if errors.Is(err, state.ErrArchive) {
			archiveTries++
		}
		// Behind a backlog, a second write could only go out too late for its answer.
		futile := state.Lasting(err) || errors.Is(err, state.ErrBacklog) || archiveTries == maxArchiveTries
		if futile || !c.Sleep(ctx, pauses.NextBackOff()) {
			return cause
		}
	}
	return nil
}

func (c *Claimer) step(ctx context.Context, t *Try) error {
	id := t.Mine().ID
	switch t.Next() {
	case state.LookUp:
		ctx, end := c.Observer.Span(ctx, "idem.lookup", id)
		defer end()
		settings := c.Settings.Current()
		seen, err := c.Archive.LookUp(ctx, id, t.Need())
		if err != nil {
			return err
		}
		return t.LookedUp(settings, seen)
	case state.Write:
		return c.write(ctx, t)
	case state.Read:
		return c.read(ctx, t)
	case state.Announce:
		return c.announce(ctx, t)
	case state.CheckMarks:
		marks, err := c.Settings.Refresh(ctx)
		if err != nil {
			return err
		}
		return t.Checked(marks)
	default:
		err := t.term.CutOff(ctx, t.owner.Version)
		if err == nil {
			t.WasCutOff()
		}
		return err
	}
}

func (c *Claimer) read(ctx context.Context, t *Try) error {
	if spans := t.Mine().Spans(); spans != nil {
		found, at, err := c.Records.ReadSpans(ctx, spans)
		if err != nil {
			return err
		}
		return t.FoundAmong(found, at)
	}
	found, err := c.Records.Read(ctx, t.Mine().ID)
	if err == nil {
		t.Found(found)
	}
	return err
}

// announce adds a scoping only for a request that its rule has accepted, and that may start.
// So settings that can't work never reach the store, where every process would depend on them.
func (c *Claimer) announce(ctx context.Context, t *Try) error {
	if err := c.admit(t); err != nil {
		return err
	}
	if err := c.announcing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.announcing.Release(1)
	if c.Settings.Current().Version == t.Settings().Version {
		if err := c.Settings.Edit(ctx, func(s *state.Settings) { s.AddScoping(*t.Mine().Search.Own, c.Now()) }); err != nil {
			return err
		}
	}
	t.Announced()
	return nil
}

func (c *Claimer) write(ctx context.Context, t *Try) error {
	if err := c.admit(t); err != nil {
		return err
	}
	term, err := c.Term()
	if err != nil {
		return err
	}
	ctx, end := c.Observer.Span(ctx, "idem.claim", t.Mine().ID)
	defer end()
	owner := term.Owner()
	lock := owner.Lease
	if t.holding != nil {
		if lock, err = t.holding.lock(ctx, owner, t.Mine().StartedAt); err != nil {
			return err
		}
	}
	t.term, t.owner = term, owner
	reply, err := c.Records.Write(ctx, t.Write(owner, lock))
	if err != nil {
		t.Unheard(err)
		return err
	}
	if refusal := reply.Refusal; refusal != nil {
		if err := c.Settings.Adopt(t.Settings(), refusal.Marks.Settings); err != nil {
			return err
		}
		if err := term.Observe(owner.Version, refusal.Owner); err != nil {
			return err
		}
	}
	return t.Wrote(reply)
}

// admit returns why this process may not start the claim's work.
func (c *Claimer) admit(t *Try) error {
	if t.Purpose() == state.ToFinish {
		return nil
	}
	if t.holding != nil {
		if err := t.holding.takeSlot(); err != nil {
			return err
		}
	}
	return c.Door.Admit(t.Settings(), t.Mine().Tenant)
}

// glance reports whether a record was found that answers a claim which has failed. That is
// how replays go on while new keys are refused.
func (c *Claimer) glance(ctx context.Context, t *Try, cause error) bool {
	read := func(from func(context.Context, record.ID) (*state.Record, error)) error {
		ctx, cancel := context.WithTimeout(ctx, state.GlanceTimeout)
		defer cancel()
		for _, id := range t.Mine().IDs() {
			found, err := from(ctx, id)
			if t.Glimpsed(found); err != nil || t.Next() == state.Done {
				return err
			}
		}
		return nil
	}
	if how := t.Glance(cause); how == state.AtMember || how == state.AtQuorum && read(c.Records.Read) != nil {
		_ = read(c.Records.ReadLocal) // The caller reports cause instead.
	}
	return t.Next() == state.Done
}
