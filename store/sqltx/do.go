package sqltx

import (
	"context"

	"github.com/idem/idem/store"
)

// Do is Runner.Do for work in a transaction. It sets the request's Reconciler.
// Besides Runner.Do's errors it returns the work's own, and then the key is free.
// If the commit's outcome is unknown or the attempt was fenced out, the error
// wraps store.ErrInDoubt: retry with the same key.
func (e *Effects[T]) Do(ctx context.Context, runner *store.Runner, request store.Request, work Work[T]) (store.Result, error) {
	request.Reconciler = Name
	failure := make(chan error, 1) // the work can outlive Runner.Do
	result, err := runner.Do(ctx, request, func(ctx context.Context) store.Verdict {
		attempt, _ := store.AttemptFrom(ctx)
		verdict, err := e.run(ctx, attempt, work)
		failure <- err
		return verdict
	})
	if err != nil || result.Replayed {
		return result, err
	}
	return result, <-failure
}
