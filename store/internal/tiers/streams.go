package tiers

import (
	"cmp"
	"context"
	"iter"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/record"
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

// concat reads each stream only after the one before it has ended.
func concat[T any](streams ...iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, stream := range streams {
			for value, err := range stream {
				if !yield(value, err) {
					return
				}
			}
		}
	}
}

// readEach reads up to limit ids at a time, and returns the results in their order.
func readEach[T any](ctx context.Context, limit int, ids []record.ID, read func(context.Context, record.ID) (T, error)) ([]T, error) {
	results := make([]T, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, id := range ids {
		group.Go(func() (err error) {
			results[i], err = read(ctx, id)
			return err
		})
	}
	return results, group.Wait()
}
