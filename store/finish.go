package store

import (
	"context"
	"errors"
	"time"
)

// finishTimeout is how long a caller waits for its result to be durable. It
// covers an election in etcd.
const finishTimeout = 3 * time.Second

// conclude stores an attempt's own verdict and returns the record as it then is,
// or nil if the key is free or etcd did not answer in time. It goes on trying in
// the background, then stores the verdict from late if that is not nil, and at
// last gives the attempt's slot back.
func (r *Runner) conclude(ctx context.Context, attempt *Record, v Verdict, late <-chan ending) *Record {
	ctx, span := r.span(ctx, "idem.finish", attempt.ID)
	defer span.End()
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	d := r.decide(attempt, v)
	d.running = late != nil
	if d.outcome == Unknown {
		r.log.Warn("an attempt's outcome is unknown", "id", attempt.ID, "fence", attempt.Fence, "cause", d.reason)
	}
	now, err := r.report(ctx, attempt, d)
	if err == nil && late == nil {
		r.attempts.give(attempt.Tenant)
		return now
	}
	stored := make(chan *Record, 1)
	go func() {
		defer r.attempts.give(attempt.Tenant)
		if err != nil {
			now = r.persistReport(attempt, d)
		}
		stored <- now
		if late == nil {
			return
		}
		r.listening.Add(1)
		select {
		case end := <-late:
			r.listening.Add(-1)
			if end.Outcome == Unknown {
				end = overdue.then(end)
			}
			r.persistReport(attempt, r.decide(attempt, end.Verdict))
		case <-r.life.Done():
		}
	}()
	select {
	case record := <-stored:
		return record
	case <-ctx.Done():
		return nil
	}
}

func (r *Runner) decide(attempt *Record, v Verdict) decision {
	d := decide(attempt, v, r.name, r.store.now(), r.store.cfg.Keys)
	r.space.noteResponse(len(d.stored))
	return d
}

// persist repeats a write until it lands or the runner stops.
func (r *Runner) persist(id ID, try func(context.Context) error) {
	pauses := newBackoff(25*time.Millisecond, 500*time.Millisecond)
	for {
		err := try(r.life)
		if err == nil {
			return
		}
		r.refusalLog.Do(func() { r.log.Warn("an attempt is not stored yet; trying again", "id", id, "error", err) })
		if !sleep(r.life, pauses.NextBackOff()) {
			return
		}
	}
}

func (r *Runner) persistReport(attempt *Record, d decision) (now *Record) {
	r.persist(attempt.ID, func(ctx context.Context) (err error) {
		now, err = r.report(ctx, attempt, d)
		return err
	})
	return now
}

// report applies an attempt's own decision to whatever has become of its record.
// It is safe to repeat.
func (r *Runner) report(ctx context.Context, attempt *Record, d decision) (*Record, error) {
	for record := attempt; ; {
		now, applied, err := r.store.apply(ctx, record, conclude(record, d))
		switch {
		case err != nil:
			return nil, err
		case applied:
			r.noteFinished(now)
			return now, nil
		case now != nil && now.token == attempt.token && !now.Finished():
			record = now // marked IN_DOUBT meanwhile, which still accepts its own result
		case d.outcome != Executed:
			return now, nil
		default:
			return r.reportLate(ctx, attempt, d, now)
		}
	}
}

func (r *Runner) noteFinished(record *Record) {
	if record != nil && record.Finished() {
		r.lastFinished.Store(r.store.meta.Load().Base + record.revision)
	}
}

var errRivalRunning = errors.New("another attempt has the key, and may yet free it")

// reportLate handles a success that no longer has its open record; now is what
// etcd has in its place. A missing record may have been freed, but also finished
// and archived, so the key is claimed like any other, and finished in that write.
func (r *Runner) reportLate(ctx context.Context, attempt *Record, d decision, now *Record) (*Record, error) {
	if now == nil {
		d.reason = "the attempt succeeded after a verdict that it had no effect"
		c := &claim{record: Record{ID: attempt.ID}, late: new(logged(finish(attempt, d), LogLate, attempt, d))}
		giveUp, ok := ctx.Deadline()
		if !ok {
			giveUp = time.Now().Add(claimTimeout)
		}
		var err error
		if now, err = r.claimKey(ctx, c, giveUp); err != nil || c.won {
			r.noteFinished(now)
			return now, err
		}
	}
	late := judgeLate(attempt, now, d)
	if late.log != nil {
		added, err := r.store.addLog(ctx, late.log)
		if err != nil {
			return nil, err
		}
		if added && late.log.Kind == LogConflict {
			r.metrics.conflicts.Inc()
			r.log.Error("conflict: "+late.log.Reason, "id", attempt.ID, "fence", attempt.Fence, "other_fence", now.Fence)
		}
	}
	if late.next != nil {
		finished, applied, err := r.store.apply(ctx, now, change{next: late.next})
		if err == nil && !applied {
			return nil, errRivalRunning
		}
		r.noteFinished(finished)
		return finished, err
	}
	if now.State == Processing {
		return nil, errRivalRunning
	}
	return now, nil
}
