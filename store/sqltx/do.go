package sqltx

import (
	"cmp"
	"context"
	"fmt"

	"github.com/idem/idem/store"
)

// doRoute is the Route of Do's requests that have none.
const doRoute = "sqltx.Do"

// Do is Runner.Do for work in a transaction. It sets the request's Reconciler, and
// refuses a request that names another, or a store whose reconciler of this name is
// another database's.
//
// Besides Runner.Do's errors it returns the work's own, or ErrRolledBack with the
// work's response, and then the key is free. If the commit's outcome is unknown or the
// attempt was fenced out, the error wraps store.ErrInDoubt: retry with the same key.
func (e *Effects[T]) Do(ctx context.Context, runner *store.Runner, request store.Request, work Work[T]) (store.Result, error) {
	request.Reconciler, request.Route = cmp.Or(request.Reconciler, e.config.Name), cmp.Or(request.Route, doRoute)
	if request.Reconciler != e.config.Name {
		return store.Result{}, fmt.Errorf("sqltx: %w: Request.Reconciler is %q, but only %q can tell whether this database's transaction committed",
			store.ErrInvalid, request.Reconciler, e.config.Name)
	}
	if err := e.checkReconciler(ctx, runner.Store()); err != nil {
		return store.Result{}, err
	}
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

// RunStep runs the work of a flow's step, which ctx names, in a transaction that also writes
// the step's row. It is for flow.TxStep. The verdict is always safe to store.
func (e *Effects[T]) RunStep(ctx context.Context, work func(context.Context, T) (store.Response, error)) (store.Verdict, error) {
	step, ok := store.AttemptFrom(ctx)
	if !ok {
		return store.Verdict{Outcome: store.NoEffect}, fmt.Errorf("sqltx: %w: RunStep needs a step's context", store.ErrInvalid)
	}
	return e.run(ctx, step, work)
}
