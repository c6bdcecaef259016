package flow

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// StepOption says how a step's doubt is settled, or tunes it.
type StepOption func(*action)

// Within bounds a step's work. The default is the flow's MaxExecution. A look-up is believed
// about a step that it can't find only after this long, so set it just above the provider's
// own timeout.
func Within(d time.Duration) StepOption { return func(a *action) { a.MaxExecution = d } }

// Lookup says how to find out whether a step in doubt took effect. find gets the key that the
// step had, and returns the step's result, a [*Declined], or found false. After any other
// error, a later run asks again.
func Lookup[T any](find func(ctx context.Context, key string) (result T, found bool, err error)) StepOption {
	return func(a *action) {
		a.look = func(ctx context.Context) (record.StepVerdict, error) {
			result, found, err := find(ctx, keyOf(ctx))
			if !found && err == nil {
				return record.StepVerdict{Outcome: store.NoEffect}, nil
			}
			return verdictOf(result, err)
		}
	}
}

// Rerun lets a step in doubt run again, for this long after it first began. It is only for a
// provider that deduplicates by the step's key for longer than that.
func Rerun(window time.Duration) StepOption { return func(a *action) { a.RerunWindow = window } }

// Step runs work once in the life of the flow, and returns its result in every run. name tells
// the step from the flow's others, and must not change while a flow that has it is unfinished.
// key is the same on every beginning: give it to the provider, as a reference or an
// idempotency key.
//
// work returns its result, a [*Declined], or [NotNow]. After any other error, or a crash, the
// step is in doubt: without [Lookup] or [Rerun], its flow is then a dead letter. Step's error is
// that decline, or else store.ErrFlowStopped, which the flow's function should return.
func Step[T any](r *Run, name string, work func(ctx context.Context, key string) (T, error), options ...StepOption) (T, error) {
	a := action{StepRequest: record.StepRequest{Name: name}, work: func(ctx context.Context) (record.StepVerdict, error) {
		result, err := work(ctx, keyOf(ctx))
		if _, ok := errors.AsType[*notNow](err); ok {
			return record.StepVerdict{Outcome: store.NoEffect}, err
		}
		return verdictOf(result, err)
	}}
	for _, apply := range options {
		apply(&a)
	}
	return take[T](r, a)
}

func keyOf(ctx context.Context) string {
	step, _ := store.AttemptFrom(ctx)
	return step.ID.String()
}

func verdictOf[T any](result T, err error) (record.StepVerdict, error) {
	body, declined, err := encodeResult(result, err)
	if err != nil {
		return record.StepVerdict{Reason: "it returned an error, or a result that is not JSON"}, err
	}
	return record.StepVerdict{Outcome: store.Executed, Result: body, Declined: declined != nil}, nil
}

// Database is a *sqltx.Effects, whose transactions have type Tx.
type Database[Tx any] interface {
	RunStep(ctx context.Context, work func(context.Context, Tx) (store.Response, error)) (store.Verdict, error)
	Reconciler() store.Reconciler
}

// TxStep is [Step] for work whose only effects are in one SQL transaction. The step's result
// commits with them, so a doubt is settled at once. Any error rolls back: a [*Declined] is then
// the step's result, and after another a later run begins it again.
//
// The steps of a flow may use different databases. A step must keep its database while a flow
// that has it is unfinished.
func TxStep[T, Tx any](r *Run, name string, db Database[Tx], work func(ctx context.Context, tx Tx) (T, error)) (T, error) {
	run := func(ctx context.Context, tx Tx) (store.Response, error) {
		result, err := work(ctx, tx)
		if err != nil {
			return store.Response{}, err
		}
		body, _, err := encodeResult(result, nil)
		if len(body) > record.MaxStepResult {
			err = fmt.Errorf("%w: a step's result has at most %d bytes, and this one has %d", store.ErrInvalid, record.MaxStepResult, len(body))
		}
		return store.Response{Status: http.StatusOK, Body: body}, err
	}
	return take[T](r, action{
		StepRequest: record.StepRequest{Name: name},
		work: func(ctx context.Context) (record.StepVerdict, error) {
			v, err := db.RunStep(ctx, run)
			if declined, ok := errors.AsType[*Declined](err); ok && v.Outcome == store.NoEffect {
				return verdictOf(struct{}{}, declined)
			}
			return fromTransaction(v), err
		},
		look: func(ctx context.Context) (record.StepVerdict, error) {
			step, _ := store.AttemptFrom(ctx)
			v, err := db.Reconciler().Ask(ctx, store.Record{ID: step.ID, Fence: step.Fence, Fingerprint: step.Fingerprint})
			found := fromTransaction(v)
			found.Fenced = true
			return found, err
		},
	})
}

func fromTransaction(v store.Verdict) record.StepVerdict {
	if v.Discard {
		return record.StepVerdict{Reason: "its transaction committed, and its row's result has been blanked"}
	}
	return record.StepVerdict{Outcome: v.Outcome, Result: v.Response.Body, Reason: v.Reason}
}
