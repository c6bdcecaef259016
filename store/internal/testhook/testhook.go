// Package testhook lets package storetest bend a runner. The hooks travel in the context of
// Store.Start, so that no public setting can switch a safety rule off.
package testhook

import (
	"context"
	"time"

	"github.com/idem/idem/store/record"
)

// Work is what store.Runner.Do runs.
type Work = func(context.Context) record.Verdict

// Hooks are one runner's. The zero value changes nothing.
type Hooks struct {
	// Around is called in place of each local attempt's work.
	Around func(context.Context, Work) record.Verdict
	// Waited is added to the time that a reconciler's "no effect" has waited.
	Waited time.Duration
}

type key struct{}

// With returns a context from which Store.Start takes the hooks.
func With(ctx context.Context, h Hooks) context.Context { return context.WithValue(ctx, key{}, h) }

// From returns the hooks that ctx has, if any.
func From(ctx context.Context) Hooks {
	h, _ := ctx.Value(key{}).(Hooks)
	return h
}

// Wrap returns the work that a runner is to run.
func (h Hooks) Wrap(work Work) Work {
	if h.Around == nil {
		return work
	}
	return func(ctx context.Context) record.Verdict { return h.Around(ctx, work) }
}
