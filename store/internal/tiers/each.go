package tiers

import (
	"cmp"
	"context"
	"iter"

	"golang.org/x/sync/errgroup"
)

// each calls do for up to limit values at once, until the first error.
func each[T any](ctx context.Context, limit int, values iter.Seq2[T, error], do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for value, err := range values {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return cmp.Or(group.Wait(), err)
		}
		group.Go(func() error { return do(ctx, value) })
	}
	return group.Wait()
}

// infallible turns values that are at hand into a stream.
func infallible[T any](values iter.Seq[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		values(func(value T) bool { return yield(value, nil) })
	}
}
