package store

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// Resolution is an operator's verdict on a dead letter.
type Resolution struct {
	// Verdict must be Executed or NoEffect, and give a Reason.
	Verdict
	// By names the operator in the record's log.
	By string
	// Fence, if set, is the attempt that the operator looked into.
	Fence int64
	// Force accepts NoEffect while the attempt may still be running.
	Force bool
	// DryRun makes every check that changes nothing, and stores nothing.
	DryRun bool
	// AskedAt is set if the verdict comes from a reconciler that can't fence. Its
	// NoEffect counts only if it was asked the record's NoEffectWait after the doubt.
	AskedAt time.Time
}

// Resolve settles a dead letter, and returns its record: as finished, or as it
// was before its key was freed. With ErrNotInDoubt it returns the record as it is.
//
// NoEffect on a record whose reconciler fences goes through that reconciler, so
// that the attempt can't commit afterwards. It must be in Config.Reconcilers.
func (s *Store) Resolve(ctx context.Context, id ID, res Resolution) (Record, error) {
	if err := res.check(); err != nil {
		return Record{}, err
	}
	record, err := s.Get(ctx, id)
	switch {
	case err != nil:
		return record, err
	case record.State != InDoubt:
		return record, fmt.Errorf("%w: it is %s", ErrNotInDoubt, record.State)
	case record.Finished():
		return record, fmt.Errorf("%w: it was closed for good after the retention", ErrNotInDoubt)
	case res.Fence != 0 && res.Fence != record.Fence:
		return record, fmt.Errorf("%w: the dead letter is now attempt %d, not %d", ErrNotInDoubt, record.Fence, res.Fence)
	}
	if res.Outcome == NoEffect {
		if err := s.confirmNoEffect(ctx, &record, res); err != nil {
			return record, err
		}
	}
	if res.DryRun {
		return record, nil
	}
	now, applied, err := s.settle(ctx, &record, res.Verdict, res.By)
	if now != nil {
		record = *now
		record.openResponse(s.cfg.Keys)
	}
	if err == nil && !applied {
		return record, fmt.Errorf("%w: it was settled meanwhile", ErrNotInDoubt)
	}
	return record, unavailable(err)
}

func (res *Resolution) check() error {
	header, body := res.Response.Size()
	switch {
	case res.Outcome != Executed && res.Outcome != NoEffect:
		return fmt.Errorf("%w: a verdict is either executed or no effect", ErrInvalid)
	case strings.TrimSpace(res.Reason) == "":
		return fmt.Errorf("%w: a verdict needs a reason", ErrInvalid)
	case !res.Discard && (body > MaxResponseBody || header > MaxResponseHeader):
		return fmt.Errorf("%w: a stored response has at most %d bytes of body and %d of headers", ErrInvalid, MaxResponseBody, MaxResponseHeader)
	}
	return nil
}

func (s *Store) confirmNoEffect(ctx context.Context, record *Record, res Resolution) error {
	asked, safeFrom := s.now(), record.Deadline()
	if !res.AskedAt.IsZero() {
		asked, safeFrom = res.AskedAt, record.DoubtedAt.Add(record.NoEffectWait())
	} else if !record.fenced {
		safeFrom = safeFrom.Add(record.Listen)
	}
	if !res.Force && asked.Before(safeFrom) {
		return fmt.Errorf("%w: the attempt may still be running until %s", ErrTooEarly, safeFrom.Format(time.RFC3339))
	}
	if !record.fenced {
		return nil
	}
	reconciler, _ := s.Reconciler(record.Reconciler)
	if !reconciler.Fences {
		return fmt.Errorf("%w, and reconciler %q is not set up here", ErrNeedsReconciler, record.Reconciler)
	}
	if res.DryRun {
		return nil
	}
	v, err := reconciler.ask(ctx, record)
	if err != nil {
		return fmt.Errorf("%w, and reconciler %q failed: %w", ErrNeedsReconciler, record.Reconciler, err)
	}
	if v.Outcome != NoEffect {
		return fmt.Errorf("%w, and reconciler %q answers: %s", ErrNeedsReconciler, record.Reconciler, v.Outcome)
	}
	return nil
}

// settle applies a verdict to one attempt's dead letter, and never to a later one.
func (s *Store) settle(ctx context.Context, letter *Record, v Verdict, by string) (now *Record, applied bool, err error) {
	if v.Outcome == Executed && !v.Discard && !letter.discard {
		if err := s.checkKeys(s.meta.Load()); err != nil {
			return nil, false, err
		}
	}
	d := decide(letter, v, by, s.now(), s.cfg.Keys)
	for record := letter; ; record = now {
		now, applied, err = s.apply(ctx, record, settle(record, d))
		if err != nil || applied || now == nil || now.Fence != letter.Fence || now.State != InDoubt || now.Finished() {
			return now, applied, err
		}
	}
}
