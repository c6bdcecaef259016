package flow

import (
	"context"
	"errors"
	"time"

	"github.com/idem/idem/store"
)

// onceStep names the step of [Once] and [TxOnce]. It is part of the step's key, so it never changes.
const onceStep = "once"

// onceMargin is the time that a run has for its own writes, beside its step's [Within].
const onceMargin = 10 * time.Second

// Once registers a flow whose only step is work, such as a queue consumer's charge. Its
// [Flow.Run] runs work once for each key, and [DispositionOf] says what to do with the message.
// work and the options are as for [Step].
func Once[In, Out any](runner *store.Runner, name string, work func(ctx context.Context, key string, input In) (Out, error), options ...StepOption) (*Flow[In, Out], error) {
	var step action
	for _, apply := range options {
		apply(&step)
	}
	var longer []Option
	if needed := step.MaxExecution + onceMargin; needed > store.DefaultMaxExecution {
		longer = append(longer, MaxExecution(needed))
	}
	return New(runner, name, func(r *Run, input In) (Out, error) {
		return Step(r, onceStep, func(ctx context.Context, key string) (Out, error) { return work(ctx, key, input) }, options...)
	}, longer...)
}

// TxOnce is [Once] for work whose only effects are in one SQL transaction, as for [TxStep].
func TxOnce[In, Out, Tx any](runner *store.Runner, name string, db Database[Tx], work func(ctx context.Context, tx Tx, input In) (Out, error), options ...Option) (*Flow[In, Out], error) {
	return New(runner, name, func(r *Run, input In) (Out, error) {
		return TxStep(r, onceStep, db, func(ctx context.Context, tx Tx) (Out, error) { return work(ctx, tx, input) })
	}, options...)
}

// Disposition is what a consumer does with a message.
type Disposition uint8

// The dispositions. The zero value is the one that loses nothing.
const (
	// Redeliver means that the key has no final answer yet. Have the message delivered again,
	// after a pause.
	Redeliver Disposition = iota
	// Ack means that the key has run to its end, now or earlier, perhaps with a decline.
	Ack
	// Park means that no delivery will help until a person has looked. Move the message to
	// where one will. It is safe to deliver it again later.
	Park
)

func (d Disposition) String() string {
	switch d {
	case Ack:
		return "ack"
	case Park:
		return "park"
	default:
		return "redeliver"
	}
}

// DispositionOf says what to do with a message, given the error of its [Flow.Run].
func DispositionOf(err error) Disposition {
	if err == nil {
		return Ack
	}
	if u, ok := errors.AsType[*unfinished](err); ok && u.deadLetter {
		return Park
	}
	_, neverBegan := errors.AsType[*unbegun](err)
	_, declined := errors.AsType[*Declined](err)
	switch {
	case errors.Is(err, store.ErrUnavailable), errors.Is(err, store.ErrInDoubt):
		return Redeliver // Whatever else these wrap is only their cause.
	case errors.Is(err, store.ErrInvalid), errors.Is(err, store.ErrMismatch), errors.Is(err, store.ErrCredentialChanged), errors.Is(err, store.ErrCancelled):
		return Park
	case neverBegan:
		return Redeliver
	case declined, errors.Is(err, store.ErrResponseExpired), errors.Is(err, store.ErrResponseNotKept):
		return Ack
	}
	return Redeliver
}

// neverAcked returns the error of a run that began no step. It comes from the flow's function,
// so it may say of some other key that it ran, and is then marked.
func neverAcked(own error) error {
	if DispositionOf(own) == Ack {
		return &unbegun{own}
	}
	return own
}

type unbegun struct{ error }

func (u *unbegun) Unwrap() error { return u.error }
