package store

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/idem/idem/store/record"
)

// roster has a store's reconcilers, which Runner.Reload can replace.
type roster struct {
	now, ever atomic.Pointer[record.Reconcilers]
}

func newRoster(reconcilers record.Reconcilers) *roster {
	r := &roster{}
	r.now.Store(&reconcilers)
	r.ever.Store(&reconcilers)
	return r
}

func (r *roster) current() record.Reconcilers { return *r.now.Load() }

// nameable also has those that were removed, since a request that is under way may name one.
func (r *roster) nameable() record.Reconcilers { return *r.ever.Load() }

func (r *roster) replace(next record.Reconcilers) {
	removed := slices.DeleteFunc(slices.Clone(r.nameable()), func(old Reconciler) bool {
		_, kept := next.Named(old.Name)
		return kept
	})
	r.ever.Store(new(slices.Concat(next, removed)))
	r.now.Store(&next)
}

// following returns a reconciler that asks whichever has its name at the time.
func (r *roster) following(reconciler Reconciler) Reconciler {
	reconciler.Ask = func(ctx context.Context, letter Record) (Verdict, error) {
		latest, _ := r.nameable().Named(reconciler.Name)
		return latest.Ask(ctx, letter)
	}
	return reconciler
}
