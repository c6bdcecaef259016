package recovery

import (
	"context"
	"fmt"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

// settle applies a verdict to a dead letter. It returns the key's record as it then is,
// and whether that is this verdict's doing.
func settle(ctx context.Context, p *tiers.Pair, letter *state.Record, res record.Resolution) (now *state.Record, applied bool, err error) {
	if res.Outcome == record.Executed && !res.Discard && !letter.Discard {
		if err := p.Settings.MayStoreResponses(p.Settings.Current()); err != nil {
			return nil, false, err
		}
	}
	d := state.Decide(letter, res.Verdict, res.By, p.Now(), p.Responses)
	for now = letter; !applied && err == nil; {
		change, ok := state.Settle(letter.Attempt(), now, d)
		if !ok {
			break
		}
		now, applied, err = p.Hot.Records.Apply(ctx, now, change.SignedBy(res.Authenticated))
	}
	return now, applied, err
}

// Resolve is store.Store.Resolve.
func Resolve(ctx context.Context, p *tiers.Pair, reconcilers record.Reconcilers, id record.ID, res record.Resolution) (record.Record, error) {
	if err := res.Check(); err != nil {
		return record.Record{}, err
	}
	if err := p.Settings.MayWriteRecords(ctx); err != nil {
		return record.Record{}, err
	}
	letter, err := tiers.Reader{Pair: p}.Get(ctx, id)
	if err != nil {
		return record.Record{}, err
	}
	if !res.DryRun {
		if err := tiers.NoteClock(ctx, p); err != nil {
			return letter.Record, err
		}
	}
	if letter.Flow != "" && !letter.Finished() {
		return resolveFlow(ctx, p, id, res)
	}
	if err = state.MayResolve(letter, res, p.Now()); err == nil && state.MustFence(letter, res.Outcome) {
		err = fence(ctx, reconcilers, letter, res.DryRun)
	}
	if err != nil || res.DryRun {
		return letter.Record, err
	}
	now, applied, err := settle(ctx, p, letter, res)
	if now != nil {
		letter = now
		p.Responses.Open(letter)
	}
	if err == nil && !applied {
		return letter.Record, fmt.Errorf("%w: it was settled meanwhile", record.ErrNotInDoubt)
	}
	return letter.Record, state.Unavailable(err)
}

// fence has a dead letter's own reconciler stop the attempt from taking effect.
func fence(ctx context.Context, reconcilers record.Reconcilers, letter *state.Record, dryRun bool) error {
	reconciler, _ := reconcilers.Named(letter.Reconciler)
	if !reconciler.Fences {
		return fmt.Errorf("%w, and reconciler %q is not set up here: %w", record.ErrNeedsReconciler, letter.Reconciler, record.PassReconciler)
	}
	if dryRun {
		return nil
	}
	v, err := ask(ctx, reconciler, letter)
	if err != nil {
		return fmt.Errorf("%w, and reconciler %q failed: %w", record.ErrNeedsReconciler, letter.Reconciler, err)
	}
	if v.Outcome != record.NoEffect {
		return fmt.Errorf("%w, and reconciler %q answers: %s", record.ErrNeedsReconciler, letter.Reconciler, v.Outcome)
	}
	return nil
}

// Waiting is store.Store.Waiting.
func Waiting(ctx context.Context, p *tiers.Pair, id record.ID) (record.Waiting, error) {
	letter, err := p.Hot.Records.Read(ctx, id)
	if err != nil || letter == nil || !letter.IsDeadLetter() {
		return record.Waiting{}, state.Unavailable(err)
	}
	asked, err := p.Hot.Processes.Elected(ctx, JobName(letter.Reconciler))
	if err == nil {
		_, err = p.Settings.Refresh(ctx)
	}
	return state.Awaits(letter, p.Settings.Current(), asked, p.Now()), state.Unavailable(err)
}
