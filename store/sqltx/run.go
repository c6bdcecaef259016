package sqltx

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// Work makes its changes through tx, has no other effect, and returns the answer. An
// answer that idem would store commits together with the changes, even if it is a
// refusal such as 402. An error rolls the changes back, and so does an answer that
// would free the key or leave it in doubt, such as 404, 429 or 503. The answer's
// Idempotency-Effect header overrides its status: "final" commits.
type Work[T any] func(ctx context.Context, tx T) (store.Response, error)

// ErrRolledBack means that the work's answer was not final, so its changes were undone.
var ErrRolledBack = errors.New("sqltx: rolled back")

// notFinal carries such an answer out of its transaction.
type notFinal struct {
	response store.Response
	why      string
}

func (n notFinal) Unwrap() error { return ErrRolledBack }

func (n notFinal) Error() string {
	return fmt.Sprintf("%v, since the work answered %d%s", ErrRolledBack, n.response.Status, n.why)
}

// judge returns nil if an answer may commit.
func judge(response store.Response, rerun bool) error {
	header := protocol.EndToEnd(response.Header)
	outcome, why := protocol.Policy(nil).Judge(protocol.Answer{
		Status: cmp.Or(response.Status, http.StatusOK), Header: header, Effect: header[protocol.HeaderEffect], Rerun: rerun,
	})
	if outcome != store.Executed {
		return notFinal{response, why}
	}
	return nil
}

// run does the work unless the row forbids it. The verdict is always safe to
// store; without an error, its response is the one to send.
func (e *Effects[T]) run(ctx context.Context, attempt store.Attempt, work Work[T]) (store.Verdict, error) {
	// Only the write below decides. Looking first spares the work from meeting its
	// own earlier changes, and failing on them.
	switch found, err := e.read(ctx, attempt.ID); {
	case errors.Is(err, sql.ErrNoRows):
	case err != nil:
		return failed(fmt.Errorf("sqltx: read the attempt's row: %w", err))
	case found.answered() || found.fence >= attempt.Fence:
		return beaten(attempt, found)
	}

	var response store.Response
	err := e.transact(ctx, e.config.Isolation, func(tx transaction[T]) (err error) {
		if response, err = work(ctx, tx.handle()); err != nil {
			return err
		}
		if err := judge(response, attempt.Rerun); err != nil {
			return err
		}
		mine, err := newRow(attempt, response)
		if err != nil {
			return err
		}
		// The row comes last, so that stalled work holds no lock against the reconciler.
		changed, err := tx.exec(ctx, writeSQL, mine.values(attempt.ID)...)
		if err == nil && changed != 1 {
			return errRowTaken
		}
		return err
	})
	switch {
	case err == nil:
		e.answered.add(attempt.ID)
		return store.Verdict{Outcome: store.Executed, Response: response}, nil
	case errors.Is(err, errRowTaken):
		found, err := e.read(ctx, attempt.ID)
		if err != nil {
			return fenced(), errors.Join(ErrFenced, err)
		}
		return beaten(attempt, found)
	}
	return failed(err)
}

var errRowTaken = errors.New("the row is taken")

// failed is the outcome of a transaction that ended in err. The reason leaves the
// error out, since a database's message can quote a request's values.
func failed(err error) (store.Verdict, error) {
	if errors.Is(err, errCommit) {
		return store.Verdict{Reason: "its commit failed, perhaps after taking effect"}, fmt.Errorf("%w: %w", store.ErrInDoubt, err)
	}
	answer, _ := errors.AsType[notFinal](err)
	return store.Verdict{Outcome: store.NoEffect, Response: answer.response, Reason: "its transaction was rolled back"}, err
}

// fenced is unknown rather than "no effect": that is true of the attempt, but a
// caller would take it for the payment's fate, which a later attempt decides.
func fenced() store.Verdict { return store.Verdict{Reason: "it was fenced out and rolled back"} }

// beaten is the outcome of an attempt that another writer of the row came before.
func beaten(attempt store.Attempt, found row) (store.Verdict, error) {
	if !found.answered() {
		return fenced(), ErrFenced
	}
	if !found.matches(attempt.Fingerprint) {
		return store.Verdict{Outcome: store.NoEffect, Reason: "a different request committed under this key"}, store.ErrMismatch
	}
	verdict, err := found.verdict()
	if err != nil {
		return store.Verdict{Reason: "its row is unreadable"}, fmt.Errorf("%w: %w", store.ErrInDoubt, err)
	}
	if found.fence > attempt.Fence {
		// Calling a later attempt's commit this one's would be logged as a conflict.
		return fenced(), ErrFenced
	}
	if verdict.Discard {
		return verdict, store.ErrResponseNotKept
	}
	return verdict, nil
}
